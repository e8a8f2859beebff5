import collections
import dataclasses
import pickle

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.envs.functional_jax_env import FunctionalJaxVectorEnv
from gymnasium.experimental.functional import FuncEnv
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from enfold.bridges.gymnasium import JaxToNumpy, RescaleAction, to_vector_env
from tests.bridges.games import Fuse, Pair
from tests.toys import Counter


class Mirror(gymnasium.Env):
    """Observes its action, and reports the arguments of `reset`."""

    def __init__(self, space):
        self.action_space = self.observation_space = space

    def reset(self, *, seed=None, options=None):
        return self.action_space.low, {"seed": seed, "options": options}

    def step(self, action):
        return action, 0.0, False, False, {}


class Parrot(VectorEnv):
    """Keeps what it is given, and answers with `reply`."""

    num_envs = 2

    def __init__(self, reply=None):
        self.reply = reply

    def reset(self, *, seed=None, options=None):
        self.given = seed, options
        return jnp.zeros(2), self.reply

    def step(self, actions):
        self.given = actions
        return actions, jnp.ones(2), jnp.zeros(2, bool), jnp.ones(2, bool), self.reply


class Drift(FuncEnv):
    """Gymnasium's own kind of JAX environment: a sum of the actions, from a random start."""

    observation_space, action_space = Box(0, 9, ()), gymnasium.spaces.Discrete(2)

    def initial(self, rng):
        return jax.random.uniform(rng)

    def transition(self, state, action, rng):
        return state + action

    def observation(self, state, rng):
        return state

    def reward(self, state, action, next_state, rng):
        return -next_state

    def terminal(self, state, rng):
        return state > 9

    def transition_info(self, state, action, next_state):
        return {"moved": {"by": next_state - state}}


@dataclasses.dataclass(frozen=True)
class Record:
    value: object


def test_jax_to_numpy_keeps_structure_and_values():
    def nest(array):
        return {
            "z": Pair(array, None),
            "text": "abc",
            3: [1, 2.5, (array, b"x")],
            "ordered": collections.OrderedDict(b=array, a=np.array(["p", "q"])),
        }

    envs = JaxToNumpy(Parrot(nest(jnp.arange(2.0))))
    _, rewards, terminations, _, infos = envs.step(np.zeros(2))
    expected = nest(np.arange(2, dtype=np.float32))
    assert infos["ordered"].pop("a").tolist() == expected["ordered"].pop("a").tolist()
    assert data_equivalence(infos, expected, exact=True)
    assert list(infos) == list(expected)
    assert (type(rewards), terminations.dtype) == (np.ndarray, np.bool_)
    infos = JaxToNumpy(Parrot({"r": Record(jnp.ones(1)), "key": jax.random.key(5)})).reset()[1]
    assert type(infos["r"].value) is np.ndarray
    assert infos["key"].tolist() == [0, 5]


def test_jax_to_numpy_converts_what_goes_in():
    inner = Parrot()
    envs = JaxToNumpy(inner)
    actions = {"move": Pair(np.zeros(2, np.float32), np.array([1, 2]))}
    envs.step(actions)
    actions["move"].left[:] = 7
    assert all(isinstance(leaf, jax.Array) for leaf in inner.given["move"])
    assert inner.given["move"].left.tolist() == [0, 0]
    options = {"level": np.ones(2), "name": "easy", "reset_mask": np.array([True, False])}
    envs.reset(seed=[1, 2], options=options)
    seed, given = inner.given
    assert (seed, given["name"]) == ([1, 2], "easy")
    assert isinstance(given["level"], jax.Array)
    assert type(given["reset_mask"]) is type(options["level"]) is np.ndarray
    with pytest.raises(ValueError, match="do not fit"):
        envs.step(np.array([2**40, 0]))
    with pytest.raises(TypeError, match="to_vector_env"):
        JaxToNumpy(Counter())


def test_jax_to_numpy_gives_writable_copies():
    reused = np.zeros(2)
    envs = JaxToNumpy(Parrot({"reused": reused}))
    _, rewards, *_, infos = envs.step(np.zeros(2))
    reused += 1
    rewards += 1
    assert (infos["reused"].tolist(), rewards.tolist()) == ([0, 0], [2, 2])


def test_jax_to_numpy_enters_final_obs():
    envs = JaxToNumpy(to_vector_env(Fuse(), 5, "SameStep", "jax"))
    envs.reset(seed=0)
    final_obs = envs.step(np.array([0, 1, 0, 0, 0]))[4]["final_obs"]
    assert final_obs.dtype == object
    assert final_obs[0] is None
    assert data_equivalence(final_obs[1]["time"], np.array(1, np.int32))
    assert envs.metadata["jax"] is False


def test_jax_to_numpy_agrees_with_gymnasiums_on_its_own_jax_environment():
    ours = JaxToNumpy(FunctionalJaxVectorEnv(Drift(), 3))
    theirs = gymnasium.wrappers.vector.JaxToNumpy(FunctionalJaxVectorEnv(Drift(), 3))
    assert data_equivalence(ours.reset(seed=1), theirs.reset(seed=1), exact=True)
    for actions in np.random.default_rng(0).integers(2, size=(5, 3), dtype=np.int32):
        assert data_equivalence(ours.step(actions), theirs.step(actions), exact=True)


def test_rescale_maps_the_ends_exactly():
    high = np.array([0, 0.5, 1, 0.75], np.float32)
    env = RescaleAction(Mirror(Box(-1, 1, (4,))), -0.5, high)
    assert env.action_space == Box(-0.5, high)
    assert env.step(high)[0].tolist() == [1] * 4
    assert env.step([-0.5] * 4)[0].tolist() == [-1] * 4
    assert env.reset(seed=3, options={"a": 1})[1] == {"seed": 3, "options": {"a": 1}}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rescale_agrees_with_gymnasiums(dtype):
    rng = np.random.default_rng(0)
    for _ in range(50):
        low, least = rng.uniform(-5, 5, (2, 2, 3)).astype(dtype)
        high, most = np.stack([low, least]) + rng.uniform(0.5, 5, (2, 2, 3)).astype(dtype)
        inner = Mirror(Box(low, high, dtype=dtype))
        ours = RescaleAction(inner, least, most)
        theirs = gymnasium.wrappers.RescaleAction(inner, least, most)
        assert ours.action_space == theirs.action_space
        for action in (least, most, np.clip(rng.uniform(least, most).astype(dtype), least, most)):
            assert ours.action(action) in inner.action_space
            np.testing.assert_allclose(ours.action(action), theirs.action(action), atol=1e-4)


@pytest.mark.parametrize("action", [[0.71, 0], [0, -0.01], [np.nan, 0], [0], 0, None, ["a", "b"]])
def test_rescale_refuses_an_action_outside(action):
    env = RescaleAction(Mirror(Box(-1, 1, (2,))), 0, 0.7)
    assert env.step(np.array([0.7, 0]))[0].tolist() == [1, -1]
    with pytest.raises(ValueError, match="is not in Box"):
        env.step(action)


def test_rescale_serves_flat_scalar_and_integer_boxes():
    flat = RescaleAction(Mirror(Box(np.float32([2, 0]), np.float32([2, 4]))), -1, 1)
    assert flat.action([0.3, 0]).tolist() == [2, 2]
    assert RescaleAction(Mirror(Box(0, 4, ())), -1, 1).action(0.5) == 3
    whole = RescaleAction(Mirror(Box(0, 10, (1,), np.int64)), -2, 2)
    assert whole.action_space == Box(-2, 2, (1,), np.int64)
    assert data_equivalence(whole.action([0]), np.array([5]))
    for ends in ((-1, 1), (0.5, 4), (0, 300)):
        with pytest.raises(ValueError, match="uint8"):
            RescaleAction(Mirror(Box(0, 10, (1,), np.uint8)), *ends)


@pytest.mark.parametrize("ends", [(1, 1), (1, 0), (0, np.inf), (np.nan, 1), (0, [1, 2, 3])])
def test_rescale_refuses_bad_bounds(ends):
    with pytest.raises(ValueError, match="max_action"):
        RescaleAction(Mirror(Box(-1, 1, (2,))), *ends)


def test_rescale_refuses_other_spaces():
    with pytest.raises(ValueError, match="infinite"):
        RescaleAction(Mirror(Box(-np.inf, 1, (2,))), 0, 1)
    with pytest.raises(TypeError, match="needs a Box"):
        RescaleAction(gymnasium.make("CartPole-v1"), 0, 1)
    with pytest.raises(TypeError, match="RescaleActionWrapper"):
        RescaleAction(Counter(), 0, 1)


def test_rescale_is_rebuilt_from_a_spec_and_a_pickle():
    env = RescaleAction(gymnasium.make("Pendulum-v1"), 0, 1)
    for other in (gymnasium.make(env.spec), pickle.loads(pickle.dumps(env))):
        assert other.action([1]).tolist() == [2]
