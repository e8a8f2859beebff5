"""Expansions of the factorisations and solves that physics engines use on small matrices."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from enfold._compiler.native.frontend import algebra
from enfold._compiler.native.frontend.functions import as_jax_defines, widened
from enfold._compiler.native.ir.code import refusal


def _for_each_matrix(fn: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arrays: Array, **params: Any) -> Any:
        if jnp.iscomplexobj(arrays[0]):
            raise refusal(f"the dtype {arrays[0].dtype}")
        batch = arrays[0].shape[:-2]
        if not batch:
            return fn(*arrays, **params)
        stacks = [x.reshape(math.prod(batch), *x.shape[-2:]) for x in arrays]
        results = lax.map(lambda matrices: fn(*matrices, **params), stacks)
        return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), results)

    return run


def _cholesky(a: Array) -> Array:
    return algebra.cholesky(a.astype(widened(a.dtype))).astype(a.dtype) if a.size else a


def _triangular_solve(
    a: Array,
    b: Array,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
) -> Array:
    if not b.size:
        return b
    if transpose_a == left_side:
        a, lower = a.T, not lower
    solve, dtype = algebra.unit_solve if unit_diagonal else algebra.solve, b.dtype
    a, b = a.astype(widened(dtype)), (b if left_side else b.T).astype(widened(dtype))
    x = solve(a, b) if lower else jnp.flip(solve(jnp.flip(a), jnp.flip(b, 0)), 0)
    return (x if left_side else x.T).astype(dtype)


def _lu(a: Array) -> tuple[Array, Array, Array]:
    rows = jnp.arange(len(a), dtype=jnp.int32)
    if not a.size:
        return a, rows[:0], rows
    dtype = widened(a.dtype)
    numbered = jnp.concatenate([a.astype(dtype), rows.astype(dtype)[:, None]], 1)
    done = algebra.lu(jnp.concatenate([numbered, jnp.zeros_like(numbered[:1])]))
    pivots, order = done[-1, : min(a.shape)], done[:-1, -1]
    return done[:-1, :-1].astype(a.dtype), pivots.astype(jnp.int32), order.astype(jnp.int32)


def _qr(a: Array, pivoting: bool, full_matrices: bool) -> tuple[Array, Array]:
    """Householder's reflections, with LAPACK's signs."""
    if pivoting:
        raise refusal("the operation qr with pivoting")
    rows, count = jnp.arange(len(a)), min(a.shape)

    def reflect(k: Array, factors: tuple[Array, Array]) -> tuple[Array, Array]:
        q, r = factors
        column = jnp.where(rows >= k, r[:, k], 0)
        column /= jnp.abs(column).max()  # Its squares neither overflow nor vanish.
        length = jnp.copysign(jnp.sqrt(column @ column), column[k])
        v = column.at[k].add(length) / jnp.sqrt(length * (length + column[k]))
        v = jnp.where(((rows > k) & (r[:, k] != 0)).any(), v, 0)
        return q - jnp.outer(q @ v, v), r - jnp.outer(v, v @ r)

    q, r = jnp.eye(len(a), dtype=a.dtype), a
    q, r = lax.fori_loop(0, count, reflect, (q, r)) if count else (q, r)
    return (q, jnp.triu(r)) if full_matrices else (q[:, :count], jnp.triu(r[:count]))


_FROM_JAX = "lu_pivots_to_permutation", "symmetric_product"
EXPANSIONS = {
    **{name: as_jax_defines(name) for name in _FROM_JAX},
    "qr": _for_each_matrix(_qr),
    "cholesky": _for_each_matrix(_cholesky),
    "triangular_solve": _for_each_matrix(_triangular_solve),
    "lu": _for_each_matrix(_lu),
}
