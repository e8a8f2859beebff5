"""No compiled program outlives a change to what it was made from."""

import dataclasses
import functools
import os
import sys
import types

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold import Continuous, Info
from enfold._base import digests
from enfold._base.contents import ByContents
from enfold.adapters import SuiteAdapter
from enfold.bridges.gymnasium import to_env, to_vector_env

KEY = jax.random.key(0)
settings = types.ModuleType("settings")
WEIGHT = 0.0
key = jax.random.key(1)  # named like an attribute that `Draws` reads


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


class Helper:
    def __init__(self):
        self.weight = WEIGHT


class Table:
    def __getitem__(self, index):
        return WEIGHT


class Settings(dict):
    __getattr__ = dict.__getitem__  # which raises KeyError


def imported():
    import settings

    return settings.weight


SETTINGS = Settings(weight=0.0)
READERS = {
    "global": lambda: WEIGHT,
    "__init__": lambda: Helper().weight,
    "__getitem__": lambda: Table()[0],
    "import": imported,
    "held module": functools.partial(lambda module: module.weight, settings),
    "proxy": functools.partial(lambda x: x["weight"], types.MappingProxyType(SETTINGS)),
    "attribute dict": lambda: SETTINGS.weight,
}


class Reads(Pays):
    read: object = enfold.static_field(default=None)

    def step(self, state, action):
        return None, Info(action, self.read(), True)


@dataclasses.dataclass
class InGymnaxStyle:
    read: object

    def reset_env(self, key, params):
        return 0.0, 0

    def step_env(self, key, state, action, params):
        return 0.0, state, self.read(), True, {}

    def action_space(self, params):
        return gymnasium.spaces.Box(-9, 9, ())

    observation_space = action_space


def reward_of_a_step(env):
    return env.step(env.init(KEY)[0], jnp.float32(0))[1].reward


def reward_through_rollout(env):
    return enfold.rollout(env, None, KEY, 1).steps.reward


def check_follows(env, reward, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", settings)
    for weight in (0.25, 0.75):
        globals()["WEIGHT"] = settings.weight = SETTINGS["weight"] = weight
        assert reward(env) == weight


@pytest.mark.parametrize("name", READERS)
def test_an_environment_follows_what_its_code_reads(name, monkeypatch):
    check_follows(Reads(read=READERS[name]), reward_through_auto_reset, monkeypatch)


@pytest.mark.parametrize(
    "reward",
    [reward_of_a_step, reward_through_auto_reset, reward_through_bridge, reward_through_rollout],
)
def test_an_adapted_object_follows_its_globals_and_attributes(reward, monkeypatch):
    env = enfold.adapt(own := InGymnaxStyle(READERS["global"]))
    check_follows(env, reward, monkeypatch)
    own.read = lambda: 3.0
    assert reward(env) == 3


def test_an_adapter_of_ones_own_follows_its_globals(monkeypatch):
    class Own(SuiteAdapter):
        action_space = Pays.action_space

        def suite_reset(self, key):
            return 0, Info(0.0, 0, False)

        def suite_step(self, key, state, action):
            return 0, Info(0.0, WEIGHT, False)

    check_follows(Own(None), reward_of_a_step, monkeypatch)


def test_what_a_trace_changes_in_an_adapted_object_causes_no_new_trace():
    traces = []
    env = enfold.adapt(InGymnaxStyle(lambda: traces.append(1) or 0.0))
    reward_of_a_step(env)
    before = len(traces)
    reward_of_a_step(env)
    assert len(traces) == before > 0


def test_clearing_jaxs_caches_shows_a_change_that_is_not_seen(monkeypatch):
    env = enfold.adapt(InGymnaxStyle(lambda: float(os.environ["WEIGHT"])))
    for weight in (1, 2):
        monkeypatch.setenv("WEIGHT", str(weight))
        jax.clear_caches()
        assert reward_through_rollout(env) == reward_through_bridge(env) == weight


class Keyed(enfold.FrozenPyTreeNode):
    key: jax.Array


class Hostile:
    def __getattribute__(self, name):
        raise RuntimeError("Do not look.")


class Draws(Pays):
    def init(self, start):
        assert all(x is not None for x in AWKWARD)
        return Keyed(start), Info(jnp.float32(0), 0, False)

    def step(self, state, action):
        return state, Info(action, jax.random.uniform(state.key) + jax.random.uniform(KEY), True)


AWKWARD = [Hostile(), 10**5000, (x for x in ()), Settings(), {Hostile(), 1}]


def test_looking_into_code_never_makes_it_fail():
    bridge = to_vector_env(Draws(), 2)
    bridge.reset(seed=0)
    assert bridge.step(np.zeros(2, np.float32))[1].all()


def test_a_global_that_is_only_named_like_an_attribute_is_not_read(monkeypatch):
    before = ByContents(Draws())
    monkeypatch.setitem(globals(), "key", jax.random.key(2))
    assert ByContents(Draws()) == before


@pytest.mark.parametrize(
    "make", [jnp.ones, lambda n: jax.random.split(KEY, n), lambda n: np.frombuffer(bytes(8 * n))]
)
def test_an_array_that_cannot_change_is_read_once_and_not_kept(make, monkeypatch):
    shapes, read, array = [], digests._read, make(7)
    monkeypatch.setattr(digests, "_read", lambda x: shapes.append(x.shape) or read(x))
    assert ByContents(array) == ByContents(array)
    assert shapes == [(7,)]
    place = id(array)
    del array
    assert place not in digests._known


def test_a_read_only_view_of_an_array_that_changes_is_read_again():
    table = np.zeros(1)
    before = ByContents(view := np.broadcast_to(table, 3))
    table[0] = 1
    assert ByContents(view) != before
