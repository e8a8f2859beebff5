import subprocess
import sys

import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
import pytest
from jaxmarl.environments.mabrax.mabrax_env import MABraxEnv

import enfold
from enfold.adapters.jaxmarl import JaxMarlAdapter
from tests.adapters.contract import assert_close, at, check_contract, episode_length, play, step_key

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

KEY = jax.random.key(0)
DUEL = {"num_allies": 2, "num_enemies": 1, "map_width": 12, "map_height": 12}


@pytest.mark.parametrize(
    ("name", "kwargs", "steps", "truncated"),
    [
        ("MPE_simple_speaker_listener_v4", {}, 26, True),
        pytest.param("HeuristicEnemySMAX", DUEL, 60, False, marks=pytest.mark.long),
        ("hanabi", {"shuffle_player_order": True}, 60, False),
        ("switch_riddle", {}, 6, True),
    ],
)
def test_tasks_equal_the_suite_through_an_episode_end(name, kwargs, steps, truncated):
    def make():
        return enfold.create(f"jaxmarl::{name}", kwargs)

    first, states, actions, infos = check_contract(make, steps, x64=name.startswith("MPE"))
    suite = jaxmarl.make(name, **kwargs)
    step = jax.jit(suite.step_env)
    obs, state = suite.reset(KEY)
    assert_close(first.obs, {agent: obs[agent] for agent in suite.agents})
    for t in range(episode_length(infos)):
        ours, action, info = at((states, actions, infos), t)
        obs, state, rewards, dones, _ = step(step_key(ours, t), state, action)
        assert_close(ours.suite_state, state, 1e-4)
        assert_close(info.obs, {agent: obs[agent] for agent in suite.agents}, 1e-4)
        assert_close(info.get("global_obs"), obs.get("world_state"), 1e-4)
        assert_close(info.reward, {agent: rewards[agent] for agent in suite.agents}, 1e-4)
        assert info.done == dones["__all__"]
        if name == "HeuristicEnemySMAX":
            assert info.alive == info.active == {a: not dones[a] for a in suite.agents}
            assert_close(info.action_mask, suite.get_avail_actions(state))
        if name == "hanabi":  # Only a waiting player may pass.
            assert info.active == {a: not mask[-1] for a, mask in info.action_mask.items()}
        if name in ("hanabi", "switch_riddle"):
            assert sum(info.active.values()) == 1
    assert (info.terminated, info.truncated) == (not truncated, truncated)


@pytest.mark.parametrize(("max_steps", "length"), [("default", 26), (40, 40), (None, None)])
def test_the_limit_can_be_kept_raised_or_removed(max_steps, length):
    *_, infos = play(enfold.create("jaxmarl::MPE_simple_v3", max_steps=max_steps), 41)
    assert not infos.terminated.any()
    assert (episode_length(infos) if infos.truncated.any() else None) == length


@pytest.mark.parametrize(("action", "terminated"), [(0, False), (2, True)])
def test_a_true_ending_on_the_last_step_is_terminated_alone(action, terminated):
    env = enfold.create("jaxmarl::switch_riddle", max_steps=1)
    _, info = env.step(env.init(KEY)[0], dict.fromkeys(env.agents, action))
    assert (info.terminated, info.truncated) == (terminated, not terminated)


def test_overcooked_has_its_true_shape_and_observes_the_given_limit():
    env = enfold.create("jaxmarl::overcooked", max_steps=30)
    assert env.observation_space["agent_0"].shape == (4, 5, 26)
    obs, _ = jaxmarl.make("overcooked", max_steps=30).reset(KEY)
    assert obs["agent_0"][..., -1].all()  # the plane that says time is short
    assert_close(env.init(KEY)[1].obs, obs)
    with pytest.raises(ValueError, match="part of the observation"):
        env.replace(max_steps=None)


def test_rounds_follow_the_limit():
    env = enfold.create("jaxmarl::coin_game", max_steps=125)
    assert env.suite_env.num_outer_steps == 13
    with pytest.raises(ValueError, match="fixed at 130"):
        env.replace(max_steps=131)
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(lambda limit: env.replace(max_steps=limit))(131)
    assert jax.jit(lambda env: env.replace(id=None))(env).max_steps == 125
    with pytest.raises(ValueError, match="number of rounds"):
        env.replace(max_steps=None)


@pytest.mark.parametrize(
    "name",
    [
        "coin_game",
        "storm_2p",
        *(pytest.param(x, marks=pytest.mark.long) for x in ("storm", "storm_np")),
    ],
)
def test_the_last_round_ends_on_its_own_board(name):
    short, long = (
        play(enfold.create(f"jaxmarl::{name}", {"num_inner_steps": n, "num_outer_steps": 1}), 3)[3]
        for n in (3, 4)
    )
    assert_close(short.obs, long.obs)
    assert short.truncated.tolist() == [False, False, True]
    assert not any(x[-1] for x in short.reward.values())


def test_parameters_are_leaves_and_no_tracer_is_kept():
    env = JaxMarlAdapter(jaxmarl.make("MPE_simple_v3"))

    def speed(accel):
        varied = env.replace(env_params={"accel": accel[None]})
        _, info = varied.step(varied.init(KEY)[0], {"agent_0": 1})
        return jnp.abs(info.obs["agent_0"][:2]).max()

    with jax.checking_leaks():
        speeds = jax.jit(jax.vmap(speed))(jnp.array([5.0, 10.0]))
    assert_close(speeds, np.array([0.5, 1.0]))


def test_scripted_prey_are_never_active():
    _, info = enfold.create("jaxmarl::MPE_simple_facmac_3a_v1").init(KEY)
    assert [agent for agent, active in info.active.items() if not active] == ["agent_0"]


def test_a_user_built_mabrax_loses_its_auto_reset():
    suite = MABraxEnv(
        "fast",
        episode_length=2,
        auto_reset=True,
        agent_obs_mapping={"agent_0": jnp.array([0, 1])},
        agent_action_mapping={"agent_0": jnp.array([0])},
    )
    env = JaxMarlAdapter(suite)
    state, _ = env.init(KEY)
    for last in (False, True):
        state, info = env.step(state, {"agent_0": jnp.ones(1)})
        assert (info.terminated, info.truncated) == (False, last)
        assert info.obs["agent_0"].all()  # It starts at zero.


def test_what_is_missing_is_named():
    with pytest.raises(ImportError, match="jaxrobotarium"):
        enfold.create("jaxmarl::JaxRobotarium_navigation")
    with pytest.raises(ValueError, match="trained policy"):
        enfold.create("jaxmarl::LearnedPolicyEnemySMAX")


def test_importing_prints_nothing():
    command = [sys.executable, "-c", "import enfold.adapters.jaxmarl"]
    assert subprocess.run(command, capture_output=True, check=True).stdout == b""


@pytest.mark.parametrize("name", ["MPE_simple_v3", "switch_riddle", "coin_game", "overcooked"])
def test_render(name, capsys):
    env = enfold.create(f"jaxmarl::{name}")
    picture = env.render(env.init(KEY)[0])
    assert (picture.dtype, picture.shape[2]) == (np.uint8, 3)
    assert picture.std() > 1
    assert capsys.readouterr().out == ""


def test_discrete_robots_get_no_mask_of_the_wrong_size():
    env = enfold.create("jaxmarl::jaxnav", env_kwargs={"act_type": "Discrete"})
    assert jax.eval_shape(env.init, jax.random.key(0))[1].get("action_mask") is None
