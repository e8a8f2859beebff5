"""Expansions of the factorisations and solves that physics engines use on small matrices."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from enfold._compiler.native.frontend.functions import as_jax_defines
from enfold._compiler.native.ir.code import refusal


def _for_each_matrix(fn: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arrays: Array, **params: Any) -> Any:
        batch = arrays[0].shape[:-2]
        if not batch:
            return fn(*arrays, **params)
        stacks = [x.reshape(math.prod(batch), *x.shape[-2:]) for x in arrays]
        results = lax.map(lambda matrices: fn(*matrices, **params), stacks)
        return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), results)

    return run


def _cholesky(a: Array) -> Array:
    """All NaN if the matrix is not positive definite."""
    if not a.size:
        return a
    places = jnp.arange(len(a))

    def add_column(j: Array, lower: Array) -> Array:
        column = a[:, j] - lower @ lower[j]
        return lower.at[:, j].set(jnp.where(places >= j, column / jnp.sqrt(column[j]), 0))

    lower = lax.fori_loop(0, len(a), add_column, jnp.zeros_like(a))
    return jnp.where(jnp.isnan(lower).any(), jnp.nan, lower)


def _triangular_solve(
    a: Array,
    b: Array,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: Any,
) -> Array:
    if not b.size:
        return b
    if transpose_a == left_side:
        a, lower = a.T, not lower
    b, places = b if left_side else b.T, jnp.arange(len(a))

    def solve_row(x: Array, i: Array) -> tuple[Array, None]:
        row = b[i] - jnp.where(places < i if lower else places > i, a[i], 0) @ x
        return x.at[i].set(row if unit_diagonal else row / a[i, i]), None

    x = lax.scan(solve_row, jnp.zeros_like(b), places, reverse=not lower)[0]
    return x if left_side else x.T


def _swap(x: Array, i: Array, j: Array) -> Array:
    return x.at[i].set(x[j]).at[j].set(x[i])


def _lu(a: Array) -> tuple[Array, Array, Array]:
    """Gaussian elimination with partial pivoting."""
    rows, columns = (jnp.arange(n, dtype=jnp.int32) for n in a.shape)
    if not a.size:
        return a, rows[:0], rows

    def eliminate(carry: tuple[Array, Array], k: Array) -> Any:
        pivot = lax.argmax(jnp.where(rows >= k, jnp.abs(carry[0][:, k]), -1), 0, jnp.int32)
        a, order = map(functools.partial(_swap, i=k, j=pivot), carry)
        factors = jnp.where((rows > k) & (a[k, k] != 0), a[:, k] / a[k, k], 0)
        a -= jnp.outer(factors, jnp.where(columns > k, a[k], 0))
        return (a.at[:, k].set(jnp.where(rows > k, factors, a[:, k])), order), pivot

    (a, order), pivots = lax.scan(eliminate, (a, rows), rows[: len(columns)])
    return a, pivots, order


def _qr(a: Array, pivoting: bool, full_matrices: bool, **_: Any) -> tuple[Array, Array]:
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
