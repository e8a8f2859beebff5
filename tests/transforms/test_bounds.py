"""The rules give the same answers on NumPy and JAX arrays, also at the edges of a dtype."""

from fractions import Fraction

import jax
import numpy as np
import pytest

from enfold.transforms.bounds import Bounds, clip, rescale, scale

BIG = np.finfo(np.float32).max
each_backend = pytest.mark.parametrize("compile_", [lambda fn: fn, jax.jit], ids=["numpy", "jax"])


def random_bounds(rng, size=2000):
    ends = rng.normal(size=(2, size)) * 10.0 ** rng.integers(-6, 7, size)
    return Bounds(*np.sort(ends.astype(np.float32), axis=0))


def inside(x, bounds):
    return (np.asarray(x) >= bounds.low) & (np.asarray(x) <= bounds.high)


@each_backend
def test_rescale_is_affine_and_never_leaves_the_bounds(compile_):
    rng = np.random.default_rng(0)
    inner, wanted = random_bounds(rng), random_bounds(rng)
    outer, apply = rescale(inner, *wanted)
    apply = compile_(apply)
    np.testing.assert_array_equal([apply(outer.low), apply(outer.high)], inner)
    for x in (np.nextafter(*outer), np.nextafter(*outer[::-1]), 3 * outer.high):
        assert inside(apply(x), inner).all()
    x = rng.uniform(*outer).astype(np.float32)
    a, b, low, high = np.float64([*outer, *inner])
    error = abs(apply(x) - (low + (x - a) / (b - a) * (high - low)))
    rounding = (high - low) * (abs(a) + abs(b)) / (b - a) + abs(low) + abs(high)
    assert np.all(error <= 3e-7 * rounding)


@each_backend
def test_rescale_is_right_at_extreme_bounds(compile_):
    inner = Bounds(np.float32([-BIG, -1, -BIG, 0, 0]), np.float32([BIG, 1, BIG, BIG, 1]))
    low, high = np.float32([-1, -BIG, -BIG, 0, 0]), np.float32([1, BIG, BIG, 1e-30, BIG])
    x = np.float32([0.5, BIG / 2, -BIG / 4, 0.25e-30, BIG / 8])
    expected = []
    for row in zip(x, low, high, *inner, strict=True):
        value, a, b, lo, hi = (Fraction(float(number)) for number in row)
        expected.append(float(lo + (value - a) / (b - a) * (hi - lo)))
    np.testing.assert_allclose(compile_(rescale(inner, low, high)[1])(x), expected, 1e-6)


@each_backend
@pytest.mark.parametrize("factor", [0.3, -0.3, 7.1, 1e-3])
def test_scale_moves_no_component_across_a_bound(compile_, factor):
    inner = random_bounds(np.random.default_rng(1))
    outer, apply = scale(inner, factor)
    apply = compile_(apply)
    for end, away in zip(outer, np.float32([-np.inf, np.inf]), strict=True):
        assert inside(apply(end), inner).all()
        assert not inside(apply(np.nextafter(end, away)), inner).any()
    far = 5 * outer.high
    np.testing.assert_allclose(apply(far), far / np.float32(factor), 1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int16])
def test_numpy_in_gives_numpy_out_in_the_dtype_of_the_bounds(dtype):
    bounds = Bounds(np.array([0, -4], dtype), np.array([8, 4], dtype))
    for rule, expected in (
        (clip(bounds), [2, 4]),
        (rescale(bounds, 0, 8), [2, 2]),
        (scale(bounds, 2), [1, 3]),
    ):
        result = rule[1](np.array([2, 6], dtype))
        assert (type(result), result.dtype, result.tolist()) == (np.ndarray, dtype, expected)


def test_scaled_integer_bounds_narrow_to_the_integers_that_remain():
    bounds = Bounds(np.int8([-3, 0]), np.int8([3, 100]))
    outer, apply = scale(bounds, [0.5, 0.29])
    assert (outer.low.tolist(), outer.high.tolist()) == ([-1, 0], [1, 29])
    assert apply(outer.high).tolist() == [2, 100]
    assert not inside(apply(outer.high + 1), bounds).any()
    with pytest.raises(ValueError, match="int8 cannot hold"):
        scale(bounds, 100)
