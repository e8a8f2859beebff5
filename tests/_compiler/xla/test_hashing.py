"""The unrolled hash gives exactly JAX's numbers, wherever a function draws them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random
from jax.sharding import Mesh, PartitionSpec

from enfold._compiler.entry import call_rewritten
from enfold._compiler.xla.hashing import is_unrolled_hash
from tests.toys import assert_trees_match


def in_a_loop(key):
    def turn(key, _):
        key, own = random.split(key)
        return key, lax.cond(random.bernoulli(own), random.normal, random.uniform, own)

    key, values = lax.scan(turn, key, length=3)
    rare = lax.while_loop(lambda k: random.bernoulli(k, 0.7), lambda k: random.fold_in(k, 1), key)
    return values, random.key_data(rare)


DRAWS = {
    "bits": lambda key: [random.bits(key, shape, "uint32") for shape in [(), (1,), (3, 5)]],
    "split": lambda key: [random.key_data(random.split(key, n)) for n in (1, 2, (2, 3))],
    "fold_in": lambda key: [random.key_data(random.fold_in(key, n)) for n in (0, 2**32 - 1)],
    "many_folds": lambda key: random.key_data(
        jax.vmap(random.fold_in, (None, 0))(key, jnp.arange(4))
    ),
    "many_keys": lambda key: jax.vmap(lambda k: random.randint(k, (2,), 0, 9))(random.split(key)),
    "legacy": lambda key: random.permutation(random.key_data(key), 7),
    "loops": in_a_loop,
}


def assert_same(draw, keys):
    expected = jax.jit(jax.vmap(draw))(keys)
    actual = jax.jit(jax.vmap(lambda key: call_rewritten(draw, key)))(keys)
    assert_trees_match(actual, expected, tolerance=0)


def left_to_jax(jaxpr):
    for eqn in (eqn for eqn in jaxpr.eqns if not is_unrolled_hash(eqn)):
        yield eqn.primitive.name
        for inner in jax.tree.leaves(list(eqn.params.values())):
            yield from left_to_jax(inner) if hasattr(inner, "eqns") else ()


@pytest.mark.parametrize("name", DRAWS)
def test_every_hash_is_swapped_and_gives_the_same_bits(name):
    keys = random.split(random.key(3), 5)
    assert_same(DRAWS[name], keys)
    if jax.default_backend() == "cpu":
        traced = jax.jit(lambda key: call_rewritten(DRAWS[name], key)).trace(keys[0])
        assert not set(left_to_jax(traced.jaxpr)) & {
            "random_bits",
            "random_split",
            "random_fold_in",
        }
        assert "optimization_barrier" in traced.lower().as_text()  # Only enfold's hash has one.


def test_the_cost_estimate_can_tell_a_swapped_hash():
    traced = jax.make_jaxpr(lambda key: call_rewritten(random.split, key))(random.key(0))
    assert sum(map(is_unrolled_hash, traced.eqns)) == (jax.default_backend() == "cpu")


def test_other_widths_generators_and_layouts_give_the_same_bits():
    def draw(key):
        return random.bits(key, (3,), "uint8"), random.uniform(key, (0,)), random.uniform(key, (3,))

    assert_same(draw, random.split(random.key(3), 2))
    assert_same(draw, random.split(random.key(3, impl="rbg"), 2))
    with jax.enable_x64(True):
        assert_same(draw, random.split(random.key(3), 2))
    with jax.threefry_partitionable(False):
        assert_same(draw, random.split(random.key(3), 2))


def test_without_jit_the_function_sees_values():
    key = random.key(0)
    with jax.disable_jit():
        assert call_rewritten(lambda: float(random.uniform(key))) == random.uniform(key)


def test_gradients_pass_through():
    def loss(scale):
        return call_rewritten(lambda: scale * random.normal(random.key(0), (3,))).sum()

    assert jax.jit(jax.grad(loss))(2.0) == pytest.approx(random.normal(random.key(0), (3,)).sum())


def test_it_runs_in_a_users_own_shard_map():
    def draw(key):
        return jax.vmap(lambda n: random.uniform(random.fold_in(key, n), (2,)))(jnp.arange(2))

    keys, spec = random.split(random.key(0), 2 * jax.device_count()), PartitionSpec("batch")
    sharded = jax.shard_map(
        jax.vmap(lambda key: call_rewritten(draw, key)),
        mesh=Mesh(jax.devices(), "batch"),
        in_specs=spec,
        out_specs=spec,
    )
    np.testing.assert_array_equal(jax.jit(sharded)(keys), jax.vmap(draw)(keys))
