"""Running a function through a kernel and through `jax.vmap`, on the same inputs."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfold._compiler.native.options import compiling

LANES = [1, 4, 8, 16]
OPTIMISER = {"xla_backend_optimization_level": 3}
EMITTERS = {"xla_cpu_use_fusion_emitters": True} if jax.__version_info__ < (0, 11) else {}


def broadcast(x, shape, axes):
    """`lax.broadcast_in_dim`, with axes in any order. An older JAX takes only sorted ones."""
    if jax.__version_info__ < (0, 10):
        x, axes = jnp.transpose(x, np.argsort(axes)), sorted(axes)
    return jax.lax.broadcast_in_dim(x, shape, axes)


def without_keys(x):
    return jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x


def as_numpy(x):
    return np.asarray(without_keys(x))


def assert_alike(got, expected, tolerance=1e-5):
    """Integers and keys bit for bit, floats to rounding."""
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for (path, a), b in zip(jax.tree.leaves_with_path(got), jax.tree.leaves(expected), strict=True):
        where = jax.tree_util.keystr(path)
        assert (a.shape, a.dtype) == (b.shape, b.dtype), where
        if not jnp.issubdtype(a.dtype, jnp.floating):
            np.testing.assert_array_equal(as_numpy(a), as_numpy(b), where)
            continue
        near = max(tolerance, 2 * float(jnp.finfo(a.dtype).eps)) if tolerance else 0
        a, b = (np.asarray(x).astype(np.float64) for x in (a, b))
        np.testing.assert_allclose(a, b, rtol=near, atol=near, err_msg=where)


def optimised(fn, quickly=False):
    """`jax.jit(fn)` as users have it, whatever `tests/conftest.py` has turned off.

    `quickly` keeps the optimiser but not XLA's newer emitters, which triple the time to compile.
    """
    return jax.jit(fn, compiler_options=OPTIMISER | ({} if quickly else EMITTERS))


def in_kernel(fn, *args):
    """`jax.vmap(fn)(*args)` as a kernel, in a function that is being traced."""
    from enfold._compiler.native.call import call_instance  # It needs llvmlite.

    return jax.vmap(lambda *xs: call_instance("native", True, pytest.fail, fn, *xs))(*args)


def routine(fn):
    """`fn`, marked as an adapter marks a suite's reset."""

    def suite_reset(*args):
        return fn(*args)

    return jax.jit(suite_reset)


def natively(fn, *args):
    return jax.jit(lambda *xs: in_kernel(fn, *xs))(*args)


def check(fn, *args, tolerance=1e-5, quickly=False, every_width=False):
    """One instance at a time, and in lanes, a kernel gives what XLA gives.

    To save time, each function and type of arguments gets only one number of lanes. With
    `every_width`, it gets all, and the unrolled form as well.
    """
    expected = optimised(jax.vmap(fn), quickly)(*args)
    types = [f"{x.dtype}{x.shape}" for x in jax.tree.leaves(args)]
    turn = zlib.crc32(f"{getattr(fn, '__qualname__', '')}{types}".encode())
    forms = [{"lanes": 1}, {"lanes": LANES[1 + turn % len(LANES[1:])]}]
    if every_width:
        forms = [*({"lanes": lanes} for lanes in LANES), forms[1] | {"unrolled": True}]
    for form in forms:
        with compiling(**form):
            assert_alike({str(form): natively(fn, *args)}, {str(form): expected}, tolerance)


def draw(seed, dtype, *shape):
    """Half ordinary values, and half those at the edges of the dtype."""
    rng = np.random.default_rng(seed)
    if dtype is bool:
        return rng.random(shape) < 0.5
    if jnp.issubdtype(dtype, jnp.floating):
        largest = float(jnp.finfo(dtype).max)
        edges = np.array([0, -0.0, 1, -1, 0.5, 2.5, np.nan, np.inf, -np.inf, largest / 2**20, -6e4])
        usual = rng.normal(size=shape) * 3
    else:
        limits = np.iinfo(dtype)
        edges = np.array([0, 1, limits.bits, limits.min, limits.max, -(limits.min < 0)], dtype)
        usual = rng.integers(-9, 40, shape).astype(dtype)
    return np.where(rng.random(shape) < 0.5, usual, rng.choice(edges, shape)).astype(dtype)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def places(seed, length, *shape):
    """Indices, of which some are out of range on either side."""
    return np.random.default_rng(seed).integers(-length - 3, length + 3, shape, np.int32)
