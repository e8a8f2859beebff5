"""Heavy work that all instances share is done once, outside the kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfold._compiler.entry import vmap
from enfold._compiler.native.cpu import direct
from tests._compiler.native.compare import assert_alike, normal

MATRIX, ROWS = normal(0, 40, 40) / 9 + 2 * np.eye(40, dtype=np.float32), normal(1, 6, 40)


def in_a_loop(x, matrix):
    return jax.lax.fori_loop(0, 3, lambda _, x: jnp.sort(matrix.ravel())[:40] * x, x)


CASES = {
    "sort": (lambda x, matrix: x * jnp.sort(matrix.ravel())[::40], "sort"),
    "lu": (lambda x, matrix: jnp.linalg.solve(matrix, x), "lu"),
    "product": (lambda x, matrix: (matrix @ matrix)[3] + x, "dot_general"),
    "loop": (in_a_loop, "sort"),
    "no native rule": (lambda x, matrix: x * jnp.linalg.eigvalsh(matrix @ matrix.T), "eigh"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_kernel_lacks_the_shared_operation(case, kernel_calls):
    fn, operation = CASES[case]
    expected = jax.vmap(fn, (0, None))(ROWS, MATRIX)
    assert_alike(vmap(fn, (0, None), "native")(ROWS, MATRIX), expected, 1e-4)
    assert_alike(vmap(lambda x: fn(x, jnp.asarray(MATRIX)), 0, "native")(ROWS), expected, 1e-4)
    assert [f"= {operation}" in str(jaxpr) for jaxpr, _ in kernel_calls] == [False, False]


def test_each_seed_does_its_own_shared_work(kernel_calls):
    fn, matrices = CASES["sort"][0], np.stack([MATRIX, -MATRIX])
    got = jax.jit(jax.vmap(vmap(fn, (0, None), "native"), (None, 0)))(ROWS, matrices)
    assert_alike(got, jax.vmap(jax.vmap(fn, (0, None)), (None, 0))(ROWS, matrices))
    assert [("= sort" in str(jaxpr), size) for jaxpr, size in kernel_calls] == [(False, 12)]


def test_a_direct_call_does_it_when_it_is_made():
    traced = direct.trace(lambda x: [x * jnp.sort(jnp.ravel(MATRIX))[::40]], ROWS[0])
    assert "= sort" not in str(traced.closed)
    got = jax.core.eval_jaxpr(traced.closed.jaxpr, traced.closed.consts, ROWS[0], *traced.shared)
    assert_alike(got, [ROWS[0] * np.sort(MATRIX.ravel())[::40]])
