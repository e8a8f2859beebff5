"""`enfold.vmap` is `jax.vmap`, through a kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold._compiler.entry import vmap
from tests._compiler.native.compare import assert_alike, normal

KEYS = jax.random.split(jax.random.key(0), 5)


def mixed(tree, shared, count, name, *, scale):
    assert name == "static"
    return {"y": scale * jnp.tile(tree["a"] @ shared, count), "same": tree["b"], "one": 1}


@pytest.mark.parametrize("backend", ["auto", "native", "xla"])
def test_axes_static_values_and_keywords_are_as_for_jax(backend, kernel_calls):
    axes = {"a": 1, "b": 0}, None, None, None
    args = {"a": normal(0, 3, 5), "b": KEYS}, normal(1, 3, 2), 2, "static"
    expected = jax.vmap(mixed, axes)(*args, scale=np.arange(5))
    assert_alike(vmap(mixed, axes, backend)(*args, scale=np.arange(5)), expected)
    assert [size for _, size in kernel_calls] == ([] if backend == "xla" else [5])


def test_whole_episodes_are_one_kernel_which_new_weights_do_not_compile_again(kernel_calls):
    def length(backend):
        env = enfold.create("enfold::CartPole-v1", max_steps=30, backend=backend)

        def play(weights, key):
            def step(carry):
                state, info, steps = carry
                return *env.step(state, (info.obs @ weights > 0).astype(int)), steps + 1

            return jax.lax.while_loop(lambda x: ~x[1].done, step, (*env.init(key), 0))[2]

        return play

    for seed in range(2):
        expected = jax.vmap(length("xla"), (None, 0))(normal(seed + 1, 4), KEYS)
        assert_alike(vmap(length("auto"), (None, 0))(normal(seed + 1, 4), KEYS), expected)
    assert len(kernel_calls) == 1


def test_it_sees_a_change_and_nests_in_jit_and_vmap(kernel_calls):
    held = [1.0]
    shift = vmap(lambda x: x + held[0])
    assert shift(np.zeros(2)).tolist() == [1, 1]
    held[0] = 2.0
    assert jax.jit(jax.vmap(shift))(np.zeros((3, 2))).tolist() == [[2, 2]] * 3
    assert [size for _, size in kernel_calls] == [2, 6]


def test_an_outer_axis_name_and_jaxs_own_checks_work():
    def centred(x):
        return x - jax.lax.pmean(x, "seed") + jax.lax.axis_index("seed")

    run = jax.jit(jax.vmap(vmap(centred), axis_name="seed"))
    assert run(np.array([[0.0], [4.0]])).tolist() == [[-2], [3]]
    with jax.enable_checks(True), jax.checking_leaks():
        assert vmap(lambda x: x + np.ones(2))(np.ones(1)).tolist() == [[2, 2]]


def test_bad_arguments_get_clear_errors():
    with pytest.raises(ValueError, match="backend must be one of"):
        vmap(abs, backend="gpu")
    with pytest.raises(ValueError, match="inconsistent sizes"):
        vmap(jnp.add)(np.ones(2), np.ones(3))
