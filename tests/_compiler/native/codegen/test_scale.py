"""Long sums keep their accuracy, and deep or large programs compile."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from enfold._compiler.native.options import compiling
from tests._compiler.native.compare import check, in_kernel, natively, normal, places


@pytest.fixture(params=[1, 8])
def in_lanes(request):
    with compiling(request.param):
        yield


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_sums_of_16_bit_floats_do_not_stall(dtype, in_lanes):
    def fn(x):
        image, window = x.reshape(1, 1, 64, 64), (1, 1, 64, 64)
        sums = [x.sum(), lax.reduce_sum(x, [0]), x @ x, jnp.cumsum(x)[-1], x.mean() * 4096]
        sums.append(lax.reduce_sum(x[:1024], [0]) * 4)
        sums.append(lax.reduce_window(image, np.array(0, dtype), lax.add, window, window, "VALID"))
        return [*sums, lax.conv(image, image, (1, 1), "VALID")]

    totals = natively(fn, np.ones((2, 4096), dtype))
    assert [float(x.ravel()[1]) for x in totals] == [4096] * 8


def test_a_short_sum_or_a_long_product_of_16_bit_floats_is_rounded_once(in_lanes):
    def fn(x, factors):
        return lax.reduce_sum(x, [0]), jnp.cumsum(x)[-1], jnp.cumprod(factors)[-1]

    x, factors = np.array([[256] + [1] * 16]), np.full((1, 300), 1 + 2**-7)
    got = natively(fn, x.astype(jnp.bfloat16), factors.astype(jnp.bfloat16))
    np.testing.assert_allclose(np.float64(got).ravel(), [272, 272, factors.prod()], rtol=2**-8)


def test_sums_of_three_million_floats(in_lanes):
    def fn(x):
        columns, image = x.reshape(-1, 2).sum(0).sum(), x.reshape(1500, 2000)
        pooled = lax.reduce_window(image, 0.0, lax.add, image.shape, (1, 1), "VALID")[0, 0]
        running = jnp.cumsum(x)[-1], jnp.exp(lax.cumlogsumexp(jnp.log(x))[-1])
        return x.sum(), x.mean() * x.size, x @ jnp.ones_like(x), columns, pooled, *running

    x = np.full((1, 3_000_000), 0.1, np.float32)
    np.testing.assert_allclose(np.ravel(natively(fn, x)), 300_000, rtol=1e-4)


@pytest.mark.parametrize("count", [160, pytest.param(1500, marks=pytest.mark.long)])
def test_a_long_chain_of_operations(count):
    def fn(x):
        for _ in range(count):
            x = x * 0.99 + 0.01
        return x

    x = normal(0, 3, 64)
    np.testing.assert_allclose(natively(fn, x), fn(np.float64(x)), atol=1e-4)


def test_a_convolution_and_a_window_of_19_by_19():
    def fn(x, w):
        largest = lax.reduce_window(x, -np.inf, lax.max, w.shape, (1, 1), "SAME")
        return jax.scipy.signal.convolve2d(x, w, "same"), largest

    check(fn, normal(0, 3, 32, 32), normal(1, 3, 19, 19), tolerance=1e-4)


def test_three_hundred_indexed_updates():
    def fn(x, indices):
        for n in range(300):
            x = x.at[indices[n]].add(n)
        return x

    x, indices = np.zeros((3, 64), np.int32), places(0, 64, 3, 300) % 64
    expected = [np.bincount(row, np.arange(300), 64) for row in indices]
    np.testing.assert_array_equal(natively(fn, x, indices), expected)


def test_threads_that_compile_the_same_kernel_at_once():
    start, x = threading.Barrier(4), normal(0, 5, 50)

    def run(_):
        traced = jax.jit(lambda x: in_kernel(lambda row: jnp.sort(row) + 18, x)).trace(x)
        start.wait()
        return traced.lower().compile()(x)

    with ThreadPoolExecutor(start.parties) as pool:
        for result in pool.map(run, range(start.parties)):
            np.testing.assert_array_equal(result, np.sort(x) + 18)


def test_a_vmap_over_no_seeds():
    def run(key):
        return in_kernel(lambda key: jax.random.normal(key, (3,)), jax.random.split(key, 4))

    assert jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), 0)).shape == (0, 4, 3)
