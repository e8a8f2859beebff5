import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfold import Moments


@jax.jit(static_argnums=2)
def absorb(moments, batches, repeats=1):
    def once(_, moments):
        return jax.lax.scan(lambda m, x: (m.update(x), None), moments, batches)[0]

    return jax.lax.fori_loop(0, repeats, once, moments)


def preset(count, mean, var):
    return Moments(*map(jnp.float32, (count, mean, var)), jnp.zeros(3, jnp.float32))


def test_late_samples_still_move_the_mean():
    result = absorb(preset(1e9, 100, 0), np.full((1000, 64), 110, np.float32), 100)
    share = 6.4e6 / (1e9 + 6.4e6)
    np.testing.assert_allclose(result.mean, 100.064, atol=5e-4)
    np.testing.assert_allclose(result.mean, 100 + 10 * share, 1e-7)
    np.testing.assert_allclose(result.var, 100 * share * (1 - share), 1e-4)


def test_small_batches_count_past_ten_billion_samples():
    values = np.random.default_rng(0).normal(30, 5, (1000, 16)).astype(np.float32)
    result = absorb(preset(2e10, 1, 3.25), values, 200)
    count = 2e10 + 200 * values.size
    mean = (2e10 + 200 * values.sum(dtype=float)) / count
    var = (2e10 * 4.25 + 200 * np.square(values, dtype=float).sum()) / count - mean**2
    np.testing.assert_allclose([result.count, result.mean, result.var], [count, mean, var], 1e-6)


@pytest.mark.parametrize(("offset", "spread"), [(0, 1), (1e4, 0.1), (-1e12, 1e9), (0, 1e-6)])
def test_a_stream_from_nothing_matches_float64(offset, spread):
    values = np.random.default_rng(1).normal(offset, spread, (500, 32, 2)).astype(np.float32)
    result = absorb(Moments.empty((2,)), values, 20)
    exact = np.float64(values)
    np.testing.assert_allclose(result.mean, exact.mean((0, 1)), 2e-7, 1e-5 * spread)
    np.testing.assert_allclose(result.var, exact.var((0, 1)), 1e-3)


def test_masked_and_non_finite_values_do_not_count():
    values = np.float32([[1, np.nan], [3, np.inf], [100, 100]])
    result = jax.jit(Moments.empty((2,)).update)(values, np.array([True, True, False]))
    np.testing.assert_array_equal([result.count, result.mean, result.var], [[2, 0], [2, 0], [1, 1]])


def test_a_value_whose_square_overflows_leaves_the_moments_usable():
    result = absorb(Moments.empty(()), np.float32([[1, 3], [1e30, 2], [1, 3]]))
    np.testing.assert_allclose([result.mean, result.var], [2, 1])


def test_pooling_weighs_each_instance_by_its_count():
    values = np.float32([[[1], [2], [6]], [[10], [np.nan], [np.nan]], [[np.nan]] * 3])
    each = jax.vmap(absorb, (None, 0))(Moments.empty(()), values)
    result = jax.jit(lambda m: m.pooled(1))(each)
    seen = [1, 2, 6, 10]
    np.testing.assert_allclose(
        [result.count, result.mean, result.var], [4, np.mean(seen), np.var(seen)], 1e-6
    )
