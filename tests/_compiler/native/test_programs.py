"""Branches, loops and the reuse of memory, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from enfold._compiler.entry import vmap
from tests._compiler.native.compare import assert_alike, check, normal
from tests._compiler.native.fuzz import running


@pytest.mark.parametrize("seed", range(2 * len(running.KINDS)))
def test_random_programs(seed):
    """`make fuzz SEEDS=1 ARGS="--start SEED"` prints the program of one that fails."""
    running.run(seed)


def test_calls_with_custom_rules_are_inlined():
    def fn(x):
        here = lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos)
        inner = jax.grad(lambda v: (jax.nn.relu(v) * v).sum())(x)
        return jax.checkpoint(jnp.exp)(x), lax.stop_gradient(x), jnp.copy(x), here, inner

    check(fn, normal(0, 5, 3))


def test_an_array_that_is_passed_twice_or_read_afterwards_is_not_overwritten():
    def fn(a, b):
        return b.at[0].add(1), a * 2

    def run(x):
        return vmap(fn, backend="native")(x, x), x + 1

    x = jnp.asarray(normal(0, 5, 50))
    assert_alike(jax.jit(run)(x), (jax.vmap(fn)(x, x), x + 1))
    np.testing.assert_array_equal(x, normal(0, 5, 50))


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (1, 0)])
def test_further_vmaps_over_the_instances_or_what_they_share(size, axes):
    table = normal(0, 20_000)  # too large to be built in

    def run(backend):
        def batch(x, scale):
            return vmap(lambda row: row * scale + table[:3], backend=backend)(x)

        return jax.jit(jax.vmap(jax.vmap(batch, axes), (0, None)))

    x = normal(1, 5, *{0: (4, size), 1: (size, 4), None: (size,)}[axes[0]], 3)
    scale = normal(2, *(() if axes[1] is None else (4,)), 3)
    assert_alike(run("native")(x, scale), run("xla")(x, scale))
