"""Every wrapper under JAX's transformations and strictest settings."""

import contextlib
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from enfold.struct import copy_with
from tests.toys import Counter, Echo, assert_trees_match, play
from tests.wrappers.helpers import KEY, close, run, stack

PENDULUM = e.create("enfold::Pendulum-v1", max_steps=2)
GAME = e.create("enfold::TicTacToe-v0")
MAZE = e.create("enfold::Maze-v0", {"size": 5})


def heavier(key, env):
    return env.replace(mass=1 + jax.random.uniform(key))


def identity(value):
    return value


def one_of_each():
    arguments = {
        e.TruncationWrapper: (3,),
        e.ActionRepeatWrapper: (2,),
        e.RandomizeWrapper: (heavier,),
        e.VmapWrapper: (2,),
        e.PooledInitVmapWrapper: (2, 1),
        e.RescaleActionWrapper: (0.0, 1.0),
        e.ScaleActionWrapper: (0.3,),
        e.FrameStackWrapper: (2,),
        e.MapActionWrapper: (identity, PENDULUM.action_space),
        e.MapObservationWrapper: (identity, PENDULUM.observation_space),
        **dict.fromkeys([e.MapRewardWrapper, e.MapInfoWrapper, e.MetadataWrapper], (identity,)),
        **dict.fromkeys([e.ActionNoiseWrapper, e.ObservationNoiseWrapper], (0.1,)),
        **dict.fromkeys([e.ActionDelayWrapper, e.ObservationDelayWrapper], (2,)),
        e.StickyActionWrapper: (0.25,),
        e.DiscretizeActionWrapper: (3,),
        e.MetaEpisodeWrapper: (2,),
        e.ObserveStateWrapper: (identity,),
    }
    names = [name for name in e.__all__ if name.endswith("Wrapper")]
    for cls in (getattr(e, name) for name in names):
        if cls is e.VmapEnvsWrapper:
            yield cls(copy_with(PENDULUM, gravity=np.array([5.0, 10.0])), 2)
        elif cls in (e.StackAgentsWrapper, e.CurrentPlayerWrapper, e.OneHotObservationWrapper):
            yield cls(GAME)
        elif cls is e.GrayscaleWrapper:
            yield cls(MAZE)
        elif cls is e.ResizeWrapper:
            yield cls(MAZE, (2, 2))
        elif cls is e.MultiTaskWrapper:
            yield cls([PENDULUM, MAZE], [1.0, 2.0])
        elif cls is e.ExtraNormalizationWrapper:
            yield cls(e.ObserveStateWrapper(PENDULUM, identity))
        elif cls is not e.NormalizationWrapper:
            yield cls(PENDULUM, *arguments.get(cls, ()))


each_wrapper = pytest.mark.parametrize(
    "env", list(one_of_each()), ids=lambda env: type(env).__name__
)


def standard():
    return stack(
        PENDULUM,
        (e.RandomizeWrapper, heavier),
        e.StateInjectionWrapper,
        (e.ActionRepeatWrapper, 2),
        (e.TruncationWrapper, 3),
        e.AutoResetWrapper,
        (e.VmapWrapper, 4),
        e.EpisodeStatisticsWrapper,
        (e.RescaleActionWrapper, -1.0, 1.0),
        (e.ScaleActionWrapper, 0.3),
        e.ClipActionWrapper,
        e.ClipObservationWrapper,
        e.ObserveHistoryWrapper,
        (e.FrameStackWrapper, 2),
        e.FlattenObservationWrapper,
        e.ObservationNormalizationWrapper,
        e.RewardNormalizationWrapper,
    )


def self_play():
    return stack(
        GAME,
        (e.FlattenActionWrapper, True),
        e.ContinuousObservationWrapper,
        (e.PooledInitVmapWrapper, 4, 2),
        e.EpisodeStatisticsWrapper,
        e.ObservationNormalizationWrapper,
        e.CurrentPlayerWrapper,
    )


@contextlib.contextmanager
def strictly(x64):
    with (
        jax.enable_x64(x64),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        yield


def types(tree):
    return jax.tree.map(lambda x: (x.shape, x.dtype, x.weak_type), tree)


@pytest.mark.parametrize("x64", [False, True])
@each_wrapper
def test_init_reset_and_step_agree_in_type_with_nothing_weak(env, x64):
    def all_three(env):
        state, info = env.init(jax.random.PRNGKey(0))
        action = env.action_space.sample(KEY)
        return (state, info), env.reset(KEY, state), env.step(state, action)

    with strictly(x64):
        first, again, stepped = jax.eval_shape(all_three, env)
    assert types(first) == types(again) == types(stepped)
    assert not any(leaf.weak_type for leaf in jax.tree.leaves(first))


@pytest.mark.parametrize(("build", "x64"), [(standard, False), (standard, True), (self_play, True)])
def test_a_full_stack_runs_under_strict_promotion(build, x64):
    def go(env):
        _, _, infos = play(env, 4)
        return infos.done, jax.vmap(env.observation_space.contains)(infos.next_obs), infos.reward

    with strictly(x64):
        done, inside, reward = jax.device_get(jax.jit(go)(build()))
    assert done.any()
    assert inside.all()
    assert reward.dtype == (np.float64 if x64 else np.float32)


@pytest.mark.parametrize("build", [standard, self_play])
def test_no_tracer_leaks(build):
    env = build()
    with jax.checking_leaks():
        assert jax.eval_shape(lambda: play(env, 2))[2].terminated.shape == (2, 4)


def test_a_clip_wrapper_scans_twice():
    env = e.ClipActionWrapper(e.ClipObservationWrapper(Echo(e.Continuous(-1, 1))))
    for _ in range(2):
        close(play(env, np.float32([5, -5]))[2].obs, [1, -1])


def test_stacks_built_alike_and_repeated_steps_share_one_trace():
    traces = []

    @jax.jit
    def step(env, state, action):
        traces.append(1)
        return env.step(state, action)

    def build():
        return stack(
            Counter(), e.AutoResetWrapper, (e.VmapWrapper, 2), e.ObservationNormalizationWrapper
        )

    state = build().init(KEY)[0]
    for _ in range(3):
        state, info = step(build(), state, np.zeros(2, np.int32))
    assert info.terminated.all()
    assert len(traces) == 1
    assert jax.tree.structure(standard()) == jax.tree.structure(standard())


def test_gradients_through_wrappers_match_finite_differences():
    @jax.jit
    def total(torque):
        env = stack(
            PENDULUM,
            (e.RescaleActionWrapper, -1.0, 1.0),
            (e.ScaleActionWrapper, 2.0),
            e.AutoResetWrapper,
            (e.VmapWrapper, 2),
            e.EpisodeStatisticsWrapper,
        )
        return play(env, jnp.full((5, 2, 1), torque))[2].stats.reward.sum()

    slope = (total(0.4) - total(0.3)) / 0.1
    assert abs(slope) > 0.01
    close(jax.jit(jax.grad(total))(0.35), slope, 2e-3)


@each_wrapper
def test_a_wrapper_forwards_renders_and_pickles(env):
    base = env.unwrapped
    suffix = "" if isinstance(env, e.MetadataWrapper) else f"/{type(env).__name__}"
    if env is not base:  # MultiTaskWrapper is the bottom of its stack.
        assert env.id == env.env.id + suffix
        assert {**env.metadata, "action_names": ()} == {**base.metadata, "action_names": ()}
    state = jax.jit(env.init)(KEY)[0]
    copy, copied_state = pickle.loads(pickle.dumps((env, state)))
    assert copy == env
    assert_trees_match(copied_state, state)
    inner = getattr(state, "unwrapped", state)
    if env.batch_shape:
        inner = jax.tree.map(lambda x: x[1], inner)
    image = (PENDULUM if env.batch_shape else base).render(inner)
    index = () if env is base else (1,)
    np.testing.assert_array_equal(copy.render(copied_state, *index), image)


class Photo(Counter):
    """Renders its `start`, and notes when it is closed."""

    closed: list = e.static_field(default=None)

    def render(self, state):
        return np.full((1, 1, 3), int(self.start), np.uint8)

    def close(self):
        self.closed.append(True)


def test_render_finds_an_instance_of_nested_batches_and_close_reaches_the_base():
    closed = []
    env = stack(
        Photo(start=np.float32([10, 20, 30]), closed=closed),
        (e.VmapEnvsWrapper, 3),
        (e.RandomizeWrapper, lambda key, env: env.replace(start=env.start + 1)),
        e.AutoResetWrapper,
        e.ObservationNormalizationWrapper,
        (e.VmapWrapper, 2),
        e.RewardNormalizationWrapper,
    )
    state = run(env, 1)[1]
    assert [env.render(state, i)[0, 0, 0] for i in (0, (1, 2), (0, -2))] == [11, 31, 21]
    with pytest.raises(IndexError, match="batch of 3"):
        env.render(state, (0, 3))
    env.close()
    assert closed == [True]
    assert env.id is None


class Brighter(e.Wrapper):
    def render(self, state):
        return super().render(state) + 1


def test_a_wrappers_own_render_draws_one_instance_on_either_side_of_the_batch():
    photos, batch = Photo(start=np.float32([10, 20, 30])), (e.VmapEnvsWrapper, 3)
    for env in (stack(photos, Brighter, batch), stack(photos, batch, Brighter)):
        state = env.init(jax.random.key(0))[0]
        assert [env.render(state)[0, 0, 0], env.render(state, 2)[0, 0, 0]] == [11, 31]
    env = stack(photos, batch, e.RewardNormalizationWrapper, Brighter)
    with pytest.raises(ValueError, match="Put it inside VmapWrapper"):
        env.render(env.init(jax.random.key(0))[0])
