"""Derivatives run in kernels, and equal XLA's."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold import AutoResetWrapper, Continuous, Info, VmapWrapper
from enfold._compiler.choices import recorded_choices
from enfold._compiler.entry import vmap
from tests._compiler.native.compare import assert_alike, normal

KEY = jax.random.key(0)
ACTIONS = normal(0, 7, 5, 1)


class Spring(enfold.Environment):
    """Its start depends on a parameter, and instances end at different times."""

    stiffness: float = 2.0
    spread: float = 0.5

    observation_space = Continuous(-np.inf, np.inf, shape=(2,))
    action_space = Continuous(-9, 9, shape=(1,))

    def init(self, key):
        x = self.spread * jax.random.normal(key, (2,))
        return x, Info(x, 0.0, False)

    def step(self, x, action):
        pull = jax.lax.cond(x[0] > 0, jnp.sin, jnp.tanh, x[0]) * self.stiffness
        x = x + 0.3 * jnp.stack([x[1], action[0] - pull])
        return x, Info(x, -(x**2).sum(), abs(x[1]) > 0.7)


def total(backend, actions=ACTIONS, shift=0.0, **parameters):
    envs = enfold.with_backend(Spring(), backend).replace(**parameters)
    if np.ndim(envs.stiffness):
        env = AutoResetWrapper(enfold.VmapEnvsWrapper(envs.replace(spread=jnp.full(5, 0.5)), 5))
    else:
        env = VmapWrapper(AutoResetWrapper(envs), 5)
    state = jax.tree.map(lambda x: x + shift if x.dtype == np.float32 else x, env.init(KEY)[0])
    info = jax.lax.scan(env.step, state, actions)[1]
    return (info.reward + info.obs.sum(-1)).sum()


def by_rollout(backend, weights):
    env = VmapWrapper(AutoResetWrapper(enfold.with_backend(Spring(), backend)), 5)
    return enfold.rollout(env, lambda key, info: info.obs @ weights, KEY, 6).steps.reward.sum()


CASES = {
    "actions": (lambda backend, x: total(backend, actions=x), ACTIONS),
    "states": (lambda backend, x: total(backend, shift=x), 0.1),
    "shared": (lambda backend, x: total(backend, stiffness=x[0], spread=x[1]), np.ones(2)),
    "own": (lambda backend, x: total(backend, stiffness=x), np.linspace(1, 3, 5)),
    "rollout": (by_rollout, normal(1, 2, 1)),
}


def compare(transform, fn, *args):
    with recorded_choices() as made:
        got = jax.jit(transform(functools.partial(fn, "native")))(*args)
    assert {backend for backend, _ in made} == {"native"}
    expected = jax.jit(transform(functools.partial(fn, "xla")))(*args)
    assert all(np.isfinite(x).all() and np.any(x) for x in jax.tree.leaves(expected))
    assert_alike(got, expected, 1e-4)
    return len(made)


@pytest.mark.parametrize("case", CASES)
def test_gradients_across_an_auto_reset(case):
    assert compare(jax.value_and_grad, *CASES[case]) >= 3  # init, a step, and a step backwards


TRANSFORMS = {
    "jvp": lambda fn: lambda x: jax.jvp(fn, [x], [x + 1]),
    "vmap of grad": lambda fn: lambda x: jax.vmap(jax.grad(fn))(jnp.stack([x, x * 2])),
    "hessian": jax.hessian,
    "checkpoint": lambda fn: jax.grad(jax.checkpoint(fn)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_other_derivatives(name):
    compare(TRANSFORMS[name], *CASES["shared"])


def test_a_reset_that_does_not_happen_adds_no_nan():
    class Rooted(Spring):
        def reset(self, key, x):
            return self.init(key)[0] * jnp.sqrt(abs(x[1]) - 0.7) * self.spread, Info(x, 0.0, False)

    def fn(backend, x):
        env = AutoResetWrapper(enfold.with_backend(Rooted(spread=x[0]), backend))
        env = VmapWrapper(env, 5)
        return jax.lax.scan(env.step, env.init(KEY)[0], ACTIONS * x[1])[1].reward.sum()

    compare(jax.grad, fn, np.ones(2))


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))


def test_custom_rules_untaken_branches_unread_results_and_loops_without_tangents():
    def one(x, y):
        root = jax.lax.cond(x > 0, jnp.sqrt, lambda x: x * 2, x)
        halved = jax.lax.while_loop(lambda y: y > 1, lambda y: y / 2, y)
        return 3 * clipped(x) + root * halved, jnp.sqrt(x * 0), halved

    def fn(backend, x):
        def step(y, _):
            value, _, y = vmap(one, backend=backend)(x, y + 3)
            return y, value

        return jax.lax.scan(step, jnp.arange(5.0), length=2)[1].sum()

    compare(jax.grad, fn, np.linspace(-2, 3, 5) + 0.1)


def test_the_gradient_of_a_large_shared_array_is_left_to_xla():
    def fn(backend, table):
        return vmap(lambda i, table: table[i] ** 2, (0, None), backend)(np.arange(5), table).sum()

    table = normal(0, 10_000)
    with recorded_choices() as made:
        got = jax.jit(jax.grad(functools.partial(fn, "auto")))(table)
    assert [backend for backend, _ in made] == ["xla"]
    assert_alike(got, np.where(np.arange(10_000) < 5, 2 * table, 0))
