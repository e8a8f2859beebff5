"""A lane whose instance has finished its loop takes the next instance."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from enfold._compiler.native.frontend.flattening import flatten
from enfold._compiler.native.options import compiling
from enfold._compiler.native.passes.refilling import refill
from tests._compiler.native.compare import assert_alike, in_kernel, normal


def episode(x, count, table, key):
    """It reads operands and earlier results in its loop and after it, and has an inner loop."""
    scale, first = jnp.abs(x) + table[:40], jax.random.normal(key, (40,))

    def play(carry):
        time, y, seen = carry
        digits = lax.while_loop(lambda c: c[0] != 0, lambda c: (c[0] // 2, c[1] + 1), (time, 0))[1]
        return time + 1, jnp.tanh(y * scale + x) + table[time % 50], seen.at[time % 9].add(digits)

    time, y, seen = lax.while_loop(lambda c: c[0] < count, play, (0, first, jnp.zeros(9, int)))
    return y - first + x, time, seen, count > 3, jax.random.fold_in(key, time)


def batch(size):
    counts = np.random.default_rng(size).geometric(0.1, size).astype(np.int32) - 2
    return normal(0, size, 40), counts, jax.random.split(jax.random.key(0), size)


@pytest.mark.parametrize(("lanes", "size"), [(4, 1), (4, 37), (8, 5), (8, 200), (16, 16), (16, 83)])
def test_each_instance_gets_its_own_result(lanes, size, tmp_path):
    def run(over, table, *args):
        return over(lambda x, count, key: episode(x, count, table, key), *args)

    args = jnp.asarray(normal(1, 50)), *batch(size)
    with compiling(lanes, dump=tmp_path):
        got = jax.jit(run, static_argnums=0)(in_kernel, *args)
    assert list(tmp_path.glob("*-refill"))
    assert_alike(got, run(lambda fn, *xs: jax.vmap(fn)(*xs), *args), 1e-3)


def test_only_a_main_loop_whose_count_differs_is_cut():
    def is_cut(fn, repeats):
        args = normal(0, 40), np.int32(3), normal(1, 50), jax.random.key(0)
        return refill(flatten(jax.make_jaxpr(fn)(*args)), repeats) is not None

    assert is_cut(episode, [1, 1, 0, 1])
    assert not is_cut(episode, [1, 0, 0, 1])
    assert not is_cut(lambda *xs: (episode(*xs), jax.random.bits(xs[3], (9999,))), [1, 1, 0, 1])
