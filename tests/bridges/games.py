"""Small environments for the bridges' tests, and random play in any vector environment."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import enfold
from enfold import Continuous, Discrete, Info, PyTreeSpace
from tests.toys import Counter


class Pair(NamedTuple):
    left: object
    right: object


class Fuse(enfold.Environment):
    """Starts at random, ends when told to or after 4 steps, and counts all it has ever done."""

    observation_space = PyTreeSpace({"place": Continuous(0.0, 10.0), "time": Discrete(5)})
    action_space = Discrete(2)

    def init(self, key):
        return self.reset(key, {"episodes": jnp.int32(-1), "steps": jnp.int32(0)})

    def reset(self, key, state):
        start = {"key": key, "place": jax.random.uniform(key), "time": jnp.int32(0)}
        return self._report({**state, **start, "episodes": state["episodes"] + 1}, 0.0, False)

    def step(self, state, action):
        state = {**state, **{name: state[name] + 1 for name in ("place", "time", "steps")}}
        return self._report(state, state["place"], action == 1)

    def _report(self, state, reward, ended):
        return state, Info(
            obs={"place": state["place"], "time": state["time"]},
            reward=reward,
            terminated=ended,
            truncated=(state["time"] >= 4) & ~jnp.asarray(ended),
            life=Pair(state["episodes"], state["steps"]),
        )


class Siege(enfold.Environment):
    """`early_0` dies on step 2 and comes back on step 4, `late_0` joins on step 1, and the limit
    is 5. Each observes the time and its last action, and is paid that action. Action 0 is illegal.
    """

    agents = ("steady_0", "early_0", "late_0")
    observation_space = PyTreeSpace(dict.fromkeys(agents, Continuous.from_shape(0, 9, (2,))))
    action_space = PyTreeSpace(dict.fromkeys(agents, Discrete(3)))

    def init(self, key):
        return self._report(jnp.int32(0), dict.fromkeys(self.agents, 0))

    def step(self, state, action):
        return self._report(state + 1, action)

    def _report(self, time, action):
        alive = {"steady_0": time >= 0, "early_0": (time < 2) | (time >= 4), "late_0": time >= 1}
        return time, Info(
            obs={a: jnp.array([time, action[a]], float) for a in self.agents},
            reward=action,
            terminated=False,
            truncated=time >= 5,
            action_mask=dict.fromkeys(self.agents, jnp.arange(3) > 0),
            alive=alive,
            active=alive,
        )


class Turns(enfold.Environment):
    """Lasts 2 steps. The first choice must be the time, which pays 1; the second is free."""

    observation_space = Continuous(0.0, 2.0, shape=(1,))
    action_space = Discrete([3, 2])

    def init(self, key):
        return self._report(jnp.int32(0), 0)

    def step(self, state, action):
        return self._report(state + 1, action[0] == state)

    def _report(self, time, reward):
        mask = jnp.stack([jnp.arange(3) == time, jnp.arange(3) < 2])
        return time, Info(time[None].astype(float), reward, time >= 2, action_mask=mask)


class Lookup(Counter):
    """Reads a table that is too large to be built into a kernel, and keeps a bfloat16."""

    def init(self, key):
        return self.step({"at": jax.random.randint(key, (), 0, 9), "sum": jnp.bfloat16(0)}, 0)

    def step(self, state, action):
        obs = jnp.asarray(np.arange(40_000, dtype=np.float32) % 3)[state["at"] * 1001]
        state = {"at": state["at"] + 1 + action, "sum": state["sum"] + 1}
        return state, enfold.Info(obs, 1.0, state["at"] > 12, total=state["sum"])


def play_at_random(envs, steps=12, agents=1):
    """All that seeded actions and every kind of reset give."""
    envs.action_space.seed(0)
    results, places = [envs.reset(seed=1)], np.arange(envs.num_envs) // agents
    for step in range(steps):
        results.append(result := envs.step(envs.action_space.sample()))
        if envs.metadata["autoreset_mode"].value == "Disabled":
            results.append(envs.reset(options={"reset_mask": result[2] | result[3]}))
        if step == 5:
            seeds = [i if i % 3 else None for i in range(envs.num_envs // agents)]
            results.append(envs.reset(seed=seeds, options={"reset_mask": places % 4 > 0}))
        if step == 8:
            results.append(envs.reset())
    return results


def assert_alike(ours, theirs):
    """The same structure, types and dtypes, and floats that agree to rounding."""
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(ours, list | tuple) or getattr(ours, "dtype", None) == np.dtype(object):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif isinstance(ours, np.ndarray | np.generic | float):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)
    else:
        assert ours == theirs


class Halving(Counter):
    """Halves 1.0 until it is 0. With subnormal numbers flushed, that takes 127 steps."""

    def init(self, key):
        return jnp.float32(1), Info(jnp.float32(1), 0.0, False)

    def step(self, state, action):
        return state / 2, Info(state / 2, 0.0, state / 2 == 0)


def episode_length(env):
    """Of an episode of zeros in a `gymnasium.Env`."""
    env.reset(seed=0)
    return next(length for length in range(1, 1000) if any(env.step(0)[2:4]))
