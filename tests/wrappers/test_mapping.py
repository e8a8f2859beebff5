import jax.numpy as jnp
import pytest

import enfold as e
from tests.toys import Counter
from tests.wrappers.helpers import KEY, close, run, stack


def test_rewards_are_mapped_on_steps_only():
    env = stack(Counter(), (e.MapRewardWrapper, lambda x: x + 5), e.AutoResetWrapper)
    first, state, infos = run(env, 4)
    assert first.reward == env.reset(KEY, state)[1].reward == 0
    close(infos.reward, [6] * 4)


def test_a_reward_map_may_read_the_info_and_add_to_it():
    def shape(reward, info):
        return reward * info.obs, info.update(raw=reward)

    first, _, infos = run(e.MapRewardWrapper(e.AutoResetWrapper(Counter()), shape, True), 4)
    close(infos.reward, [1, 2, 3, 1])
    close([first.raw, *infos.raw], [0, 1, 1, 1, 1])


def test_an_info_map_acts_on_init_reset_and_step():
    env = e.MapInfoWrapper(
        Counter(start=2.0),
        lambda info: info.update(obs=jnp.stack([info.obs, -info.obs]), twice=2 * info.obs),
        e.Continuous.from_shape(-9, 9, (2,)),
    )
    first, state, infos = run(env, 1)
    close([first.twice, env.reset(KEY, state)[1].twice, infos.twice[0]], [4, 4, 6])
    close(infos.obs, [[3, -3]])
    assert env.observation_space.shape == (2,)


@pytest.mark.parametrize(
    ("fn", "error", "message"),
    [
        (lambda info: info.update(terminated=True), ValueError, "controls_episodes = True"),
        (lambda info: info.update(truncated=info.obs > 1), ValueError, "controls_episodes = True"),
        (lambda info: info.update(obs=info.obs[None]), ValueError, "observation has shape"),
        (lambda info: info.obs, TypeError, "info.update"),
    ],
)
def test_an_info_map_may_not_change_the_flags_or_hide_a_new_space(fn, error, message):
    with pytest.raises(error, match=message):
        e.MapInfoWrapper(Counter(), fn).init(KEY)


def test_metadata_is_mapped_on_a_copy_and_the_id_is_kept():
    def slow(metadata):
        metadata["render_fps"] //= 2
        return metadata

    inner = e.create("enfold::Pendulum-v1")
    env = e.MetadataWrapper(inner, slow)
    assert [x.metadata["render_fps"] for x in (env, env, inner)] == [10, 10, 20]
    assert env.id == "enfold::Pendulum-v1"


@pytest.mark.parametrize("wrapper", [e.MapRewardWrapper, e.MapInfoWrapper, e.MetadataWrapper])
def test_a_function_is_required(wrapper):
    with pytest.raises(TypeError, match="fn must be a function"):
        wrapper(Counter(), 2.0)
