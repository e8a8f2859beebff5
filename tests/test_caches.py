"""No compiled program outlives a change to what it was made from."""

import dataclasses
import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold import Continuous, Info
from enfold.bridges.gymnasium import to_env

KEY = jax.random.key(0)
settings = types.ModuleType("settings")
WEIGHT = 0.0


class Pays(enfold.Environment):
    """One step an episode, which pays the action plus the first entry of each table."""

    table: jax.Array = 0.0
    fixed: np.ndarray = enfold.static_field(default=0.0)

    shared = np.zeros(2)
    observation_space = action_space = Continuous(-9.0, 9.0)

    def init(self, key):
        return None, Info(jnp.float32(0), 0, False)

    def step(self, state, action):
        extra = sum(jnp.ravel(jnp.float32(x))[0] for x in (self.table, self.fixed, self.shared))
        return None, Info(action, action + extra, True)


@dataclasses.dataclass
class Agent:
    weight: float = 0.0

    def __call__(self, key, info):
        return jnp.float32(self.weight)

    def act(self, key, info):
        return self(key, info)


class ByClass:
    weight = 0.0

    def act(self, key, info):
        return jnp.float32(self.weight)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(eq=False)
class Model:
    weight: jax.Array
    traces: list = dataclasses.field(metadata={"static": True})

    def act(self, key, info):
        self.traces.append(1)
        return self.weight


def from_global(key, info):
    return jnp.float32(WEIGHT)


def from_module(key, info):
    return jnp.float32(settings.weight)


def policies():
    """Each with the function that sets what it plays."""
    agent, array = Agent(), np.zeros((), np.float32)
    set_agent = functools.partial(setattr, agent, "weight")
    return {
        "method": (agent.act, set_agent),
        "dataclass": (agent, set_agent),
        "closure": (lambda key, info: agent(key, info), set_agent),
        "partial": (functools.partial(Agent.act, agent), set_agent),
        "Partial": (jax.tree_util.Partial(agent.act), set_agent),
        "array": (lambda key, info: jnp.array(array), array.fill),
        "class": (ByClass().act, functools.partial(setattr, ByClass, "weight")),
        "global": (from_global, lambda x: globals().update(WEIGHT=x)),
        "module": (from_module, functools.partial(setattr, settings, "weight")),
    }


@pytest.mark.parametrize("name", policies())
def test_a_policy_that_changes_is_played_as_it_now_is(name):
    policy, change = policies()[name]
    for weight in (0.25, 0.75):
        change(weight)
        assert enfold.rollout(Pays(), policy, KEY, 1).steps.reward == weight


def test_a_method_of_a_pytree_takes_new_arrays_with_no_new_trace():
    model = Model(jnp.float32(0), [])
    for weight in (0.25, 0.75):
        model.weight = jnp.float32(weight)
        assert enfold.evaluate(Pays(), model.act, KEY, 1).returns == weight
    assert len(model.traces) == 1


def test_equal_closures_keep_their_own_effects():
    def logging(seen):
        return lambda key, info: jax.debug.callback(seen.append, 1) or jnp.float32(0)

    first, second = [], []
    for seen in (first, second):
        jax.block_until_ready(enfold.rollout(Pays(), logging(seen), KEY, 1))
    jax.effects_barrier()
    assert len(first) == len(second) == 1


def reward_through_bridge(env):
    bridge = to_env(env)
    bridge.reset(seed=0)
    return bridge.step(np.float32(0))[1]


def reward_through_auto_reset(env):
    env = enfold.AutoResetWrapper(env)
    return env.step(env.init(KEY)[0], 0.0)[1].reward


@pytest.mark.parametrize("reward", [reward_through_bridge, reward_through_auto_reset])
@pytest.mark.parametrize("place", ["table", "fixed", "shared"])
def test_an_environment_whose_table_is_refilled_plays_the_new_values(reward, place, monkeypatch):
    table = np.zeros(2)
    if place == "shared":
        monkeypatch.setattr(Pays, "shared", table)
    for value in (1, 2):
        table[:] = value
        assert reward(Pays() if place == "shared" else Pays(**{place: table})) == value


def test_equal_arrays_in_a_static_field_share_a_trace():
    step = jax.jit(lambda env: env.step(None, 0.0)[1].reward)
    assert [step(Pays(fixed=np.full(3, x))) for x in (1.0, 1.0, 2.0)] == [1, 1, 2]
    assert step._cache_size() == 2
