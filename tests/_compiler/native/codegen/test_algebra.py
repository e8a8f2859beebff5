"""Products, factorisations and solves: in tiles, in vectors along rows, and written out."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from enfold._compiler.native.options import compiling
from tests._compiler.native.compare import assert_alike, natively, normal

FORMS = [{"lanes": 1}, {"lanes": 8}, {"lanes": 4, "unrolled": True}]


def check_forms(fn, *args, tolerance=2e-4):
    expected = jax.jit(jax.vmap(fn))(*args)
    for form in FORMS:
        with compiling(**form):
            assert_alike({str(form): natively(fn, *args)}, {str(form): expected}, tolerance)


def last_stage(folder, stage):
    return next(folder.glob(f"*-{stage}")).read_text()


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 70, 3), (1, 5, 131), (37, 9, 1), (2, 11, 17), (5, 3, 50), (13, 21, 7)]
)
def test_products_of_every_layout(m, k, n):
    weights = normal(3, k, n)

    def fn(a, b, c):
        batched = jnp.stack([a, -a]) @ jnp.stack([b, 2 * b])
        return a @ b, a @ c.T, a[::-1] @ b[:, ::-1], jnp.sin(a) @ weights, (b.T @ a.T).T, batched

    check_forms(fn, normal(0, 3, m, k), normal(1, 3, k, n), normal(2, 3, n, k))


@pytest.mark.parametrize(("k", "n"), [(9, 5), (14, 14), (40, 19)])
def test_only_a_symmetric_product_is_mirrored(k, n, tmp_path):
    def symmetric(j, w):
        return (j.T * w * (w > 0)) @ j, j @ j.T, j.T @ (w[:, None] * j)

    def others(j, w):
        square = j[:n]
        return (j * w[:n]).T @ j, square @ square, (square * square.T).T @ square, j.T @ (j + 1)

    args = normal(0, 3, k, n), normal(1, 3, k)
    check_forms(lambda *xs: (symmetric(*xs), others(*xs)), *args)
    for fn, count in (symmetric, 3), (others, 0):
        with compiling(dump=tmp_path / fn.__name__):
            natively(fn, *args)
        assert last_stage(tmp_path / fn.__name__, "structure").count("is_symmetric") == count


def jacobian(signs, rows):
    """A diagonal, above rows of which a constant mask keeps a half."""
    n = len(signs)
    diagonal = jnp.zeros((n, n)).at[np.arange(n), np.arange(n)].set(signs)
    return jnp.concatenate([diagonal, rows[:3] * (np.arange(n) % 2), rows[3:]])


def test_a_product_with_sparse_and_dense_rows():
    def fn(signs, rows, x):
        j = jacobian(signs, rows)
        return j.T @ j, j @ x, j.T @ (j @ x), j.T @ jnp.concatenate([j[:, :1] + 1, j], 1)

    check_forms(fn, normal(0, 5, 20), normal(1, 5, 9, 20), normal(2, 5, 20))


def test_constant_zeros_cost_a_product_nothing(tmp_path):
    def fn(signs, rows):
        j = jacobian(signs, rows)
        return j.T @ j

    with compiling(4, dump=tmp_path, unrolled=True):
        natively(fn, normal(0, 5, 20), normal(1, 5, 3, 20))
    assert len(re.findall("fmul", last_stage(tmp_path, "lanes"))) == 20 + 3 * (10 * 11 // 2)


def test_only_a_product_leaves_out_zero_times_infinity():
    mask = np.eye(8, dtype=np.float32)
    x = np.array([[np.inf, *range(1, 8)]], np.float32)
    with compiling(4, unrolled=True):
        product, elements = natively(lambda x: (mask @ x, mask * x), x)
    np.testing.assert_array_equal(product, x)
    assert np.isnan(elements[0, 1:, 0]).all()


@pytest.mark.parametrize("n", [1, 2, 7, 13, 35])
def test_factors_and_solves(n):
    def fn(a, b):
        definite = a @ a.T / n + jnp.eye(n)
        factor = jax.scipy.linalg.cho_factor(definite)
        triangle = a / n + 2 * jnp.eye(n)
        solves = [
            lax.linalg.triangular_solve(triangle, b, left_side=True, lower=True),
            lax.linalg.triangular_solve(triangle, b.T, unit_diagonal=True, transpose_a=True),
            jax.scipy.linalg.cho_solve(factor, b[:, 0]),
            jnp.linalg.solve(definite[::-1], b),
        ]
        spoilt = jnp.linalg.cholesky(definite.at[n // 2, n // 2].set(a[0, 0]))
        return factor[0], solves, jnp.isnan(spoilt), lax.linalg.lu(definite[::-1, : n // 2 + 1])

    check_forms(fn, normal(0, 5, n, n), normal(1, 5, n, 21))


@pytest.mark.parametrize(("count", "k"), [(100, 8), (1000, 5), (1025, 40), (67, 1)])
def test_the_best_few_of_many_keep_the_order_of_ties(count, k):
    ties = np.random.default_rng(0).integers(0, 3, (3, count), np.int8)
    lowest = np.where(np.arange(count) == 50, ties, -128).astype(np.int8)
    floats = np.where(ties == 0, -np.inf, normal(0, 3, count).round(1) + 9).astype(np.float32)
    floats[0, 7] = np.nan

    def fn(*xs):
        return [lax.top_k(x, k) for x in (*xs, jnp.stack(xs[:2]))]

    check_forms(fn, ties, lowest, floats, tolerance=0)
