"""The passes together: leaving one out, reading its output, and what is too large."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfold._compiler.entry import choose_backend
from enfold._compiler.native.options import PASSES, compiling, options
from tests._compiler.native.compare import assert_alike, natively
from tests._compiler.native.passes.regions import FLAGS, INDICES, MAPS
from tests._compiler.native.passes.test_updating import row_put_back


@pytest.mark.parametrize("name", PASSES)
def test_each_pass_can_be_left_out_and_dumped(name, tmp_path, monkeypatch):
    def fn(flag, x, *indices):
        return row_put_back(flag, x, *indices), jnp.where(flag, jnp.sin(x).sum(), 0)

    with compiling(4, dump=tmp_path / "all"):
        expected = natively(fn, FLAGS, MAPS, *INDICES)
    monkeypatch.setenv("ENFOLD_NATIVE_WITHOUT", name)
    monkeypatch.setenv("ENFOLD_NATIVE_DUMP", str(tmp_path / "others"))
    assert_alike(natively(fn, FLAGS, MAPS, *INDICES), expected)
    every, others = (
        {x.suffix[3:]: x.read_text() for x in y.iterdir()} for y in sorted(tmp_path.iterdir())
    )
    assert every.keys() == {"flatten", *PASSES} - {"defer", "refill"}
    assert "= put(" in every["update"]
    assert "<4 x float>" in every["lanes"]
    assert name not in others


def test_an_unknown_pass_is_refused(monkeypatch):
    monkeypatch.setenv("ENFOLD_NATIVE_WITHOUT", "fold,lazy")
    with pytest.raises(ValueError, match="no pass 'lazy'"):
        options()


def test_what_would_overflow_the_stack_or_an_index_is_refused():
    huge = jax.ShapeDtypeStruct((2**27,), np.int8)
    assert "more than 67,108,864 elements" in choose_backend(lambda x: x + 1, 1, huge)[1]

    def fn(x):
        steps = [x := x * x for _ in range(600)]
        return sum(reversed(steps))

    with jax.enable_x64(), compiling(16), pytest.raises(NotImplementedError, match="stack"):
        natively(fn, np.ones((1, 32)))
