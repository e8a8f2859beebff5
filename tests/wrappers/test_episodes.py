import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from tests.toys import Counter, Echo, Walk, assert_trees_match
from tests.wrappers.helpers import KEY, Script, close, run, script, stack


def test_the_ending_step_shows_the_new_episode_and_keeps_the_old_as_final():
    first, _, infos = run(e.AutoResetWrapper(Counter()), 7)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(first.final))
    close(infos.obs, [1, 2, 0, 1, 2, 0, 1])
    close(infos.next_obs, [1, 2, 3, 1, 2, 3, 1])
    close(infos.reward, [1] * 7)
    close(infos.terminated, [0, 0, 1, 0, 0, 1, 0])
    close(infos.final.obs, [0, 0, 3, 3, 3, 3, 3])
    close(infos.final.done, [0, 0, 1, 1, 1, 1, 1])


@pytest.mark.parametrize(("length", "terminated"), [(1000, False), (3, True)])
def test_the_last_allowed_step_raises_exactly_one_flag(length, terminated):
    first, _, infos = run(stack(Counter(length), (e.TruncationWrapper, 3), e.AutoResetWrapper), 4)
    close(infos.terminated, [0, 0, terminated, 0])
    close(infos.truncated, [0, 0, not terminated, 0])
    close([first.elapsed_steps, *infos.elapsed_steps], [0, 1, 2, 3, 1])


def test_an_inner_truncation_is_kept():
    infos = run(stack(Counter(9), (e.TruncationWrapper, 2), (e.TruncationWrapper, 5)), 2)[2]
    close(infos.truncated, [0, 1])


def test_the_limit_may_be_traced():
    def flags(limit):
        env = stack(Counter(9), (e.TruncationWrapper, limit), e.AutoResetWrapper)
        return jax.lax.scan(env.step, env.init(KEY)[0], jnp.zeros(4, int))[1].truncated

    close(jax.jit(jax.vmap(flags))(jnp.array([2, 3])), [[0, 1, 0, 1], [0, 0, 1, 0]])


def test_a_limit_is_for_one_instance():
    env = stack(Counter(), (e.VmapWrapper, 2), (e.TruncationWrapper, np.array([2, 3])))
    with pytest.raises(ValueError, match="VmapEnvsWrapper"):
        run(env, 1)


@pytest.mark.parametrize("bad", [0, -1, float("nan"), 2.5, True, None, "3", 2**31])
@pytest.mark.parametrize(
    "wrapper",
    [e.TruncationWrapper, e.ActionRepeatWrapper, e.FrameStackWrapper, e.VmapWrapper],
)
def test_a_count_must_be_a_positive_integer(wrapper, bad):
    with pytest.raises(ValueError, match="must be a positive integer"):
        wrapper(Counter(), bad)


def test_each_episode_of_each_instance_has_a_start_of_its_own():
    env = stack(Walk(), e.AutoResetWrapper, (e.VmapWrapper, 2))
    first, _, infos = run(env, np.ones((3, 2), np.int32))
    assert len(np.unique([first.obs[:, 0], *infos.obs[:, :, 0]])) == 8


def test_every_episode_uses_the_parameters():
    close(run(e.AutoResetWrapper(Counter(start=100.0)), 6)[2].obs, [101, 102, 100] * 2)


def test_statistics_outside_auto_reset_count_each_episode_anew():
    infos = run(stack(Counter(), e.AutoResetWrapper, e.EpisodeStatisticsWrapper), 9)[2]
    close(infos.stats.reward, [1, 2, 3] * 3)
    close(infos.stats.length, [1, 2, 3] * 3)
    close(infos.final.stats.reward, [0, 0] + [3] * 7)


def test_a_nan_reward_spoils_only_its_own_episode():
    env = stack(Script(), e.AutoResetWrapper, e.EpisodeStatisticsWrapper)
    infos = run(env, script((4,), reward=[np.nan, 1, 2, 3], end=[0, 1, 0, 1]))[2]
    close(infos.stats.reward, [np.nan, np.nan, 2, 5])


def test_an_extra_of_the_last_step_stays_beside_its_reward():
    first, _, infos = run(e.AutoResetWrapper(Walk()), np.array([0, 1, 0], np.int32))
    close(infos.success, [0, 1, 0])
    close(infos.reward[1], first.obs[0] + 2)


def test_final_is_flattened_and_cast_outside_auto_reset():
    inner = stack(Echo(e.Discrete.from_shape(9, (2, 2))), (e.TruncationWrapper, 1))
    env = stack(
        inner, e.AutoResetWrapper, e.FlattenObservationWrapper, e.ContinuousObservationWrapper
    )
    final = run(env, np.int32([[[1, 2], [3, 4]]]))[2].final
    assert_trees_match(final.obs, np.float32([[1, 2, 3, 4]]))


def test_a_new_frame_stack_has_no_frame_of_the_old_episode():
    infos = run(stack(Counter(), e.AutoResetWrapper, (e.FrameStackWrapper, 3)), 4)[2]
    close(infos.obs, [[0, 0, 1], [0, 1, 2], [0, 0, 0], [0, 0, 1]])
    close(infos.final.obs[2:], [[1, 2, 3]] * 2)


def test_a_reset_by_hand_keeps_final_and_lasting_state():
    env = stack(Walk(), e.AutoResetWrapper, e.EpisodeStatisticsWrapper)
    _, state, infos = run(env, np.int32([1, 0]))
    state, info = jax.jit(env.reset)(KEY, state)
    assert state.unwrapped["episodes"] == 2
    assert (info.stats.length, info.final.stats.length) == (0, 1)
    close(info.final.obs, infos.final.obs[-1])


def test_action_repeat_sums_rewards_and_stops_at_an_episode_end():
    infos = run(stack(Counter(), (e.ActionRepeatWrapper, 2), e.AutoResetWrapper), 4)[2]
    close(infos.reward, [2, 1, 2, 1])
    close(infos.next_obs, [2, 3, 2, 3])
    close(infos.terminated, [0, 1, 0, 1])


def test_action_repeat_sums_raw_rewards_too():
    env = stack(Counter(), e.RewardNormalizationWrapper, (e.ActionRepeatWrapper, 2))
    close(run(env, 2)[2].unnormalized_reward, [2, 1])


def test_random_episodes_are_equal_on_either_side_of_auto_reset_and_batching():
    values = (e.EpisodeStatisticsWrapper, (e.FrameStackWrapper, 2))
    batch = (e.VmapWrapper, 3)
    actions = np.random.default_rng(0).integers(2, size=(6, 3), dtype=np.int32)
    inside = run(stack(Walk(), *values, e.AutoResetWrapper, batch), actions)[2]
    outside = run(stack(Walk(), batch, e.AutoResetWrapper, *values), actions)[2]
    assert_trees_match(outside, inside)
