"""A suite's long reset is compiled once, as a routine that every kernel calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import enfold
from enfold._compiler.native.cpu import cache, kernel
from enfold._compiler.native.frontend import flattening
from enfold._compiler.native.options import compiling
from enfold.adapters import SuiteAdapter
from enfold.spaces import Discrete
from tests._compiler.native.compare import assert_alike, check, normal, routine


@pytest.fixture(autouse=True)
def _every_reset_is_long(monkeypatch):
    monkeypatch.setattr(flattening, "LONG_RESET", 0)


class Walk(SuiteAdapter):
    action_space = Discrete(2)

    def suite_reset(self, key):
        field = jax.random.normal(key, (9, 9)) * self.env_params
        return field, enfold.Info(field[0], 0, False)

    def suite_step(self, key, field, action):
        field = jnp.roll(field, action + 1)
        return field, enfold.Info(field[0], field[0, 0], field[0, 0] > 0.5)


@pytest.mark.parametrize("lanes", [1, 8])
def test_init_reset_and_the_auto_reset_share_one_compilation(monkeypatch, lanes):
    texts, start = [], kernel.start_compiling
    monkeypatch.setattr(cache, "find", lambda name: None)
    monkeypatch.setattr(kernel, "start_compiling", lambda *xs: texts.append(xs[0]) or start(*xs))

    def play(backend):
        env = enfold.VmapWrapper(enfold.AutoResetWrapper(Walk(None, 2.0)), 21, backend=backend)
        state, _ = jax.jit(env.init)(jax.random.key(0))
        state, _ = jax.jit(env.reset)(jax.random.key(1), state)
        step = jax.jit(env.step)
        for _ in range(5):
            state, info = step(state, np.ones(21, np.int32))
        assert info.done.any()
        return state, info

    with compiling(lanes):
        assert_alike(play("native"), play("xla"))
    assert sorted("@instances" in text for text in texts) == [False, True, True, True]


def test_a_routine_in_a_branch_leaves_the_other_lanes_alone():
    def instance(x, is_on):
        return lax.cond(is_on, routine(jnp.cumsum), lambda x: x * 2, x)

    check(instance, normal(0, 19, 70), normal(1, 19) > 0, every_width=True)


def test_a_loop_in_a_routine_does_not_run_for_the_other_lanes():
    def count_down(n):
        return lax.while_loop(lambda c: c[0] != 0, lambda c: (c[0] - 1, c[1] + 2), (n, 0.0))[1]

    def instance(n):
        return lax.cond(n == jnp.abs(jnp.round(n)), routine(count_down), lambda n: n, n)

    counts = np.float32([3, 0.5, 0, -2, 7, 1.5, 4, 2, 9])
    with compiling(lanes=4):
        got = enfold.vmap(instance, backend="native")(counts)
    np.testing.assert_array_equal(got, [6, 0.5, 0, -2, 14, 1.5, 8, 4, 18])


def test_a_routine_keeps_clear_of_its_callers_scratch_space():
    def instance(x):
        before = jnp.sort(x)
        inner = routine(lambda x: jnp.sort(jnp.sin(x))[::-1] + jnp.sort(x * x))
        return before, inner(x) + before[::-1], inner(x + 1)

    check(instance, normal(2, 9, 300), every_width=True)
