import numpy as np
import pytest

from enfold import Continuous, Discrete, PyTreeSpace
from enfold.transforms.flatten import flatten_action, flatten_mask, flatten_observation


def test_numpy_values_stay_numpy():
    space = PyTreeSpace({"a": Discrete([2, 3]), "b": Discrete(4, start=-1)})
    for joint, action in ((False, np.int32([1, 2, 0])), (True, np.int32(21))):
        parts = flatten_action(space, joint)[1](action)
        assert (parts["a"].tolist(), parts["b"].tolist()) == ([1, 2], 0)
        assert type(parts["a"]) is np.ndarray
    flat = flatten_observation(space)[1](parts)
    assert (type(flat), flat.tolist()) == (np.ndarray, [1, 2, 0])


def test_floats_of_two_widths_flatten_to_the_wider():
    space = PyTreeSpace([Continuous(0, 1, np.float16), Continuous(0, 1, np.float32)])
    assert flatten_observation(space)[0].dtype == np.float32


def test_a_part_without_a_mask_allows_all_its_values():
    space = PyTreeSpace([Discrete(2), Discrete(3)])
    mask = [None, np.array([False, True, True])]
    np.testing.assert_array_equal(flatten_mask(space, mask), [[1, 1, 0], [0, 1, 1]])
    np.testing.assert_array_equal(flatten_mask(space, mask, True), [0, 1, 1, 0, 1, 1])


def test_what_cannot_be_flattened_is_refused():
    with pytest.raises(ValueError, match="no leaves"):
        flatten_observation(PyTreeSpace({}))
    with pytest.raises(ValueError, match="joint mask would have 100,000,000 entries"):
        flatten_mask(Discrete.from_shape(100, (4,)), np.ones((4, 100), bool), True)
    space = PyTreeSpace([Discrete([3, 2]), Discrete(2)])
    with pytest.raises(ValueError, match="cannot be split into rows"):
        flatten_mask(space, [np.ones((3, 2), bool), None])
