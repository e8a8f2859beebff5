"""With the native backend, each NumPy bridge calls kernels directly, and gives what XLA gives."""

import copy
import pickle
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import enfold
from enfold import Continuous, Discrete, PyTreeSpace
from enfold._compiler.native.cpu import machine
from enfold._runtime import calls
from enfold.bridges._stateful import kernels
from enfold.bridges._stateful.xla import XlaBatch
from enfold.bridges.gymnasium import to_env, to_vector_env
from enfold.bridges.pettingzoo import to_aec, to_parallel
from enfold.envs import CartPole
from tests.bridges.games import (
    Fuse,
    Halving,
    Lookup,
    Pair,
    Siege,
    Turns,
    assert_alike,
    episode_length,
    play_at_random,
)
from tests.toys import Counter, Echo


def native(env):
    return enfold.with_backend(env, "native")


@pytest.fixture
def no_xla(monkeypatch):
    """From its call on, a bridge that runs one of XLA's programs fails."""
    return lambda: monkeypatch.delattr(XlaBatch, "_compile")


def one(env):
    env = to_env(env)
    return [env.reset(seed=1), env.step(0), env.step(1), env.reset()]


def vector(mode):
    return lambda env: play_at_random(to_vector_env(env, 19, mode))


def team(env):
    game = to_parallel(env)
    return [game.reset(seed=0), game.step(dict.fromkeys(game.agents, 1))]


def turns(env):
    game = to_aec(env)
    game.reset(seed=0)
    return [game.metadata["is_parallelizable"], *[game.step(1) or game.last() for _ in range(3)]]


class Swap(Counter):
    """Passes values on with no arithmetic: between places of its state, and into its results."""

    def init(self, key):
        a, b = jax.random.uniform(key, (2,))
        return (a, b, 0), enfold.Info(a, 0.0, False, again=a, nothing=jnp.zeros(0))

    def step(self, state, action):
        a, b, last = state
        return (b, a, action), enfold.Info(a, b, last > action, again=a, nothing=jnp.zeros(0))


EVERY_KIND = {
    "choice": Discrete(3, start=-1),
    "image": Discrete.from_shape(256, (3, 3), dtype=np.uint8),
    "switches": Discrete.from_shape(2, (3,), dtype=bool),
    "pair": Pair(Continuous(-1.0, 1.0), Continuous.from_shape(0, 1, (2,), jnp.bfloat16)),
    "list": [None, Discrete(np.array([2, 5]), start=1)],
}
CASES = {
    "to_env": (one, Fuse()),
    "next step": (vector("NextStep"), Fuse()),
    "same step": (vector("SameStep"), enfold.EpisodeStatisticsWrapper(Fuse())),
    "disabled": (vector("Disabled"), Turns()),
    "own parameters": (vector("NextStep"), enfold.VmapEnvsWrapper(Counter(jnp.arange(1, 20)), 19)),
    "every kind": (vector("SameStep"), enfold.TruncationWrapper(Echo(PyTreeSpace(EVERY_KIND)), 3)),
    "large constant": (vector("NextStep"), Lookup()),
    "passing on": (vector("SameStep"), Swap()),
    "to_parallel": (team, Siege()),
    "to_aec": (turns, Siege()),
}


@pytest.mark.parametrize("name", CASES)
def test_no_call_goes_through_xla(name, no_xla):
    play, env = CASES[name]
    expected = play(enfold.with_backend(env, "xla"))
    no_xla()
    assert_alike(play(native(env)), expected)


def test_results_are_new_arrays():
    envs = to_vector_env(native(Fuse()), 19, "SameStep")
    envs.reset(seed=0)
    result = envs.step(np.ones(19, int))
    kept = copy.deepcopy(result)
    envs.step(np.ones(19, int))
    assert data_equivalence(result, kept, exact=True)
    arrays = [x for x in jax.tree.leaves(result) if x.dtype != object]
    assert all(x.flags.writeable and x.flags.owndata for x in arrays)


@pytest.mark.parametrize("size", [19, 70])
@pytest.mark.parametrize("wrong", [2, -1, 2**32])
def test_a_bad_action_is_refused_and_nothing_is_lost(size, wrong):
    envs = to_vector_env(native(Fuse()), size)
    envs.reset(seed=0)
    with pytest.raises(ValueError, match=rf"holds {wrong}, which is not in Discrete\(2\)"):
        envs.step(np.array([0] * (size - 1) + [wrong]))
    assert envs.step(np.zeros(size, int))[0]["time"].tolist() == [1] * size


def test_state_passes_between_kernels_and_xla():
    envs, actions = to_vector_env(native(Lookup()), 19), np.ones(19, int)
    envs.reset(seed=0)
    for _ in range(3):
        envs.step(actions)
    assert envs.enfold_state["sum"].dtype == jnp.bfloat16
    with enfold.fast_path(False):
        plain = pickle.loads(pickle.dumps(envs))
        assert isinstance(plain._runner.batch, XlaBatch)
        assert_alike(plain.step(actions), envs.step(actions))
    nothing = {"reset_mask": np.zeros(19, bool)}
    again = copy.deepcopy(plain)
    assert_alike(again.reset(options=nothing), envs.reset(options=nothing))
    assert_alike(again.step(actions), envs.step(actions))


def test_parameters_change_and_frames_are_drawn(no_xla):
    no_xla()
    envs = to_vector_env(native(CartPole()), 2, render_mode="rgb_array")
    envs.reset(seed=0)
    envs.step([0, 1])
    assert not np.array_equal(*envs.render())
    envs.set_attr("max_steps", 2)
    assert envs.step([0, 1])[3].all()


def test_what_no_kernel_can_do_stays_on_xla():
    class Spectrum(Counter):
        def step(self, state, action):
            state, info = super().step(state, action)
            return state, info.update(reward=jnp.fft.fft(jnp.ones(4) * info.obs)[0].real)

    env = to_env(enfold.with_backend(Spectrum(), "auto"))
    env.reset(seed=0)
    assert env.step(0)[1] == 4
    env = to_env(native(Spectrum()))
    env.reset(seed=0)
    with pytest.raises(NotImplementedError, match="cannot compile"):
        env.step(0)


class Next(Counter):
    def step(self, state, action):
        state, info = super().step(state, action)
        return state, info.update(reward=jnp.nextafter(jnp.bfloat16(state), jnp.bfloat16(9)))


def fail(*args, **kwargs):
    raise OSError("planted")


@pytest.mark.filterwarnings("ignore:.*planted")
@pytest.mark.parametrize("broken", [None, (machine, "_machine"), (kernels, "load")])
def test_under_auto_no_failure_of_the_compiler_reaches_the_user(broken, monkeypatch):
    if broken:
        monkeypatch.setattr(*broken, fail)
    env = Counter(start=0.618) if broken else Next()  # no known kernel
    play = vector("NextStep")
    assert_alike(play(enfold.with_backend(env, "auto")), play(enfold.with_backend(env, "xla")))


def test_subnormals_are_flushed_as_on_xla_and_the_callers_mode_stays(no_xla):
    assert episode_length(to_env(enfold.with_backend(Halving(), "xla"))) == 127
    no_xla()
    assert episode_length(to_env(native(Halving()))) == 127
    assert np.float32(2.0**-126) / 2 > 0


def test_shared_state_keeps_its_kernels_inside_xla(kernel_calls):
    batch = enfold.VmapWrapper(enfold.AutoResetWrapper(native(Counter(length=7))), 2)
    envs = to_vector_env(enfold.ObservationNormalizationWrapper(batch), autoreset_mode="SameStep")
    envs.reset(seed=0)
    assert envs.step([0, 0])[0] == pytest.approx([1, 1], rel=1e-3)
    assert kernel_calls


def on_threads(monkeypatch):
    """Share even the smallest batch among three threads, and list those that took part."""
    names, work = set(), calls.Call._work

    def noted(self, *args):
        names.add(threading.current_thread().name)
        work(self, *args)

    monkeypatch.setattr(calls, "_WORK_FOR_A_THREAD", 1e-12)
    monkeypatch.setattr(calls, "cores", lambda: 3)
    monkeypatch.setattr(calls.Call, "_work", noted)
    return names


def test_every_thread_flushes_subnormals(monkeypatch):
    names, envs = on_threads(monkeypatch), to_vector_env(native(Halving()), 20_001)
    envs.reset(seed=0)
    assert [envs.step(np.zeros(20_001, int))[2] for _ in range(127)][-1].all()
    assert names == {"MainThread", "enfold"}


def test_threads_change_no_result(monkeypatch):
    def play():
        envs = to_vector_env(native(CartPole()), 20_001)
        envs.reset(seed=0)
        return [envs.step(np.ones(20_001, int)) for _ in range(40)]

    monkeypatch.setattr(calls, "cores", lambda: 1)
    expected, names = play(), on_threads(monkeypatch)
    assert data_equivalence(play(), expected, exact=True)
    assert names == {"MainThread", "enfold"}
