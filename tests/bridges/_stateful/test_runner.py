"""What all the bridges that keep the state promise, on either backend."""

import collections
import os
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold._runtime.calls import Call
from enfold.bridges._stateful.xla import XlaBatch
from enfold.bridges.gymnasium import to_env, to_vector_env
from enfold.bridges.pettingzoo import to_parallel
from enfold.envs import CartPole, Maze, Pendulum, Rendezvous
from tests.bridges.games import Fuse, assert_alike, play_at_random
from tests.toys import Counter


@pytest.fixture(params=["xla", "native"])
def on(request):
    return lambda env: enfold.with_backend(env, request.param)


def normalised(env):
    return enfold.ObservationNormalizationWrapper(env)


def counts(bridge):
    state = enfold.find_state(bridge.enfold_state, enfold.ObservationNormalizationState)
    moments = jax.tree.leaves(
        state.statistics, is_leaf=lambda x: hasattr(x, "count") and hasattr(x, "mean")
    )
    return {int(x) for leaf in moments for x in np.ravel(leaf.count)}


def shared(env):
    batch = enfold.VmapWrapper(enfold.AutoResetWrapper(env), 3)
    return to_vector_env(normalised(batch), autoreset_mode="SameStep")


@pytest.mark.parametrize(
    ("make", "seen"),
    [
        (lambda on: to_env(normalised(on(Pendulum()))), 52),
        (lambda on: to_vector_env(normalised(on(Pendulum())), 3), 52),
        (lambda on: shared(on(Pendulum())), 3 * 52),
    ],
)
def test_a_seed_decides_the_episode_and_keeps_the_statistics(make, seen, on):
    env = make(on)
    first = env.reset(seed=1)[1]["unnormalized_obs"]
    for _ in range(50):
        env.step(env.action_space.sample())
    np.testing.assert_allclose(env.reset(seed=1)[1]["unnormalized_obs"], first, atol=1e-6)
    assert counts(env) == {seen}


def test_a_seed_keeps_the_statistics_of_each_agent():
    game = to_parallel(normalised(Rendezvous()))
    game.reset(seed=0)
    game.step(dict.fromkeys(game.agents, np.zeros(2)))
    game.reset(seed=0)
    assert counts(game) == {3}


class Shaky(enfold.Wrapper):
    """Keeps a key and a count between episodes, and pays a draw from that key."""

    def init_state(self, key, info):
        return key, 0

    def on_step(self, state, action, info):
        key, draw = jax.random.split(state[0])
        return (key, state[1] + 1), info.update(reward=jax.random.uniform(draw), steps=state[1])

    def on_start(self, state, info):
        return state, info.update(steps=state[1])


def test_a_seed_decides_a_key_that_outlives_episodes(on):
    env, steps = to_env(Shaky(on(Counter()))), []
    for seed in (1, None, 1, 2):
        env.reset(seed=seed)
        steps.append(env.step(0))
    assert [step[4]["steps"] for step in steps] == [0, 1, 2, 3]
    assert steps[0][1] == steps[2][1]
    assert len({step[1] for step in steps}) == 3


@pytest.mark.parametrize(
    "env",
    [
        enfold.EpisodeStatisticsWrapper(enfold.FrameStackWrapper(Maze(size=5), 2)),
        enfold.ObservationNoiseWrapper(enfold.AutoResetWrapper(CartPole()), 0.1),
    ],
)
def test_resets_give_the_episodes_of_an_auto_reset(env):
    bridge = to_env(enfold.with_backend(env, "native"))
    env = env if env.traits.auto_resets else enfold.AutoResetWrapper(env)
    state, info = jax.jit(env.init)(jax.random.key(5))
    starts, step = [info.obs], jax.jit(env.step)
    while len(starts) < 3:
        state, info = step(state, 0)
        starts += [info.obs] * bool(info.done)
    for _ in range(2):
        ours = [bridge.reset(seed=seed)[0] for seed in (5, None, None)]
        np.testing.assert_allclose(ours, starts, atol=1e-6)


@pytest.mark.parametrize("wrap", [enfold.EpisodeStatisticsWrapper, normalised])
def test_the_environment_is_traced_once(wrap, on):
    traces = collections.Counter()

    class Traced(Counter):
        def init(self, key):
            traces["init"] += 1
            return super().init(key)

        def step(self, state, action):
            traces["step"] += 1
            return super().step(state, action)

    env = wrap(on(Traced()))
    traces.clear()
    envs = to_vector_env(env, 3)
    envs.reset(seed=0)
    for actions in ([0, 1, 0], np.ones(3, np.uint8), jnp.ones(3, bool)):
        envs.step(actions)
    envs.reset(options={"reset_mask": np.arange(3) > 0})
    assert traces == {"init": 1, "step": 1}


def test_a_bridge_keeps_the_program_that_it_was_made_with(on, monkeypatch):
    table = np.ones(40_000, np.float32)

    class Paid(Counter):
        def step(self, state, action):
            pay = float(os.environ["PAY"]) * jnp.asarray(table)[state]
            state, info = super().step(state, action)
            return state, info.update(reward=pay)

    monkeypatch.setenv("PAY", "2")
    before = to_env(on(Paid()))
    monkeypatch.setenv("PAY", "3")
    table *= 5
    after = to_env(on(Paid()))
    assert [env.reset() and env.step(0)[1] for env in (before, after)] == [2, 15]


def test_a_new_bridge_follows_jaxs_settings():
    def start():
        env = enfold.with_backend(CartPole(), "auto")
        expected = enfold.with_backend(env, "xla").init(jax.random.key(0))[1].obs
        np.testing.assert_allclose(to_env(env).reset(seed=0)[0], expected, atol=1e-7)
        return expected

    usual = start()
    with jax.threefry_partitionable(False):
        assert (start() != usual).all()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_second_thread_gets_an_error_and_changes_nothing(mode, on, monkeypatch):
    envs, alone = (to_vector_env(on(Fuse()), 3, mode) for _ in range(2))
    envs.reset(seed=0), alone.reset(seed=0)
    expected, errors = alone.step([1, 0, 0]), []

    def intrude():
        for call in (lambda: envs.step([0, 0, 0]), envs.reset, lambda: envs.enfold_state):
            with pytest.raises(RuntimeError, match="Another thread") as error:
                call()
            errors.append(error)

    def interrupted(run):
        def both(*args):
            (thread := threading.Thread(target=intrude)).start()
            thread.join()
            return run(*args)

        return both

    monkeypatch.setattr(Call, "run", interrupted(Call.run))
    monkeypatch.setattr(XlaBatch, "step", interrupted(XlaBatch.step))
    assert_alike(envs.step([1, 0, 0]), expected)
    assert len(errors) == 3


def test_the_values_of_a_jax_array_are_checked_too(on):
    env = to_env(on(Counter()))
    env.reset()
    with pytest.raises(ValueError, match="holds 2"):
        env.step(jnp.int32(2))


def test_a_batch_on_a_mesh_gives_what_any_batch_gives():
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("instances",))
    sharded = to_vector_env(enfold.VmapWrapper(Fuse(), 4, mesh))
    assert_alike(play_at_random(sharded), play_at_random(to_vector_env(Fuse(), 4)))


def test_a_seed_repeats_the_episodes_of_an_engine_on_the_host():
    envs = to_vector_env(enfold.create("gymnasium::CartPole-v1", batch_size=2), None, "SameStep")

    def play():
        return envs.reset(seed=3)[0], [envs.step([1, 1])[:4] for _ in range(12)]

    assert_alike(first := play(), play())
    assert any(step[2].any() for step in first[1])
    assert (envs.reset()[0] != first[0]).all()
