import jax
import jax.numpy as jnp
import pytest
from craftax.craftax_classic.envs.craftax_state import StaticEnvParams
from craftax.craftax_env import make_craftax_env_from_name

import enfold
from enfold.adapters.craftax import CraftaxAdapter
from tests.adapters import contract

CLASSIC = "Craftax-Classic-Symbolic-v1"
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "name", [CLASSIC, pytest.param("Craftax-Symbolic-v1", marks=pytest.mark.long)]
)
def test_episodes_equal_the_suites(name):
    env = enfold.create(f"craftax::{name}", max_steps=6)
    suite = make_craftax_env_from_name(name, auto_reset=False)
    params = suite.default_params.replace(max_timesteps=6)
    contract.check_types(env)
    start, first = env.init(KEY)
    contract.assert_close(first.obs, jax.jit(suite.get_obs)(start.suite_state))

    def beside(state, inner, action, t):
        state, info = env.step(state, action)
        obs, inner, reward, done, extras = suite.step(
            contract.step_key(state, t), inner, action, params
        )
        contract.assert_close(
            (info.obs, info.reward, info.done, state.suite_state), (obs, reward, done, inner)
        )
        if done:
            contract.assert_close(info.suite, extras)
        assert env.observation_space.contains(info.obs)
        return state, inner, info

    state, inner = start, start.suite_state
    for t in range(6):
        before = state
        state, inner, info = beside(state, inner, jnp.int32(t), t)
    assert (info.terminated, info.truncated) == (False, True)

    skilled = before.suite_state.replace(timestep=0, achievements=jnp.ones_like(inner.achievements))
    info = env.step(before.replace(suite_state=skilled), 0)[1]  # A wrapper may end it here.
    assert (info.done, info.suite["Achievements/collect_wood"]) == (False, 100)

    dying = before.suite_state.replace(player_health=before.suite_state.player_health - 20)
    info = beside(before.replace(suite_state=dying), dying, jnp.int32(0), 5)[2]
    assert (info.terminated, info.truncated) == (True, False)


def test_the_world_is_the_suites():
    suite = make_craftax_env_from_name(CLASSIC, auto_reset=False)
    state, info = enfold.create(f"craftax::{CLASSIC}", max_steps=6).init(KEY)
    contract.assert_close((info.obs, state.suite_state), suite.reset(KEY, suite.default_params))


def test_identity_and_x64():
    contract.check_identity(lambda: enfold.create(f"craftax::{CLASSIC}"))
    with jax.enable_x64():
        contract.check_types(enfold.create(f"craftax::{CLASSIC}"))


def test_limits_and_constructor_arguments():
    assert enfold.create(f"craftax::{CLASSIC}").max_steps == 10_000
    assert enfold.create(f"craftax::{CLASSIC}", max_steps=None).max_steps is None
    small = StaticEnvParams(map_size=(32, 32))
    env = enfold.create(f"craftax::{CLASSIC}", {"static_env_params": small})
    assert env.suite_env.static_env_params == small
    assert env.replace(id=None) == CraftaxAdapter(env.suite_env)
