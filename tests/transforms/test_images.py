import math

import jax
import numpy as np
import pytest

from enfold import Continuous
from enfold.transforms.images import resize


@pytest.mark.parametrize(
    ("old", "new"), [((224, 224), (84, 84)), ((210, 160), (84, 84)), ((5, 97), (12, 2))]
)
def test_a_new_pixel_is_the_mean_of_its_area_and_takes_no_dense_product(old, new):
    image = expected = np.random.default_rng(0).random((*old, 2), np.float32)
    for axis, size in enumerate(new):
        fine = np.repeat(expected, math.lcm(old[axis], size) // old[axis], axis)
        expected = np.stack([x.mean(axis, np.float64) for x in np.split(fine, size, axis)], axis)
    apply = resize(Continuous.from_shape(0, 1, image.shape), new, None)[1]
    np.testing.assert_allclose(jax.jit(apply)(image), expected, rtol=1e-5)
    assert "dot_general" not in str(jax.make_jaxpr(apply)(image))
