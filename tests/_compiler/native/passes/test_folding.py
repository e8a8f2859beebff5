"""What the pass `fold` makes of a small program, and that the results stay the same."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests._compiler.native.compare import check
from tests._compiler.native.passes.regions import FLAGS, ROWS, depths, folded, names


def test_fold_computes_constants_and_drops_what_changes_nothing():
    def fn(x):
        weights = jnp.concatenate([jnp.arange(150.0), -jnp.ones(50)])[::1] * 2 + 1
        chosen = jnp.where(jnp.float32(2) > 1, x * 1 + 0, jnp.cos(x))
        return lax.cond(jnp.int32(3) == 3, jnp.sin, jnp.exp, chosen) * weights

    assert names(folded(fn, ROWS)) == ["sin", "mul"]


def test_fold_computes_nothing_twice_and_keeps_the_nan_of_a_product_with_zero():
    x = np.where(FLAGS[:, None], np.inf, ROWS)
    region = folded(lambda x: (jnp.tanh(x) - jnp.tanh(x), x * 0), x)
    assert names(region) == ["tanh", "sub", "mul"]


def test_a_loop_loses_the_carry_and_the_rows_that_nobody_reads():
    def fn(x):
        step = lambda carry, row: ((carry[0] + row, jnp.sin(carry[1])), jnp.cos(row))  # noqa: E731
        return lax.scan(step, (x[0], x[1]), x)[0][0]

    region = folded(fn, ROWS)
    assert depths(region, "add") == [1]
    assert depths(region, "sin") == depths(region, "cos") == []


@pytest.mark.parametrize("count", [33, 70, 300])
def test_constants_are_folded_however_many_an_operation_takes(count):
    def fn(x):
        cases = [functools.partial(jnp.full, 3, n / 2) for n in range(count)]
        chosen = jax.vmap(lambda i: lax.switch(i, cases))(jnp.array([-1, 5, count - 2, 999]))
        return chosen * x, jnp.stack([case() for case in cases]) * x

    assert "select_n" not in names(folded(fn, ROWS[:, 0]))


def test_a_mask_hides_nan_where_it_does_in_xla():
    def fn(x, mask):
        return x * mask, mask[0] * x[0], x * mask[0], jax.grad(lambda x: 0 * x.max())(x)

    x = np.array([[np.nan, np.inf, -2], [1, np.nan, 3]], np.float32)
    check(fn, x, np.array([[False, False, True], [True, False, False]]))
