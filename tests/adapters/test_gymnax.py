import sys
import urllib.error

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold.adapters._shared.gymnax_like import GymnaxAdapter
from tests.adapters import contract

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "Pendulum-v1",
        "DiscountingChain-bsuite",
        "GaussianBandit-misc",
        "Catch-bsuite",
    ],
)
def test_an_episode_equals_the_suites(name):
    first, states, actions, infos = contract.check_contract(
        lambda: enfold.create(f"gymnax::{name}"), steps=200
    )
    suite, params = gymnax.make(name)
    step = jax.jit(suite.step_env)
    obs, state = suite.reset(KEY, params)
    contract.assert_close(first.obs, obs)
    for t in range(contract.episode_length(infos)):
        info = contract.at(infos, t)
        key = contract.step_key(contract.at(states, t), t)
        obs, state, reward, terminated, extras = step(key, state, actions[t], params)
        truncated = suite.is_truncated(state, params) & ~terminated
        contract.assert_close(
            (info.obs, info.reward, info.terminated, info.truncated, info.suite),
            (obs, reward, terminated, truncated, extras),
            tolerance=1e-3,
        )
    assert info.done


def test_discounting_chain_keeps_its_time_feature():
    infos = contract.play(enfold.create("gymnax::DiscountingChain-bsuite", max_steps=4), 4)[3]
    assert infos.obs[:, 1].tolist() == [0.25, 0.5, 0.75, 1.0]
    with pytest.raises(ValueError, match="scales the observation"):
        enfold.create("gymnax::DiscountingChain-bsuite", max_steps=None)


@pytest.mark.parametrize(("max_steps", "end"), [("default", 500), (10_000, 10_000), (None, None)])
def test_max_steps_replaces_the_inner_limit(max_steps, end):
    never_falls = {"gravity": 0.0, "force_mag": 0.0, "tau": 0.0}
    env = enfold.create("gymnax::CartPole-v1", max_steps=max_steps, env_params=never_falls)
    infos = contract.play(env, 10_001)[3]
    assert env.max_steps == end
    assert not infos.terminated.any()
    assert (infos.truncated.argmax() + 1 if infos.truncated.any() else None) == end


def test_a_fall_on_the_last_allowed_step_is_terminated_alone():
    length = contract.episode_length(contract.play(enfold.create("gymnax::CartPole-v1"), 200)[3])
    infos = contract.play(enfold.create("gymnax::CartPole-v1", max_steps=length), 200)[3]
    assert (infos.terminated[length - 1], infos.truncated[length - 1]) == (True, False)


def test_the_gradient_of_a_return_equals_finite_differences():
    env = enfold.AutoResetWrapper(enfold.create("gymnax::Pendulum-v1"))

    @jax.jit
    def total(torque):
        return jax.lax.scan(env.step, env.init(KEY)[0], jnp.full((5, 1), torque))[1].reward.sum()

    expected = (total(0.55) - total(0.45)) / 0.1
    assert abs(expected) > 0.1
    np.testing.assert_allclose(jax.grad(total)(0.5), expected, rtol=1e-2)


def test_parameters_batch_over_environments():
    env = enfold.create("gymnax::CartPole-v1")

    def speed(force):
        pushed = env.replace(env_params=env.env_params.replace(force_mag=force))
        return pushed.step(pushed.init(KEY)[0], 1)[1].obs[1]

    none, weak, strong = jax.vmap(speed)(jnp.array([0.0, 10.0, 20.0]))
    np.testing.assert_allclose(strong - none, 2 * (weak - none), rtol=1e-4)
    assert weak > none


def test_a_users_object_and_constructor_arguments():
    built = GymnaxAdapter(*gymnax.make("Catch-bsuite", rows=6))
    created = enfold.create("gymnax::Catch-bsuite", {"rows": 6})
    assert built.id is None
    assert built.observation_space.shape == (6, 5)
    assert built.env_params == created.env_params
    assert created != enfold.create("gymnax::Catch-bsuite")


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Did you mean CartPole-v1"):
        enfold.create("gymnax::Cartpole-v2")
    with pytest.raises(TypeError, match=r"no parameter 'gravty'; it has .*gravity"):
        enfold.create("gymnax::CartPole-v1", env_params={"gravty": 1.0})
    with pytest.raises(TypeError, match=r"GymnaxAdapter\(\*gymnax.make"):
        GymnaxAdapter(gymnax.make("CartPole-v1"))


def test_missing_images_are_named(monkeypatch):
    def offline(name):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(gymnax, "make", offline)
    with pytest.raises(OSError, match=r"needs the MNIST images.*no route"):
        enfold.create("gymnax::MNISTBandit-bsuite")


@pytest.mark.parametrize("name", ["CartPole-v1", "Breakout-MinAtar", "Catch-bsuite"])
def test_render(name):
    contract.check_render(enfold.create(f"gymnax::{name}"))


def test_render_says_what_is_missing(monkeypatch):
    env = enfold.create("gymnax::GaussianBandit-misc")
    with pytest.raises(NotImplementedError, match="no renderer for GaussianBandit"):
        env.render(env.init(KEY)[0])
    monkeypatch.setitem(sys.modules, "pygame", None)
    env = enfold.create("gymnax::CartPole-v1")
    with pytest.raises(ImportError, match="pip install pygame-ce"):
        env.render(env.init(KEY)[0])


def test_an_environment_with_no_renderer_says_so_in_its_metadata():
    assert enfold.create("gymnax::DeepSea-bsuite").metadata["render_modes"] == []
    assert "render_modes" not in enfold.create("gymnax::MountainCarContinuous-v0").metadata
