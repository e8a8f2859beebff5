"""The functions that a random program calls, besides JAX's own."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from enfold._compiler.entry import apply_where
from enfold._compiler.versions import enable_x64
from tests._compiler.native.compare import routine


def values(seed, dtype, shape, batch_axes=0):
    """Mostly small numbers. Some are at the ends of their dtype, or else not finite."""
    rng = np.random.default_rng(seed)
    usual = rng.integers(-15, 16, shape)
    if dtype == "key":
        return jax.random.wrap_key_data(rng.integers(0, 2**32, (*shape, 2), np.uint32))
    if dtype == "bool":
        return np.asarray(usual > rng.choice([-13, 0, 0, 13]))
    if "float" in dtype:
        edges, is_rare = np.array([np.nan, np.inf, -np.inf]), rng.random(shape) < 0.2
        is_rare &= rng.random(shape[:batch_axes] + (1,) * len(shape[batch_axes:])) < 0.1
    else:
        edges = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 100], dtype)
        usual, is_rare = usual.astype(dtype), rng.random(shape) < 0.1
    return np.where(is_rare, rng.choice(edges, shape), usual).astype(jnp.dtype(dtype))


def noise(seed, dtype, shape):
    """Whole numbers from -7 to 7."""
    return np.random.default_rng(seed).integers(-7, 8, shape).astype(jnp.dtype(dtype))


def finite(x):
    """A kernel may skip a product with a constant 0, even if the other factor is NaN."""
    return jnp.where(jnp.isfinite(x), x, 0)


def mixed(x, seed, dtype, shape):
    """An array of whole numbers from -15 to 15 that depends on `x`, and has no pattern."""
    x = lax.rem(finite(x.astype("float32")), np.float32(9))
    return jnp.resize(x.astype(dtype), shape) + noise(seed, dtype, shape)


def digest(arrays, shape, dtype):
    """An array of this type that changes with nearly any change of any element, or of its place."""
    wide = "float32" if "float" in dtype else "int32"
    x = jnp.concatenate([finite(x.astype(wide)).ravel() for x in jax.tree.leaves(arrays)])
    x = lax.rem(x, np.array(251, wide)) * (np.arange(len(x)) % 7 + 1).astype(wide)
    rows = jnp.pad(x, (0, -len(x) % math.prod(shape))).reshape(-1, *shape)
    total = lax.rem(rows.sum(0, wide), np.array(13, wide))
    return total > 0 if dtype == "bool" else total.astype(dtype)


def repeat(count, goes_on, body, *carry):
    """A loop of `count` turns at most. On a count that is garbage, it would hardly ever end."""
    return lax.while_loop(
        lambda xs: (xs[0] != count) & goes_on(*xs),
        lambda xs: (xs[0] + 1, *body(*xs)),
        (jnp.int32(0), *carry),
    )[1:]


def scan(body, reverse, rows, *carry):
    """`body` takes and gives a row and then the carry."""

    def step(carry, row):
        row, *carry = body(row, *carry)
        return tuple(carry), row

    carry, rows = lax.scan(step, carry, rows, reverse=reverse)
    return rows, *carry


def _written_out(count, link, x):
    for _ in range(count):
        x = link(x)
    return x


# A program takes these as arguments. XLA would need exponential time and memory for some chains.
FOR_A_KERNEL = {
    "chain": _written_out,
    "restart": lambda is_done, body, *state: apply_where(is_done, body, state),
}
WITH_ROUTINES = {
    "chain": lambda count, link, x: _written_out(count, routine(link) if count < 9 else link, x),
    "restart": lambda is_done, body, *state: apply_where(is_done, routine(body), state),
}
FOR_XLA = {
    "chain": lambda count, link, x: lax.fori_loop(0, count, lambda _, x: link(x), x),
    "restart": lambda is_done, body, *state: lax.cond(is_done, body, lambda *xs: xs, *state),
}


def turns_until_zero(x, factor):
    """XLA takes a subnormal number as 0, and so it needs fewer turns than NumPy."""

    def shrink(_, carry):
        return carry[0] * factor, carry[1] + (carry[0] != 0)

    return lax.fori_loop(0, 160, shrink, (x, jnp.zeros(x.shape, "int32")))[1]


def with_older_layout(draw, key):
    with jax.threefry_partitionable(False):
        return draw(key)


def in_64_bits(fn, x):
    """`fn` gets numbers that 32 bits cannot hold."""
    with enable_x64(True):
        return (fn(x.astype("float64") + 2.0**30) % 1021).astype("float32")


def _powers_of_two(x):
    return np.diag(2.0 ** (np.arange(x.shape[-1]) % 3)).astype(x.dtype)


def definite(x, is_spoilt):
    """A matrix whose Cholesky factor is found with no rounding, or else does not exist."""
    lower = jnp.tril(x, -1) + _powers_of_two(x)
    return (lower @ lower.mT).at[..., -1, -1].add(is_spoilt * np.array(-99, x.dtype))


def solve_triangle(x, solution, **how):
    """Solve a system that has this solution. What is outside its triangle must not be read."""
    eye = np.eye(x.shape[-1], dtype=x.dtype)
    given = x * (1 - eye) + _powers_of_two(x)
    a = jnp.tril(given) if how["lower"] else jnp.triu(given)
    a = a * (1 - eye) + eye if how["unit_diagonal"] else a
    a = a.mT if how["transpose_a"] else a
    b = a @ solution if how["left_side"] else solution @ a
    return lax.linalg.triangular_solve(given, b, **how)


def solve_system(x, solution, shift):
    """Solve a system that has this solution, and that needs its rows exchanged."""
    a = jnp.roll(x + 2048 * np.eye(x.shape[-1], dtype=x.dtype), shift, -2)
    return jnp.round(jnp.linalg.solve(a, a @ solution))
