"""A swapped branch gives JAX's values and gradients, and copies no table for each instance."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random
from jax.sharding import Mesh, PartitionSpec

from enfold._compiler.entry import call_rewritten
from tests.toys import assert_trees_match

TABLE = np.arange(37, dtype=np.int32)[::-1]


def nested(index, x, key):
    def inner():
        return lax.cond(x > 4, lambda: jnp.asarray(TABLE)[x], lambda: x * 2), key

    def drawn():
        return random.randint(key, (), 0, 99, "int32"), random.fold_in(key, x)

    def counted():
        return lax.while_loop(lambda n: n < 20, lambda n: n + x + 1, x), key

    value, key = lax.switch(index, [inner, drawn, counted])
    return value, random.key_data(key)


def arguments():
    indices = jnp.array([0, 2, 1, 0, 7, -1], "int32")
    return indices, jnp.array([5, 1, 2, 3, 9, 8], "int32"), random.split(random.key(0), 6)


def assert_same(transform, fn, *args):
    actual = jax.jit(transform(functools.partial(call_rewritten, fn)))(*args)
    expected = jax.jit(transform(fn))(*args)
    assert_trees_match(actual, expected, tolerance=0)
    return actual


@pytest.mark.parametrize("axes", [(0, 0, 0), (0, None, None), (None, 0, None), (None,) * 3])
def test_values_are_jaxs_whichever_arguments_are_batched(axes):
    args = [x if axis == 0 else x[0] for x, axis in zip(arguments(), axes, strict=True)]
    assert_same(lambda fn: jax.vmap(fn, axes, axis_size=6), nested, *args)


def test_values_are_jaxs_when_only_an_outer_batch_takes_different_branches():
    def twice(fn):
        return jax.vmap(jax.vmap(fn, (None, 0, 0)), (0, None, None))

    assert_same(twice, nested, *arguments())


def test_it_runs_in_a_users_own_shard_map():
    def change(x):
        return call_rewritten(lambda: lax.cond(x > 4, lambda: x * 2, lambda: -x))

    mesh, spec = Mesh(jax.devices()[:2], "batch"), PartitionSpec("batch")
    sharded = jax.shard_map(jax.vmap(change), mesh=mesh, in_specs=spec, out_specs=spec)
    assert jax.jit(sharded)(arguments()[1]).tolist() == [10, -1, -2, -3, 18, 16]


def test_a_table_is_not_copied_for_each_instance():
    def copies(fn):
        return "<6x37x" in jax.jit(jax.vmap(fn)).lower(*arguments()).as_text()

    assert copies(nested)
    assert copies(functools.partial(call_rewritten, nested)) == (jax.default_backend() != "cpu")


@pytest.mark.parametrize(
    "transform",
    [lambda fn: jax.vmap(jax.grad(fn)), lambda fn: jax.grad(lambda x: jax.vmap(fn)(x).sum())],
)
def test_a_branch_that_is_not_taken_puts_no_nan_in_the_gradient(transform):
    def root(x):
        return lax.cond(x > 0, jnp.sqrt, jnp.negative, x)

    assert assert_same(transform, root, jnp.array([4.0, -4.0])).tolist() == [0.25, -1]


def test_a_branch_with_effects_runs_only_when_taken():
    seen = []

    def log(x):
        lax.cond(x > 0, lambda: jax.debug.callback(lambda x: seen.append(int(x)), x), lambda: None)
        return x

    run = jax.jit(functools.partial(call_rewritten, log))
    jax.block_until_ready([run(-1), run(3)])
    jax.effects_barrier()
    assert seen == [3]
