import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from enfold import Continuous, Discrete, PyTreeSpace
from tests.toys import Counter, Echo, assert_trees_match
from tests.wrappers.helpers import KEY, close, run, stack

MIXED = PyTreeSpace(
    {"z": Continuous.from_shape(-1, 1, (2, 1)), "a": Discrete(5), "m": Discrete(2, dtype=bool)}
)
VALUES = {"z": np.float32([[[0.5], [-4]]]), "a": np.int32([7]), "m": np.array([True])}


def test_observations_are_clipped_to_their_space():
    env = e.ClipObservationWrapper(Echo(MIXED))
    assert env.observation_space == MIXED
    clipped = VALUES | {"z": np.float32([[[0.5], [-1]]]), "a": np.int32([4])}
    assert_trees_match(run(env, VALUES)[2].obs, clipped)


def test_a_clip_keeps_nan_and_the_whole_gradient_of_a_value_on_a_bound():
    env = e.ClipObservationWrapper(Echo(Continuous.from_shape(0, 1, (4,))))
    state = env.init(jax.random.key(0))[0]
    seen = env.step(state, np.float32([np.nan, -np.inf, np.inf, 0.5]))[1].obs
    np.testing.assert_array_equal(seen, [np.nan, 0, 1, 0.5])
    slopes = jax.grad(lambda x: env.step(state, x)[1].obs.sum())(np.float32([0, 0.5, 1, 2]))
    np.testing.assert_array_equal(slopes, [1, 1, 1, 0])


def test_mixed_leaves_flatten_to_float32_in_pytree_order():
    env = e.FlattenObservationWrapper(Echo(MIXED))
    assert env.observation_space == Continuous([0, 0, -1, -1], [4, 1, 1, 1], np.float32)
    assert_trees_match(run(env, VALUES)[2].obs, np.float32([[7, 1, 0.5, -4]]))


def test_discrete_leaves_flatten_to_a_discrete_vector():
    space = PyTreeSpace([Discrete.from_shape(256, (2,), dtype=np.uint8), Discrete(2, dtype=bool)])
    env = e.FlattenObservationWrapper(Echo(space))
    assert env.observation_space == Discrete([256, 256, 2], dtype=np.uint8)
    obs = run(env, [np.uint8([[255, 3]]), np.array([True])])[2].obs
    assert_trees_match(obs, np.uint8([[255, 3, 1]]))


def test_the_cast_to_float32_has_matching_bounds():
    env = e.ContinuousObservationWrapper(Echo(MIXED))
    expected = {"z": MIXED["z"], "a": Continuous(0, 4), "m": Continuous(0, 1)}
    assert env.observation_space == PyTreeSpace(expected)
    assert_trees_match(run(env, VALUES)[2].obs, jax.tree.map(np.float32, VALUES))


def test_history_starts_anew_with_each_episode():
    env = stack(Counter(2), e.AutoResetWrapper, e.ObserveHistoryWrapper)
    infos = run(env, np.int32([1, 1, 0]))[2]
    close(infos.obs["prev_action"], [1, 0, 0])
    close(infos.obs["prev_reward"], [1, 0, 1])
    close(infos.obs["is_first"], [0, 1, 0])
    close(infos.obs["step"], [1, 0, 1])
    close(infos.next_obs["step"], [1, 2, 1])


def test_a_frame_stack_too_large_for_memory_is_refused_at_once():
    with pytest.raises((ValueError, MemoryError), match="smaller size"):
        e.FrameStackWrapper(Echo(Continuous.from_shape(0, 1, (1000, 1000))), 2**30)


def test_a_mapped_observation_is_for_one_instance_and_may_use_the_info():
    def pair(obs, info):
        return jnp.stack([obs, info.reward]), info.update(raw=obs)

    space = Continuous.from_shape(0, 9, (2,))
    inner = stack(Counter(2), e.AutoResetWrapper, (e.VmapWrapper, 3))
    env = e.MapObservationWrapper(inner, pair, space, with_info=True)
    assert env.observation_space == e.BatchedSpace(space, 3)
    infos = run(env, 2)[2]
    close(infos.obs[:, 0], [[1, 1], [0, 0]])
    close(infos.final.obs[1, 0], [2, 1])
    close(infos.raw[:, 0], [1, 2])


def test_a_map_that_breaks_its_promise_is_refused():
    space = Continuous.from_shape(0, 9, (2,))
    with pytest.raises(ValueError, match=r"observation has shape \(\)"):
        e.MapObservationWrapper(Counter(), jnp.abs, space).init(KEY)
    with pytest.raises(TypeError, match=r"must return \(value, info\)"):
        e.MapObservationWrapper(Counter(), lambda obs, info: obs, space, True).init(KEY)
    with pytest.raises(ValueError, match="for one instance"):
        e.MapObservationWrapper(Counter(), jnp.abs, e.BatchedSpace(space, 3))
    with pytest.raises(TypeError, match="must be an enfold Space"):
        e.MapObservationWrapper(Counter(), jnp.abs, (2,))


def picture(shape):
    return Echo(
        e.PyTreeSpace({"image": e.Discrete(256, dtype="uint8", shape=shape), "n": e.Discrete(2)})
    )


def shown(env, image):
    obs = env.step(None, {"image": np.uint8(image), "n": 1})[1].obs
    assert env.observation_space.contains(obs)
    return obs["image"].tolist()


def test_grey_levels_weigh_red_green_and_blue():
    image = [[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]]
    assert shown(e.GrayscaleWrapper(picture((2, 2, 3))), image) == [[54, 182], [18, 255]]
    assert e.GrayscaleWrapper(picture((5, 2, 2, 3)), True).observation_space.shape["image"] == (
        5,
        2,
        2,
        1,
    )
    with pytest.raises(ValueError, match="has no image"):
        e.GrayscaleWrapper(picture((2, 2)))


def test_a_resized_pixel_is_the_mean_of_its_area():
    assert shown(e.ResizeWrapper(picture((2, 3)), (1, 2)), [[0, 30, 90], [60, 90, 150]]) == [
        [40, 100]
    ]
    for shape, resized in [
        ((8, 8, 3), (2, 5, 3)),
        ((4, 8, 8), (4, 2, 5)),
        ((4, 8, 8, 1), (4, 2, 5, 1)),
    ]:
        assert e.ResizeWrapper(picture(shape), [2, 5]).observation_space.shape["image"] == resized
    with pytest.raises(ValueError, match="height, width"):
        e.ResizeWrapper(picture((2, 2)), 4)


@pytest.mark.parametrize("shape", [(10, 10, 7), (8, 12, 12), (3, 3, 2)])
def test_resizing_does_not_guess_which_axes_are_the_picture(shape):
    with pytest.raises(ValueError, match="channels_last=True or channels_last=False"):
        e.ResizeWrapper(e.VmapWrapper(picture(shape), 2), (2, 5))
    for last, resized in ((True, (2, 5, shape[2])), (False, (shape[0], 2, 5))):
        env = e.ResizeWrapper(picture(shape), (2, 5), channels_last=last)
        assert env.observation_space.shape["image"] == resized
