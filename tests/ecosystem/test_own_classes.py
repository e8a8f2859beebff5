"""Users' own classes in each suite's style, which need not follow the built-in ones."""

import dataclasses
from types import SimpleNamespace
from typing import NamedTuple

import flax
import gymnax
import jax
import jax.numpy as jnp
import jaxmarl
import jumanji
import navix
import numpy as np
import pytest
from brax import envs as brax_envs
from gymnax.environments import environment, spaces
from gymnax.environments.classic_control import CartPole
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper
from gymnax.wrappers.compat import LegacyStepAPIWrapper
from jaxmarl.environments import MultiAgentEnv
from jaxmarl.environments import spaces as marl_spaces
from jaxmarl.wrappers.baselines import MPELogWrapper
from jumanji import specs, types

import enfold
from enfold.adapters._shared.held import Held
from enfold.adapters.gymnax import GymnaxAdapter
from tests.adapters import contract
from tests.stored import cases, classes

KEY = jax.random.key(0)


class State(NamedTuple):
    time: int
    place: int


class Limit(NamedTuple):
    max_steps_in_episode: int = 4


class NoLimit(NamedTuple):
    horizon: int = 4


def walk(state, goal, limit):
    """One stride. The walk ends at the goal, which moves with time, or when time is up."""
    state = State(state.time + 1, state.place + 1)
    return state, (state.place == goal + state.time % 2) | (state.time >= limit)


class Plain:
    """An environment in the style of gymnax before 1.0, which subclasses nothing."""

    def __init__(self, goal, params):
        self.goal, self.params = goal, params

    @property
    def default_params(self):
        return self.params

    def reset_env(self, key, params):
        return jnp.zeros(()), State(0, 0)

    def step_env(self, key, state, action, params):
        state, done = walk(state, self.goal, params[0])
        return jnp.float32(state.place), state, 1.0, done, {}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 9, ())


class Old(Plain, environment.Environment):
    pass


class WithOwnReset(Plain):
    def reset(self, key, params):
        return self.reset_env(key, params)

    def step(self, key, state, action, params):
        obs, state, reward, done, info = self.step_env(key, state, action, params)
        fresh = self.reset_env(key, params)
        return *jax.lax.cond(done, lambda: fresh, lambda: (obs, state)), reward, done, info


class Team(MultiAgentEnv):
    def __init__(self, goal, limit):
        super().__init__(1)
        self.goal = goal
        setattr(self, limit, 4)
        self.observation_spaces = {"agent_0": marl_spaces.Box(0, 9, ())}
        self.action_spaces = {"agent_0": marl_spaces.Discrete(2)}

    def reset(self, key):
        return {"agent_0": jnp.zeros(())}, State(0, 0)

    def step_env(self, key, state, actions):
        state, done = walk(state, self.goal, getattr(self, "max_steps", 4))
        obs, dones = {"agent_0": jnp.float32(state.place)}, {"agent_0": done, "__all__": done}
        return obs, state, {"agent_0": 1.0}, dones, {}


@dataclasses.dataclass
class Puzzle(jumanji.Environment):
    goal: int

    observation_spec = property(lambda self: specs.BoundedArray((), float, 0, 9))
    action_spec = property(lambda self: specs.DiscreteArray(2))

    def reset(self, key):
        return State(0, 0), types.restart(jnp.zeros(()))

    def step(self, state, action):
        state, done = walk(state, self.goal, 4)
        return state, jax.lax.cond(
            done, types.termination, types.transition, 1.0, 1.0 * state.place
        )


@dataclasses.dataclass
class Body(brax_envs.Env):
    goal: int

    observation_size, action_size, backend = 1, 1, "none"

    def reset(self, key):
        return brax_envs.State(State(0, 0), *jnp.zeros(3))

    def step(self, state, action):
        inner, done = walk(state.pipeline_state, self.goal, 4)
        return brax_envs.State(inner, 1.0 * inner.place, jnp.ones(()), jnp.where(done, 1.0, 0.0))


OWN = {
    "gymnax": lambda goal: Old(goal, Limit()),
    "gymnax, another name for the limit": lambda goal: Old(goal, NoLimit()),
    "gymnax, no base": lambda goal: Plain(goal, Limit()),
    "gymnax, five values": lambda goal: WithOwnReset(goal, Limit()),
    "gymnax, wrapped": lambda goal: LegacyStepAPIWrapper(Old(goal, Limit())),
    "jaxmarl": lambda goal: Team(goal, "max_steps"),
    "jaxmarl, another name for the limit": lambda goal: Team(goal, "horizon"),
    "jumanji": Puzzle,
    "brax": Body,
}
UNDECLARED = [x for x in OWN if "another name" in x or x in ("jumanji", "brax")]


def ending(env, steps=4):
    """The length of the first episode, and its flag."""
    infos = contract.play(env, steps)[3]
    length = contract.episode_length(infos)
    [flag] = [x for x in ("terminated", "truncated") if infos.get(x)[length - 1]]
    return length, flag


@pytest.mark.parametrize("name", [x for x in OWN if x not in UNDECLARED])
@pytest.mark.parametrize(
    ("goal", "length", "flag"), [(9, 4, "truncated"), (2, 2, "terminated"), (4, 4, "terminated")]
)
def test_a_timeout_is_truncated_and_a_goal_terminated(name, goal, length, flag):
    env = enfold.adapt(OWN[name](goal))
    assert ending(env) == (length, flag)
    assert jax.tree.leaves(contract.at(contract.play(env, 4)[3], length - 1).obs) == [length]


@pytest.mark.parametrize("name", UNDECLARED)
def test_one_flag_and_no_declared_limit_needs_is_timeout(name):
    with pytest.raises(TypeError, match=r"is_timeout=lambda state.*is_timeout=False"):
        enfold.adapt(OWN[name](9))


@pytest.mark.parametrize("name", OWN)
def test_a_changed_attribute_is_seen_by_an_eager_step_and_by_a_tool(name):
    own = OWN[name](3)
    env = enfold.adapt(own, is_timeout=False)
    state, action = env.init(KEY)[0], env.action_space.sample(KEY)
    for goal, ends in ((3, False), (0, True), (3, False)):
        getattr(own, "_env", own).goal = goal
        assert env.step(state, action)[1].terminated == ends
        assert enfold.rollout(env, None, KEY, 1).steps.terminated.tolist() == [ends]


def test_a_changed_attribute_of_an_object_from_create_is_seen():
    env, twin = (enfold.create("gymnax::Catch-bsuite") for _ in range(2))
    assert env.init(KEY)[1].obs.shape == (10, 5)
    env.suite_env.rows = 6
    assert env != twin
    assert [x.init(KEY)[1].obs.shape for x in (env, twin)] == [(6, 5), (10, 5)]


def test_a_change_deep_in_an_object_from_create_is_seen():
    env, twin = (enfold.create("jumanji::Knapsack-v1") for _ in range(2))
    budgets = [float(env.init(KEY)[0].suite_state.remaining_budget)]
    env.suite_env.generator.total_budget = 3.0
    budgets += [float(x.init(KEY)[0].suite_state.remaining_budget) for x in (env, twin)]
    assert budgets == [12.5, 3.0, 12.5]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.config["scales"].update(speed=2),
        lambda x: x.config["scales"].update(other=1),
        lambda x: x.rows[0].append(1),
        lambda x: x.rows[1].fill(1),
    ],
)
def test_an_object_is_no_longer_its_recipe_after_any_change(change):
    def held():
        value = SimpleNamespace(config={"scales": {"speed": 1}}, rows=([], np.zeros(2)))
        value.itself = value
        return Held(value, "recipe")

    first, twin = held(), held()
    assert first == twin
    change(first.value)
    assert (first.is_fixed, twin.is_fixed, first == twin) == (False, True, False)


def test_a_function_of_ones_own_in_env_kwargs_is_traced_anew():
    scale = [1]
    options = {"reward_fn": navix.rewards.compose(lambda *_: jnp.float32(scale[0]))}
    env = enfold.create("navix::Navix-Empty-5x5-v0", options)
    state = env.init(KEY)[0]
    for scale[0] in (1, 2):
        assert env.step(state, 0)[1].reward == scale[0]


def test_a_static_limit_tells_timeouts_too():
    @flax.struct.dataclass
    class Static:
        max_steps_in_episode: int = flax.struct.field(False, default=4)

        def __getitem__(self, _):
            return self.max_steps_in_episode

    flags = [ending(enfold.adapt(Plain(goal, Static()))) for goal in (9, 4)]
    assert flags == [(4, "truncated"), (4, "terminated")]


@pytest.mark.parametrize("name", OWN)
def test_is_timeout_says_which_ends_are_truncated(name):
    def at_two(state):
        return getattr(state, "pipeline_state", state).place == 2

    assert ending(enfold.adapt(OWN[name](9), is_timeout=False)) == (4, "terminated")
    assert ending(enfold.adapt(OWN[name](9), is_timeout=at_two)) == (4, "terminated")
    assert ending(enfold.adapt(OWN[name](2), is_timeout=at_two)) == (2, "truncated")


def test_an_adapters_constructor_needs_is_timeout_too():
    class Strides(Plain):
        def step_env(self, key, state, action, params):
            return 0.0, State(state.time + 4, 0), 0.0, state.time + 4 >= 18, {}

    with pytest.raises(TypeError, match="is_timeout"):
        GymnaxAdapter(Strides(0, NoLimit())).init(KEY)
    env = enfold.adapt(Strides(0, NoLimit()), is_timeout=lambda state: state.time >= 18)
    assert ending(env, 5) == (5, "truncated")
    with pytest.raises(TypeError, match="function of the state, or False"):
        enfold.adapt(Strides(0, NoLimit()), is_timeout=True)
    with pytest.raises(TypeError, match="Leave out is_timeout"):
        enfold.adapt(enfold.envs.CartPole(), is_timeout=False)


@dataclasses.dataclass
class Clocked(Plain):
    """Pays a random number. Its `time` is no count of steps."""

    start: float
    tick: float
    default_params = Limit(10)

    def reset_env(self, key, params):
        return 0.0, State(self.start, 0)

    def step_env(self, key, state, action, params):
        state = State(state.time + self.tick, state.place + 1)
        return 0.0, state, jax.random.normal(key), state.place >= params[0], {}


@pytest.mark.parametrize(("start", "tick"), [(0.0, 0.02), (8, 1), (0, 0), (9, -1), (0, 4)])
def test_keys_and_lengths_come_from_the_adapters_own_count(start, tick):
    env = enfold.adapt(Clocked(start, tick))
    assert len(set(contract.play(env, 100)[3].reward.tolist())) == 100
    assert ending(env, 10) == (10, "truncated")


def test_a_jumanji_class_is_not_cut_short_by_its_step_count():
    class Late(classes.Puzzle):
        def reset(self, key):
            return classes.Counted(4, 0.0), types.restart(jnp.zeros(()))

        def step(self, state, action):
            return state._replace(step_count=state.step_count + 1), types.transition(0.0, 0.0)

    assert ending(enfold.adapt(Late()), 6) == (6, "truncated")


@pytest.mark.parametrize("clock", [lambda t: 0 * t, lambda t: t % 3, lambda t: t - 0.98])
def test_a_subclass_that_changes_the_suites_clock_gets_a_new_key_for_each_step(clock):
    class Endless(CartPole):
        def step_env(self, key, state, action, params):
            obs, state, _, *rest = super().step_env(key, state, action, params)
            return obs, state.replace(time=clock(state.time)), jax.random.normal(key), *rest

    assert len(set(contract.play(enfold.adapt(Endless()), 100)[3].reward.tolist())) == 100


@pytest.mark.parametrize("done", [False, True, 0, 1.0, np.False_])
def test_a_step_may_return_python_scalars(done):
    class Gymnax(Plain):
        def step_env(self, key, state, action, params):
            return 0, State(state.time + 1, 0), 1, done, {"level": 3}

    class Marl(Team):
        def step_env(self, key, state, actions):
            dones = {"agent_0": done, "__all__": done}
            return {"agent_0": 0}, State(state.time + 1, 0), {"agent_0": 1}, dones, {}

    class Brax(Body):
        def step(self, state, action):
            return brax_envs.State(State(state.pipeline_state.time + 1, 0), 0, 1, done)

    class Jumanji(Puzzle):
        def step(self, state, action):
            fields = {"step_type": 1 + int(done), "discount": 1 - done}
            return State(state.time + 1, 0), types.TimeStep(reward=1, observation=0, **fields)

    declared = Gymnax(0, Limit()), Marl(0, "max_steps")
    for own in (*declared, Gymnax(0, NoLimit()), Marl(0, "horizon"), Brax(0), Jumanji(0)):
        env = enfold.adapt(own, is_timeout=None if own in declared else False)
        info = contract.at(contract.play(env, 1)[3], 0)
        assert (info.terminated, info.truncated, *jax.tree.leaves(info.reward)) == (done, False, 1)
        assert all(x.dtype == bool and x for x in jax.tree.leaves(info.get("alive")))


def test_a_gymnax_state_needs_no_time():
    class Timeless(Old):
        def reset_env(self, key, params):
            return jnp.zeros(()), {"x": 0}

        def step_env(self, key, state, action, params):
            return jnp.zeros(()), state, 1.0, False, {}

    assert contract.play(enfold.adapt(Timeless(0, Limit())), 4)[3].truncated.tolist() == [
        0,
        0,
        0,
        1,
    ]


class Generous(CartPole):
    def step(self, key, state, action, params=None):
        obs, state, reward, *rest = super().step(key, state, action, params)
        return obs, state, 10 * reward, *rest


def test_an_override_of_step_and_gymnaxs_wrappers_count_and_their_reset_does_not():
    plain = contract.play(enfold.create("gymnax::CartPole-v1", max_steps=5), 6)[3]
    env = enfold.adapt(
        LogWrapper(FlattenObservationWrapper(Generous())), {"max_steps_in_episode": 5}
    )
    infos = contract.play(env, 6)[3]
    contract.assert_close(
        (infos.obs, infos.reward, infos.truncated), (plain.obs, 10 * plain.reward, plain.truncated)
    )
    assert infos.suite["returned_episode_returns"][4] == 50


def test_a_reset_that_cannot_be_taken_out_is_refused():
    class Tangled(WithOwnReset):
        def step(self, key, state, action, params):
            return *self.reset_env(key, params), 0.0, False, {}

    with pytest.raises(TypeError, match=r"resets by itself.*step_env"):
        enfold.adapt(Tangled(0, Limit())).init(KEY)

    room = navix.make("Navix-Empty-5x5-v0")

    class Own(type(room)):
        def step(self, timestep, action):
            return super().step(timestep, action)

    with pytest.raises(TypeError, match=r"overrides step.*into _step"):
        enfold.adapt(Own(**vars(room)))


def test_jaxmarls_wrappers_count_and_their_reset_does_not():
    plain = contract.play(enfold.create("jaxmarl::MPE_simple_v3"), 26)[3]
    infos = contract.play(enfold.adapt(MPELogWrapper(jaxmarl.make("MPE_simple_v3"))), 26)[3]
    contract.assert_close((infos.obs, infos.truncated), (plain.obs, plain.truncated))
    assert infos.suite["returned_episode"][-1].all()


def test_every_id_keeps_its_documented_members():
    limits = [
        enfold.create(f"gymnax::{name}").max_steps
        for name in gymnax.registered_envs
        if "MNIST" not in name
    ]
    assert set(map(type, limits)) == {int}
    env = enfold.create("jaxmarl::jaxnav")
    assert jax.eval_shape(env.init, KEY)[1].global_obs.shape[0] == len(env.agents)


def test_a_mask_that_fits_two_readings_is_declared():
    from jumanji.environments.logic.minesweeper.generator import UniformSamplingGenerator

    env = enfold.create("jumanji::Minesweeper-v0", {"generator": UniformSamplingGenerator(2, 8, 2)})
    mask = np.eye(2, 8, 3, dtype=bool)
    for space in (env.action_space, enfold.FlattenActionWrapper(env).action_space):
        rows, columns = jax.vmap(space.sample, (0, None))(jax.random.split(KEY, 50), mask).T
        assert mask[rows, columns].all()


def test_navixs_walls_are_inside_the_space():
    env = enfold.create(
        "navix::Navix-Empty-5x5-v0", {"observation_fn": navix.observations.categorical}
    )
    assert jax.jit(enfold.ClipObservationWrapper(env).init)(KEY)[1].obs.min() == -1


def test_backgammons_waiting_player_sees_their_own_side():
    env = enfold.create("pgx::backgammon")
    step, (state, info) = jax.jit(env.step), jax.jit(env.init)(KEY)
    for move in (12, 15):
        state, info = step(state, dict.fromkeys(env.agents, move))
    assert not info.active["player_0"]
    assert info.obs["player_0"][:5].tolist() == [0, 1, 0, 0, 1]


def test_adapt_picks_each_suites_adapter():
    for env_id in cases.SUITES.values():
        made = enfold.create(env_id)
        assert type(enfold.adapt(made.suite_env)) is type(made)
    assert enfold.adapt(gymnax.make("CartPole-v1")).max_steps == 500
    assert enfold.adapt(made) is made
    with pytest.raises(TypeError, match=r"does not know 3.*brax's Env.*gymnax's reset"):
        enfold.adapt(3)


def test_a_wrapper_of_ones_own_that_resets_is_refused():
    class Restarts(jumanji.wrappers.Wrapper):
        def step(self, state, action):
            result = self._env.step(state, action)
            return jax.lax.cond(result[1].last(), lambda: self._env.reset(KEY), lambda: result)

    with pytest.raises(TypeError, match="resets it inside step"):
        enfold.adapt(Restarts(Puzzle(2)), is_timeout=False).init(KEY)
