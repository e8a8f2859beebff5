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
from enfold.adapters import SuiteAdapter
from enfold.bridges.gymnasium import to_env
from tests.toys import compilations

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

    def act(self, key, info):
        return self.weight[0]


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


def test_a_method_of_a_pytree_takes_new_arrays_with_no_new_compilation():
    model, weight = Model(jnp.full(2, 0.25)), jnp.full(2, 0.75)
    assert enfold.rollout(Pays(), model.act, KEY, 1).steps.reward == 0.25
    model.weight = weight
    with compilations() as compiled:
        assert enfold.rollout(Pays(), model.act, KEY, 1).steps.reward == 0.75
    assert not compiled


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
    "name in a string": lambda: globals()["WEIGHT"],
    "environment variable": lambda: float(os.environ["WEIGHT"]),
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
        monkeypatch.setenv("WEIGHT", str(weight))
        assert reward(env) == weight


@pytest.mark.parametrize("name", READERS)
def test_an_environment_follows_what_its_code_reads(name, monkeypatch):
    check_follows(Reads(read=READERS[name]), reward_through_auto_reset, monkeypatch)


@pytest.mark.parametrize(
    "reward",
    [reward_of_a_step, reward_through_auto_reset, reward_through_bridge, reward_through_rollout],
)
def test_an_adapted_object_follows_its_globals_and_attributes(reward, monkeypatch):
    env = enfold.adapt(own := InGymnaxStyle(READERS["global"]), is_timeout=False)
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


def test_a_policy_follows_a_file(tmp_path):
    def policy(key, info):
        return jnp.float32(float((tmp_path / "weight").read_text()))

    for weight in (0.25, 0.75):
        (tmp_path / "weight").write_text(str(weight))
        assert enfold.evaluate(Pays(), policy, KEY, 1).returns == weight


def test_enfolds_own_classes_are_traced_once_whatever_the_policy(monkeypatch):
    steps, step = [], enfold.envs.CartPole.step
    monkeypatch.setattr(enfold.envs.CartPole, "step", lambda *x: steps.append(1) or step(*x))
    env = enfold.VmapWrapper(enfold.AutoResetWrapper(enfold.envs.CartPole(max_steps=77)), 3)

    def play():
        run = enfold.rollout(env, lambda key, info: jax.nn.relu(info.obs[:, 0]) > 0, KEY, 2)
        env.step(run.state, jnp.zeros(3, int))
        return len(steps)

    traced = play()
    with compilations() as compiled:
        assert play() == traced > 0
    assert not compiled
