"""Comparing values by their data, and telling which ones hold no user's code."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold._base import digests
from enfold._base.contents import ByValue, is_fixed
from tests.toys import Counter

KEY = jax.random.key(0)


@dataclasses.dataclass
class Table:
    rows: object


@pytest.mark.parametrize(
    "hold", [lambda x: x, lambda x: {"a": [x]}, Table, lambda x: enfold.Continuous(x, 9.0)]
)
def test_values_compare_by_their_data(hold):
    assert len({ByValue(hold(np.full(3, x))) for x in (1.0, 1.0, 2.0)}) == 2


def test_types_count_and_an_object_may_hold_itself():
    assert len({ByValue(x) for x in (1, 1.0, True, "1", (1,), [1])}) == 6
    loop = types.SimpleNamespace()
    loop.next = [loop]
    assert ByValue(loop) == ByValue(loop)


def test_only_data_and_enfolds_own_code_is_fixed():
    pendulum = enfold.envs.Pendulum()
    assert is_fixed(enfold.VmapWrapper(enfold.DiscretizeActionWrapper(pendulum, [3]), 2))
    own = type("Own", (enfold.envs.Pendulum,), {"__module__": "enfolded"})()
    assert not any(map(is_fixed, [Counter(), own, enfold.MapRewardWrapper(pendulum, abs)]))


@pytest.mark.parametrize(
    "make", [jnp.ones, lambda n: jax.random.split(KEY, n), lambda n: np.frombuffer(bytes(8 * n))]
)
def test_an_array_that_cannot_change_is_read_once_and_not_kept(make, monkeypatch):
    shapes, read, array = [], digests._read, make(7)
    monkeypatch.setattr(digests, "_read", lambda x: shapes.append(x.shape) or read(x))
    assert ByValue(array) == ByValue(array)
    assert shapes == [(7,)]
    place = id(array)
    del array
    assert place not in digests._known


def test_a_read_only_view_of_an_array_that_changes_is_read_again():
    table = np.zeros(1)
    before = ByValue(view := np.broadcast_to(table, 3))
    table[0] = 1
    assert ByValue(view) != before
