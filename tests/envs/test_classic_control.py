import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold.envs import CartPole, Pendulum
from enfold.envs._trigonometry import sin_cos
from enfold.envs.cartpole import CartPoleState
from enfold.envs.pendulum import PendulumState


def balance(obs, rng):
    return int(obs @ [0.1, 0.5, 10, 2] > 0)


def cartpole_at(physics, time):
    return CartPoleState(np.float32(physics), time)


def pendulum_at(physics, time):
    return PendulumState(*np.float32(physics), time)


@pytest.mark.parametrize(
    ("name", "place", "policies", "ends"),
    [
        (
            "CartPole-v1",
            cartpole_at,
            [
                balance,
                lambda obs, rng: rng.integers(2),
                lambda obs, rng: int(obs @ [0, 0, 9, 2] > 1),
            ],
            {(True, False), (False, True)},
        ),
        (
            "Pendulum-v1",
            pendulum_at,
            [lambda obs, rng: rng.uniform(-3, 3, 1), lambda obs, rng: 3 * np.sign(obs[2:])],
            {(False, True)},
        ),
    ],
)
def test_each_step_equals_gymnasiums(name, place, policies, ends):
    """Each step starts from Gymnasium's state, since rounding errors grow in a chaotic system."""
    theirs, ours = gymnasium.make(name), enfold.create(f"enfold::{name}")
    np.testing.assert_allclose(ours.observation_space.high, theirs.observation_space.high)
    np.testing.assert_allclose(ours.observation_space.low, theirs.observation_space.low)
    step, rng, seen = jax.jit(ours.step), np.random.default_rng(0), set()
    for seed, policy in enumerate(policies):
        obs, time, flags = theirs.reset(seed=seed)[0], np.int32(0), (False, False)
        while not any(flags):
            action = policy(obs, rng)
            state, info = step(place(theirs.unwrapped.state, time), action)
            obs, reward, *flags = theirs.step(action)[:4]
            np.testing.assert_allclose(info.obs, obs, atol=1e-4)
            np.testing.assert_allclose(info.reward, reward, atol=1e-4)
            assert [info.terminated, info.truncated] == flags
            time = np.int32(state.time)
        seen.add(tuple(flags))
    assert seen == ends


@pytest.mark.parametrize(("env", "reach"), [(CartPole(), [0.05] * 4), (Pendulum(), [np.pi, 1])])
def test_starts_fill_gymnasiums_ranges(env, reach):
    state, _ = jax.jit(enfold.VmapWrapper(env, 2000).init)(jax.random.key(0))
    starts = np.column_stack(jax.tree.leaves(state)[:-1])
    quantiles = np.quantile(starts / reach, [0, 0.5, 1], axis=0).T
    np.testing.assert_allclose(quantiles, [[-1, 0, 1]] * len(reach), atol=0.07)
    assert np.all(abs(starts) <= np.float32(reach))


def test_a_fall_on_the_last_step_is_not_a_truncation():
    info = jax.jit(CartPole().step)(cartpole_at([2.4, 1, 0, 0], np.int32(499)), 0)[1]
    assert (info.terminated, info.truncated) == (True, False)


def test_parameters_may_differ_across_a_batch():
    env = enfold.VmapEnvsWrapper(Pendulum(max_torque=np.float32([1, 5])), 2)
    at_rest = pendulum_at(np.zeros((2, 2)), np.zeros(2, np.int32))
    state, _ = jax.jit(env.step)(at_rest, np.full((2, 1), 4, np.float32))
    np.testing.assert_allclose(state.spin, [0.15, 0.6], rtol=1e-6)


def test_pendulums_gradients_equal_finite_differences():
    def total(inputs):
        env = Pendulum(gravity=inputs[0], length=inputs[1])
        start = PendulumState(jnp.float32(1), jnp.float32(0), jnp.int32(0))
        return jax.lax.scan(env.step, start, inputs[2:, None])[1].reward.sum()

    inputs = np.float32([10, 1, 0.5, -1, 1.5, 0, 1])
    value_and_grad = jax.jit(jax.value_and_grad(total))
    slopes = [
        (value_and_grad(inputs + nudge)[0] - value_and_grad(inputs - nudge)[0]) / 0.02
        for nudge in np.eye(7, dtype=np.float32) / 100
    ]
    np.testing.assert_allclose(value_and_grad(inputs)[1], slopes, rtol=1e-2, atol=2e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-9)])
def test_the_series_equal_sine_and_cosine_over_several_turns(dtype, tolerance):
    angles = np.linspace(-10, 10, 2001, dtype=dtype)
    with jax.enable_x64(dtype is np.float64):
        values = jax.device_get(jax.jit(sin_cos)(angles))
    np.testing.assert_allclose(values, [np.sin(angles), np.cos(angles)], rtol=0, atol=tolerance)
