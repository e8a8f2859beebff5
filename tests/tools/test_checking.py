import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold import Continuous, Discrete, Info, PyTreeSpace, static_field
from enfold.envs import TicTacToe
from enfold.tools.checking import ContractError, check_env


class Sound(enfold.Environment):
    """Keeps the contract. `start` and `edit` let a test break what `init` and `step` return."""

    start: object = static_field(default=lambda state, info: (state, info))
    edit: object = static_field(default=lambda state, info: (state, info))
    length: int = 4

    action_space = Discrete(2)

    @property
    def observation_space(self):
        return PyTreeSpace({"time": Discrete(5), "x": Continuous(0.0, 1.0, jnp.float32)})

    def init(self, key):
        state = {"time": jnp.int32(0), "x": jnp.float32(0.5)}
        return self.start(state, self.report(state))

    def step(self, state, action):
        state = {**state, "time": state["time"] + 1, "x": state["x"] / 2}
        return self.edit(state, self.report(state))

    def report(self, state):
        obs = {"time": state["time"], "x": state["x"]}
        ends = state["time"] >= self.length
        return Info(obs=obs, reward=0, terminated=ends, action_mask=jnp.array([True, False]))


def state_with(**changes):
    return lambda state, info: ({**state, **{k: f(state) for k, f in changes.items()}}, info)


def info_with(**changes):
    return lambda state, info: (state, info.update(**{k: f(info) for k, f in changes.items()}))


def always(edit):
    return Sound(start=edit, edit=edit)


def obs_with(x):
    return info_with(obs=lambda info: {**info.obs, "x": x(info)})


def restart_at(step, **first):
    def edit(state, info):
        reset = {k: jnp.where(state["time"] >= step, v, state[k]) for k, v in first.items()}
        return {**state, **reset}, info

    return edit


def host_noise(state):
    result = jax.ShapeDtypeStruct((), jnp.float32)
    return jax.pure_callback(lambda: np.float32(next(TICKS) % 7 / 7), result)


TICKS = itertools.count()


class Tagged(enfold.FrozenPyTreeNode):
    tag: object = static_field()


class Mutating(Sound):
    def step(self, state, action):
        state["time"] += 1
        return state, self.report(state)


class Remembering(Sound):
    history: list = enfold.field(default_factory=list)

    def step(self, state, action):
        self.history.append(action)
        return super().step(state, action)


class InPlace(Sound):
    def init(self, key):
        state, info = super().init(key)
        return {**state, "visits": np.zeros(2, np.int32)}, info

    def step(self, state, action):
        state["visits"][0] += 1
        return super().step(state, action)


class Caching(Sound):
    @functools.cached_property
    def observation_space(self):
        return PyTreeSpace({"time": Discrete(5), "x": Continuous(jnp.zeros(()), 1.0)})


class Configured(Sound):
    config: object = static_field(default=None)
    name: object = None


class Rebuilding(Configured):
    def __post_init__(self):
        object.__setattr__(self, "config", lambda: 0)


class ShapeFromLeaf(Sound):
    def init(self, key):
        jnp.zeros(self.length)
        return super().init(key)


class BadReset(Sound):
    def reset(self, key, state):
        state, info = self.init(key)
        return {**state, "episodes": jnp.int32(1)}, info


class StaleReset(Sound):
    def reset(self, key, state):
        return state, self.report(state)


class NoClock(enfold.Environment):
    """Walks two steps along the diagonal, and is then back at the start."""

    observation_space = action_space = Discrete(2)

    def init(self, key):
        return jnp.zeros(2, jnp.int32), Info(obs=jnp.int32(0), reward=0, terminated=False)

    def step(self, state, action):
        return (state + 1) % 2, Info(obs=action, reward=0, terminated=state[0] == 1)


class Game(TicTacToe):
    edit: object = static_field(default=None)

    def init(self, key):
        return self.edit(*super().init(key))

    def step(self, state, action):
        return self.edit(*super().step(state, action))


def per_player(first, second):
    return {"player_0": jnp.asarray(first, bool), "player_1": jnp.asarray(second, bool)}


BROKEN = {
    # Drift
    r"info.success comes from step but not from init.*same fields": Sound(
        edit=info_with(success=lambda info: info.done)
    ),
    r"state\['x'\] is float32\[\] from init but float32\[1\] from step": Sound(
        edit=state_with(x=lambda state: state["x"][None])
    ),
    r"state\['time'\] is int32\[\] from init but int8\[\] from step": Sound(
        edit=state_with(time=lambda state: jnp.int8(1))
    ),
    r"state\['episodes'\] comes from reset but not from init": BadReset(),
    r"state\['time'\] from init is weakly typed.*jnp.asarray\(x, jnp.int32\)": Sound(
        start=state_with(time=lambda state: 0)
    ),
    r"info.bonus from step is weakly typed": Sound(
        edit=info_with(bonus=lambda info: jnp.where(info.done, 1.0, 0.0))
    ),
    r"step must return \(state, Info\)": Sound(edit=lambda state, info: (info, state)),
    r"info.note is a str.*only arrays": always(info_with(note=lambda info: "hello")),
    r"info.reward is float32\[1\], but must have shape \(\)": always(
        info_with(reward=lambda info: info.reward[None])
    ),
    r"info.terminated is bool\[2\].*one flag": always(
        info_with(terminated=lambda info: info.action_mask)
    ),
    # Spaces and masks
    r"info.obs\['x'\] is float16\[\] from init but float32\[\] from observation_space": always(
        obs_with(lambda info: jnp.float16(0))
    ),
    r"info.obs\['time'\] is outside the observation space on step 5.*Widen": Sound(length=9),
    r"info.obs\['x'\] is outside the observation space at the start: it holds NaN": Sound(
        start=obs_with(lambda info: jnp.float32(jnp.nan))
    ),
    r"info.next_obs\['time'\] is outside the observation space on step 5": enfold.VmapWrapper(
        enfold.AutoResetWrapper(Sound(length=5)), 2
    ),
    r"info.action_mask is int32.*astype\(bool\)": always(
        info_with(action_mask=lambda info: jnp.ones(2, jnp.int32))
    ),
    r"mask of shape \(3,\) does not fit": always(
        info_with(action_mask=lambda info: jnp.ones(3, bool))
    ),
    r"info.action_mask allows no action on step 4": Sound(
        edit=info_with(action_mask=lambda info: info.action_mask & ~info.done)
    ),
    # Flags and rewards
    r"both True on step 4": Sound(edit=info_with(truncated=lambda info: info.terminated)),
    r"info.terminated is True at a start": StaleReset(),
    r"info.reward is NaN on step 1": Sound(edit=info_with(reward=lambda info: jnp.nan)),
    # Determinism
    r"init is not deterministic: state\['x'\].*jax.random": Sound(
        start=state_with(x=lambda state: jnp.float32(next(TICKS) % 7 / 7))
    ),
    r"step is not deterministic: state\['x'\]": Sound(edit=state_with(x=host_noise)),
    # Hidden resets
    r"state\['time'\] is back at its first value on each step that is terminated": Sound(
        edit=restart_at(4, time=0)
    ),
    r"state\['time'\] is back at its first value one step after": enfold.VmapWrapper(
        Sound(edit=restart_at(5, time=0)), 2
    ),
    r"hides a reset: the whole state.*AutoResetWrapper": NoClock(),
    # Mutation
    r"step mutates its input: state\['time'\] changed.*replace": Mutating(),
    r"step mutates its input: state\['visits'\] changed": InPlace(),
    r"step mutates its input: env.history\[0\] changed": Remembering(),
    r"env.observation_space caches a tracer": Caching(),
    # Tracing and retracing
    r"env.name is a str.*static_field": Configured(name="left"),
    r"static field env.config is not equal.*retrace": Configured(config=object()),
    r"static field env.env.config is not equal": enfold.VmapWrapper(
        Configured(config=np.zeros(2)), 2
    ),
    r"static field env.config .* function once": Rebuilding(),
    r"static field state\['tag'\].tag differs between init and step.*retrace": Sound(
        start=state_with(tag=lambda state: Tagged(0)), edit=state_with(tag=lambda state: Tagged(1))
    ),
    r"tag differs between one init and the next": Sound(
        start=state_with(tag=lambda state: Tagged(lambda: 0))
    ),
    r"step fails: TracerBoolConversionError.*jnp.where": Sound(
        edit=info_with(reward=lambda info: 1 if info.done else 0)
    ),
    r"init, with the environment as an argument of jit, fails.*static_field": ShapeFromLeaf(),
    # Several agents
    r"info.alive is missing": Game(edit=lambda state, info: (state, info.without("alive"))),
    r"info.reward must be a dict with exactly the keys": Game(
        edit=info_with(reward=lambda info: 0)
    ),
    r"info.active does not name exactly one agent at the start": Game(
        edit=info_with(active=lambda info: info.alive)
    ),
    r"info.alive\['player_1'\] turns True again on step 1": Game(
        edit=info_with(alive=lambda info: info.active)
    ),
    r"info.action_mask\['player_1'\] allows no action at the start": Game(
        edit=info_with(action_mask=lambda info: per_player(np.ones(9), np.zeros(9)))
    ),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_breach_is_named(message):
    with pytest.raises(ContractError, match=message):
        check_env(BROKEN[message], num_steps=12)


class Strict(Sound):
    """Pays NaN for the action that its mask forbids. Its marker and mask return at each end."""

    def init(self, key):
        state, info = super().init(key)
        return {**state, "turn": jnp.int32(0), "free": jnp.ones(2, bool)}, info

    def step(self, state, action):
        state, info = super().step(state, action)
        state = {**state, "turn": 1 - state["turn"], "free": jnp.full(2, info.done)}
        return state, info.update(reward=jnp.where(action == 1, jnp.nan, 0))


def test_legal_play_passes_with_one_compilation_each_of_init_and_step(caplog):
    key = jax.random.PRNGKey(0)
    with jax.log_compiles():
        check_env(Strict(), key, num_steps=50)
    names = ("judged", "<unknown>")  # JAX 0.9 does not name a partial
    assert sum(caplog.text.count(f"Finished XLA compilation of jit({n})") for n in names) == 2


def test_the_search_for_resets_can_be_turned_off():
    assert check_env(NoClock(), num_steps=12, find_resets=False) is None


def test_a_batched_auto_resetting_stack_of_stacked_agents_passes():
    game = Game(edit=lambda s, info: (s, info.update(alive=per_player(True, s.time < 2))))
    env = enfold.VmapWrapper(enfold.AutoResetWrapper(enfold.StackAgentsWrapper(game)), 2)
    assert check_env(env, num_steps=30) is None


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="takes an enfold Environment, got Sound"):
        check_env(Sound)
    with pytest.raises(ValueError, match="num_steps"):
        check_env(Sound(), num_steps=0)
