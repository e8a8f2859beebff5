import pickle

import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import data_equivalence
from mpe2 import simple_spread_v4
from pettingzoo import ParallelEnv
from pettingzoo.test import api_test, parallel_api_test
from pettingzoo.utils import parallel_to_aec
from pettingzoo.utils.wrappers import scale_action as upstream

from enfold.bridges.pettingzoo import ScaleActionParallelV1, ScaleActionV1


class Lobby(ParallelEnv):
    """Keeps what it is given. It names no possible agents, and one more joins on each step."""

    render_mode = None

    def __init__(self, space):
        self.space, self.metadata = space, {"name": "lobby"}

    def action_space(self, agent):
        return self.space

    def reset(self, seed=None, options=None):
        self.agents, self.given = ["guest_0"], (seed, options)
        return {"guest_0": 0}, {"guest_0": {}}

    def step(self, actions):
        self.agents, self.given = [*self.agents, f"guest_{len(self.agents)}"], dict(actions)
        return tuple(dict.fromkeys(self.agents, value) for value in (0, 0.0, False, False, {}))


def inner_action(env, action):
    env.reset()
    env.step({"guest_0": action})
    return env.unwrapped.given["guest_0"]


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_both_pass_the_api_tests_on_mpe():
    options = {"continuous_actions": True, "max_cycles": 4}
    aec = ScaleActionV1(simple_spread_v4.env(**options), -0.3)
    parallel = ScaleActionParallelV1(simple_spread_v4.parallel_env(**options), -0.3)
    api_test(aec, 10)
    parallel_api_test(parallel, 10)
    assert str(aec) == "ScaleActionV1<simple_spread_v4>"
    assert str(parallel) == "ScaleActionParallelV1<simple_spread_v4>"
    for env in (aec, parallel):
        assert env.action_spaces["agent_0"] is env.action_space("agent_0")
        assert env.action_space("agent_0") == Box(-0.3, 0, (5,))


def test_an_episode_on_mpe_equals_the_unscaled_one():
    scaled = ScaleActionV1(simple_spread_v4.env(continuous_actions=True, max_cycles=3), 4)
    plain = simple_spread_v4.env(continuous_actions=True, max_cycles=3)
    scaled.reset(seed=2)
    plain.reset(seed=2)
    for agent in plain.agent_iter():
        assert data_equivalence(scaled.last(), plain.last(), exact=True)
        action = None if plain.truncations[agent] else plain.action_space(agent).sample()
        plain.step(action)
        scaled.step(None if action is None else 4 * action)
    assert scaled.agents == []


@pytest.mark.parametrize(
    ("inner", "scale", "outer", "action", "expected"),
    [
        (Box(-1, 1, (1,)), 2, Box(-2, 2, (1,)), 2, 1),
        (Box(-1, 1, (1,)), 2, Box(-2, 2, (1,)), 6, 3),
        (Box(0, 3, (1,)), -2, Box(-6, 0, (1,)), -6, 3),
        (Box(0, 10, (1,), np.int64), 0.5, Box(0, 5, (1,), np.int64), 5, 10),
        (Box(1, 9, (1,), np.int32), 0.5, Box(1, 4, (1,), np.int32), 1, 2),
        (Box(0, np.inf, (1,)), -1, Box(-np.inf, 0, (1,)), -5, 5),
    ],
)
def test_spaces_and_actions(inner, scale, outer, action, expected):
    env = ScaleActionParallelV1(Lobby(inner), scale)
    assert env.action_space("guest_0") == outer
    assert data_equivalence(inner_action(env, [action]), np.array([expected], inner.dtype))


def test_it_agrees_with_pettingzoos_and_never_crosses_a_bound():
    rng = np.random.default_rng(0)
    for _ in range(100):
        low = rng.uniform(-5, 5, 3).astype(np.float32)
        inner = Box(low, low + rng.uniform(0.1, 5, 3).astype(np.float32))
        scale = float(rng.choice([0.3, -0.3, rng.uniform(0.01, 9)]))
        ours = ScaleActionParallelV1(Lobby(inner), scale)
        theirs = upstream.ScaleActionParallelV1(Lobby(inner), scale)
        space = ours.action_space("guest_0")
        assert space == theirs.action_space("guest_0")
        for action in (space.low, space.high, (space.low + space.high) / 2):
            result = inner_action(ours, action)
            assert result in inner
            np.testing.assert_allclose(result, inner_action(theirs, action), rtol=1e-6)
        assert inner_action(ours, np.nextafter(space.high, np.float32(np.inf))) not in inner


def test_later_agents_none_seed_and_options_pass():
    lobby = Lobby(Box(-1, 1, (1,)))
    parallel, aec = ScaleActionParallelV1(lobby, 2), ScaleActionV1(parallel_to_aec(lobby), 2)
    for env in (parallel, aec):
        env.reset(seed=5, options={"a": 1})
        assert lobby.given == (5, {"a": 1})
    for action in (2, 1, -1):
        aec.step(np.float32([action]))
    assert lobby.given == {"guest_0": 0.5, "guest_1": -0.5}
    parallel.step({"guest_0": None, "guest_7": [1]})
    assert lobby.given == {"guest_0": None, "guest_7": 0.5}
    assert parallel.action_space("guest_7") is parallel.action_space("guest_7")
    assert inner_action(pickle.loads(pickle.dumps(parallel)), [1]) == 0.5


def test_errors_name_the_cause():
    lobby = Lobby(Box(-1, 1, (2,)))
    for scale in (0, np.nan, np.inf):
        with pytest.raises(ValueError, match="finite and non-zero"):
            ScaleActionParallelV1(lobby, scale)
    with pytest.raises(ValueError, match="finite and non-zero"):
        ScaleActionV1(parallel_to_aec(lobby), 0)
    with pytest.raises(TypeError, match="Use ScaleActionParallelV1"):
        ScaleActionV1(lobby, 2)
    with pytest.raises(TypeError, match="Use ScaleActionV1"):
        ScaleActionParallelV1(parallel_to_aec(lobby), 2)
    with pytest.raises(TypeError, match="needs Box action spaces, but 'agent_0' has Discrete"):
        ScaleActionV1(simple_spread_v4.env(), 2)
    with pytest.raises(ValueError, match=r"shape \(\), but its space has shape \(2,\)"):
        inner_action(ScaleActionParallelV1(lobby, 2), 1.0)
