import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test
from pettingzoo.test.state_test import state_test as check_state

import enfold
from enfold.bridges.pettingzoo import to_aec, to_parallel
from tests.bridges.games import Siege
from tests.toys import Counter

pytestmark = pytest.mark.filterwarnings("ignore:.*(all zeros|infinity)")

RENDEZVOUS = enfold.create("enfold::Rendezvous-v0", max_steps=5)
TIC_TAC_TOE = enfold.create("enfold::TicTacToe-v0")


def with_seeded_spaces(env):
    """PettingZoo's seed tests leave the spaces of agents that join later unseeded."""
    for agent in env.possible_agents:
        env.action_space(agent).seed(0)
    return env


@pytest.mark.parametrize("env", [RENDEZVOUS, TIC_TAC_TOE, Siege()], ids=lambda e: type(e).__name__)
def test_pettingzoos_own_checks(env):
    api_test(to_aec(env), 30)
    parallel_api_test(to_parallel(env), 30)
    seed_test(lambda: with_seeded_spaces(to_aec(env)), 30)
    parallel_seed_test(lambda: with_seeded_spaces(to_parallel(env)), 30)


def test_results_are_those_of_the_environment():
    env = to_parallel(RENDEZVOUS, render_mode="rgb_array")
    env.reset(seed=4)
    actions = {agent: np.float32([i, -1]) / 2 for i, agent in enumerate(env.agents)}
    obs, rewards, *_ = env.step(actions)
    state, info = jax.jit(lambda key: RENDEZVOUS.step(RENDEZVOUS.init(key)[0], actions))(
        jax.random.key(4)
    )
    ours, expected = (obs, rewards, env.state()), (info.obs, info.reward, info.global_obs)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), ours, expected)
    np.testing.assert_array_equal(env.render(), RENDEZVOUS.render(state))
    assert str(env) == "enfold::Rendezvous-v0"
    check_state(to_aec(RENDEZVOUS), env)


def test_agents_join_and_leave_for_good():
    env = to_parallel(enfold.EpisodeStatisticsWrapper(Siege()))
    obs, _ = env.reset(seed=0)
    assert env.agents == list(obs) == ["steady_0", "early_0"]
    steps = [env.step(dict.fromkeys(env.agents, 2)) for _ in range(5)]
    assert [list(step[0]) for step in steps] == [env.possible_agents] * 2 + [
        ["steady_0", "late_0"]
    ] * 3
    assert steps[1][2] == {"steady_0": False, "early_0": True, "late_0": False}
    assert steps[4][2:4] == (
        {"steady_0": False, "late_0": False},
        {"steady_0": True, "late_0": True},
    )
    assert steps[4][4]["late_0"] == {"active": True, "stats": {"reward": 8, "length": 5}}
    with pytest.raises(ResetNeeded):
        env.step({})


def test_a_dead_agent_steps_first_and_collects_its_last_reward():
    env = to_aec(Siege())
    env.reset(seed=0)
    turns = []
    for agent in env.agent_iter(8):
        _, reward, terminated, _, _ = env.last()
        turns.append((agent.removesuffix("_0"), reward, terminated))
        env.step(None if terminated else 1 + (agent == "early_0"))
    assert turns == [
        *[("steady", 0, False), ("early", 0, False)],
        *[("steady", 1, False), ("early", 2, False), ("late", 0, False)],
        *[("early", 2, True), ("steady", 1, False), ("late", 1, False)],
    ]


def test_a_turn_based_game_keeps_its_turns_masks_and_rewards():
    env = to_aec(TIC_TAC_TOE)
    env.reset(seed=0)
    assert env.observation_space("player_0")["action_mask"] == spaces.Box(0, 1, (9,), np.int8)
    assert not env.metadata["is_parallelizable"]
    for turn, cell in enumerate([0, 3, 1, 4, 2]):
        assert env.agent_selection == f"player_{turn % 2}"
        assert env.last()[0]["action_mask"].sum() == 9 - turn
        env.step(cell)
    results = {}
    for agent in env.agent_iter():
        results[agent] = env.last()[1:3]
        env.step(None)
    assert results == {"player_0": (1, True), "player_1": (-1, True)}
    with pytest.raises(NotImplementedError, match="global_obs"):
        env.state()


def test_only_the_mover_needs_an_action_in_parallel():
    env = to_parallel(TIC_TAC_TOE)
    env.reset(seed=0)
    obs, *_, infos = env.step({"player_0": 4})
    assert obs["player_1"]["action_mask"][4] == 0
    assert [infos[agent]["active"] for agent in env.agents] == [False, True]
    with pytest.raises(ValueError, match=r"no action for \['player_1'\]"):
        env.step({"player_0": 0})
    with pytest.raises(ValueError, match="no agent 'player_2'"):
        env.step({"player_1": 0, "player_2": 0})


def test_a_bad_action_is_refused_in_its_own_turn():
    env = to_aec(Siege())
    with pytest.raises(ResetNeeded):
        env.step(1)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="not in Discrete"):
        env.step(3)
    assert env.agent_selection == "steady_0"
    env.step(1)
    env.step(2)
    assert env.rewards == {"steady_0": 1, "early_0": 2, "late_0": 0}


@pytest.mark.parametrize("bridge", [to_aec, to_parallel])
def test_what_cannot_be_bridged_is_refused_with_the_remedy(bridge):
    with pytest.raises(ValueError, match="to_env"):
        bridge(Counter())
    with pytest.raises(ValueError, match="Leave out StackAgentsWrapper"):
        bridge(enfold.StackAgentsWrapper(RENDEZVOUS))
    with pytest.raises(ValueError, match="Leave out the batch wrapper"):
        bridge(enfold.VmapWrapper(RENDEZVOUS, 2))
