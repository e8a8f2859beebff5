"""The passes on scans: what waits for the last round, and what is unrolled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from enfold._compiler.native.frontend.flattening import flatten
from enfold._compiler.native.ir.program import all_ops
from enfold._compiler.native.passes.branching import branch
from enfold._compiler.native.passes.folding import fold
from enfold._compiler.native.passes.looping import loop
from enfold._compiler.native.passes.unrolling import unroll
from tests._compiler.native.compare import check, normal


def with_a_sensor(length, reverse):
    def fn(x, sensor):
        def substep(carry, row):
            x = carry[0] * 0.5 + row
            return (x, jnp.sin(jnp.outer(x, x))), x.sum()

        return lax.scan(substep, (x, sensor), jnp.arange(length) / 4, reverse=reverse)

    return fn


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 3])
def test_a_carry_that_no_round_reads_is_that_of_the_last(length, reverse):
    check(with_a_sensor(length, reverse), normal(0, 5, 12), normal(1, 5, 12, 12))


def test_its_work_lies_in_a_branch():
    region = flatten(jax.make_jaxpr(with_a_sensor(3, False))(normal(0, 12), normal(1, 12, 12)))
    (scan,) = (op for op in branch(fold(loop(region))).ops if op.name == "scan")
    assert "sin" not in [op.name for op in scan.regions[0].ops]
    assert "sin" in [op.name for op in all_ops(scan.regions[0])]


@pytest.mark.parametrize(("side", "limit"), [(6, 2**14), (64, 2**9)])
def test_unrolled_code_grows_no_faster_than_the_program(side, limit):
    def substep(carry, _):
        x, matrix = carry
        for _ in range(150):
            matrix, x = jnp.abs(matrix), jnp.abs(x)
        return (x, matrix @ matrix), None

    args = np.ones(3, np.float32), normal(0, side, side)
    region = flatten(jax.make_jaxpr(lambda *xs: lax.scan(substep, xs, length=2)[0])(*args))
    assert unroll(region).ops[0].params["limit"] == limit
