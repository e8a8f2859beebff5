import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from enfold import Continuous, Discrete, PyTreeSpace
from tests.toys import Echo, assert_trees_match, play
from tests.wrappers.helpers import close, run

UNIT = Continuous(-1, 1, np.float32)
MIXED = PyTreeSpace({"move": UNIT, "fire": Discrete(3, start=1)})


def received(env, actions):
    """What the `Echo` inside gets, when the stack is an argument and so has traced bounds."""
    return jax.device_get(jax.jit(lambda env: play(env, actions)[2].obs)(env))


def masked(space, mask):
    return e.MapInfoWrapper(Echo(space), lambda info: info.update(action_mask=mask))


def test_rescale_maps_the_ends_onto_the_bounds_and_clips():
    top = [0, 0.5, 1, 0.75]
    env = e.RescaleActionWrapper(Echo(Continuous.from_shape(-1, 1, (4,))), -0.5, top)
    assert env.action_space == Continuous(-0.5, top)
    actions = np.float32([top, [-0.5] * 4, (np.array(top) - 0.5) / 2, [9, -9, np.inf, -np.inf]])
    expected = [[1] * 4, [-1] * 4, [0] * 4, [1, -1, 1, -1]]
    np.testing.assert_array_equal(received(env, actions), expected)


@pytest.mark.parametrize(
    ("inner", "low", "high", "message"),
    [
        (UNIT, 1, 1, "min_action < max_action"),
        (UNIT, 2, 1, "min_action < max_action"),
        (UNIT, 0, np.inf, "both finite"),
        (UNIT, np.nan, 1, "both finite"),
        (UNIT, 0, 1e300, "finite as float32"),
        (UNIT, [0, 0], 1, r"min_action has shape \(2,\)"),
        (UNIT, {"move": 0}, 1, "does not match the space"),
        (MIXED, {"turn": 0}, 1, "does not match the space"),
        (Continuous(0, np.inf), 0, 1, "infinite bounds"),
        (Discrete(3), 0, 1, "no Continuous part"),
    ],
)
def test_a_bad_rescale_is_refused_at_construction(inner, low, high, message):
    with pytest.raises(ValueError, match=message):
        e.RescaleActionWrapper(e.VmapWrapper(Echo(inner), 2), low, high)


def test_rescale_onto_a_single_value_gives_that_value():
    env = e.RescaleActionWrapper(Echo(Continuous([0.3, 0], [0.3, 4])), -1, 1)
    np.testing.assert_array_equal(received(env, np.float32([[0.7, 0]])), np.float32([[0.3, 2]]))


def test_scale_divides_and_does_not_clip():
    env = e.ScaleActionWrapper(Echo(UNIT), 2)
    assert env.action_space == Continuous(-2, 2)
    close(received(env, np.float32([2, -1, 6])), [1, -0.5, 3])


def test_a_negative_scale_swaps_the_bounds_and_an_overflow_is_infinite():
    assert e.ScaleActionWrapper(Echo(Continuous(0, 3)), -2).action_space == Continuous(-6, 0)
    space = e.ScaleActionWrapper(Echo(Continuous(-1, 1e30)), 1e30).action_space
    assert space == Continuous(-1e30, np.inf)


@pytest.mark.parametrize(
    ("inner", "scale"), [(UNIT, 0), (UNIT, np.nan), (UNIT, np.inf), (UNIT, 1e-60), (Discrete(2), 2)]
)
def test_a_bad_scale_is_refused_at_construction(inner, scale):
    with pytest.raises(ValueError, match=r"non-zero|no Continuous part"):
        e.ScaleActionWrapper(Echo(inner), scale)


def test_rescale_and_scale_act_on_the_continuous_leaves():
    env = e.RescaleActionWrapper(Echo(MIXED), 0, 4)
    env = e.ScaleActionWrapper(env, {"move": 10, "fire": None})
    assert env.action_space == PyTreeSpace({"move": Continuous(0, 40), "fire": MIXED["fire"]})
    got = received(env, {"move": np.float32([30]), "fire": np.int32([2])})
    assert_trees_match(got, {"move": np.float32([0.5]), "fire": np.int32([2])})


def test_clip_covers_discrete_leaves_and_keeps_the_space():
    env = e.ClipActionWrapper(Echo(MIXED))
    assert env.action_space == MIXED
    got = received(env, {"move": np.float32([-5, 0.5, 5]), "fire": np.int32([-5, 2, 5])})
    assert_trees_match(got, {"move": np.float32([-1, 0.5, 1]), "fire": np.int32([1, 2, 3])})


def test_a_relaxed_clip_opens_the_bounds_except_where_they_are_equal():
    env = e.ClipActionWrapper(Echo(Continuous([0, 2], [1, 2])), relax=True)
    assert env.action_space == Continuous([-np.inf, 2], [np.inf, 2])
    close(received(env, np.float32([[7, 7]])), [[1, 2]])


def test_flatten_splits_a_vector_in_pytree_order():
    space = PyTreeSpace({"b": Continuous.from_shape(0, 5, (2, 1)), "a": UNIT})
    env = e.FlattenActionWrapper(Echo(space))
    assert env.action_space == Continuous([-1, 0, 0], [1, 5, 5])
    got = received(env, np.float32([[0.5, 2, 3]]))
    assert_trees_match(got, {"a": np.float32([0.5]), "b": np.float32([[[2], [3]]])})


def test_a_joint_action_numbers_every_combination_once():
    env = e.FlattenActionWrapper(Echo(PyTreeSpace((Discrete([2, 3]), Discrete(2, 5)))), joint=True)
    assert env.action_space == Discrete(12)
    pair, last = received(env, np.arange(12, dtype=np.int32))
    close(np.column_stack([pair, last]), list(itertools.product(range(2), range(3), (5, 6))))


@pytest.mark.parametrize(
    ("space", "joint", "message"),
    [
        (MIXED, False, "MapActionWrapper"),
        (UNIT, True, "joint=True needs"),
        (Discrete.from_shape(10, (12,)), True, "1e[+]12 joint actions"),
    ],
)
def test_actions_that_cannot_be_flattened_are_refused(space, joint, message):
    with pytest.raises(ValueError, match=message):
        e.FlattenActionWrapper(Echo(space), joint)


def test_a_mask_follows_its_actions():
    space = PyTreeSpace({"a": Discrete(2), "b": Discrete(3)})
    inner = masked(space, {"a": jnp.array([False, True]), "b": jnp.array([True, False, True])})
    for joint, expected in ((False, [[0, 1, 0], [1, 0, 1]]), (True, [0, 0, 0, 1, 0, 1])):
        first = jax.jit(lambda env: play(env, 1)[0])(e.FlattenActionWrapper(inner, joint))
        close(first.action_mask, expected)


def test_a_mask_over_combinations_becomes_the_mask_of_the_joint_action():
    legal = np.array([[1, 0], [0, 0], [1, 1]], bool)
    inner = masked(Discrete([3, 2]), legal)
    close(run(e.FlattenActionWrapper(inner, joint=True), 1)[0].action_mask, legal.ravel())
    close(run(e.FlattenActionWrapper(inner), 1)[0].action_mask, legal)


def test_map_action_applies_its_function_and_drops_a_mask_only_when_told():
    inner = masked(Discrete(4), jnp.array([True, True, False, True]))
    for env in (inner, e.VmapWrapper(e.AutoResetWrapper(inner), 2)):
        with pytest.raises(ValueError, match="mask_fn=lambda mask: None"):
            e.MapActionWrapper(env, lambda action: 2 * action, Discrete(2))
    env = e.MapActionWrapper(inner, lambda action: 2 * action, Discrete(2), mask_fn=lambda _: None)
    assert env.action_space == Discrete(2)
    infos = run(env, np.int32([0, 1]))[2]
    close(infos.obs, [0, 2])
    assert infos.get("action_mask") is None
    close(run(env.replace(mask_fn=lambda mask: mask[::2]), 1)[0].action_mask, [1, 0])


def test_a_mapped_action_of_the_wrong_shape_is_not_broadcast_further_in():
    inner = e.ClipActionWrapper(Echo(Continuous.from_shape(-1, 1, (2,))))
    with pytest.raises(ValueError, match=r"MapActionWrapper.*shape \(\).*shape \(2,\)"):
        run(e.MapActionWrapper(inner, jnp.tanh, UNIT), 1)
