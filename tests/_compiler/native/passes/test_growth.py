"""The passes do work in proportion to the program, and do not recurse along it."""

import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from enfold._compiler.native import pipeline
from enfold._compiler.native.frontend.flattening import flatten
from enfold._compiler.native.ir.program import describe
from enfold._compiler.native.passes.deferring import defer
from enfold._compiler.native.passes.refilling import refill
from tests._compiler.native.compare import natively, normal


def diamonds_of_masks(count, x):
    mask = jnp.arange(len(x)) == x[0].astype(int)
    for _ in range(count):
        mask = lax.bitwise_and(mask, lax.bitwise_and(mask, x > -1))
    return jnp.where(mask, 7, x)


def chain_of_flags(count, x):
    flag = x[0] < 9
    for n in range(count):
        flag &= lax.index_in_dim(x, n % len(x), keepdims=False) < n + 1
    return jnp.where(flag, jnp.sort(x), x)


def chain_of_reshapes(count, x):
    cells = []
    for _ in range(count):
        x = lax.squeeze(lax.expand_dims(x, [0]), [0])
        cells.append(lax.slice(x, [1], [2]))
    return jnp.concatenate(cells)


def chain_of_selects(count, x):
    for n in range(count):
        x = lax.select(x[0] > n, lax.dynamic_update_slice(x, x[1:2], [n % 9]), x)
    return x


def chain_that_two_branches_read(count, x):
    y = x
    for _ in range(count):
        y = lax.max(-y, x)
    return lax.cond(x[0] > 0, y.max, lambda: x[0]), lax.cond(x[1] > 0, y.min, lambda: x[1])


def carries_that_feed_each_other(count, x):
    def shift(cells, row):
        return [*map(lax.neg, cells[1:]), row], None

    return lax.scan(shift, [x[0]] * count, x)[0][0]


def carries_on_which_a_loop_ends(count, x):
    def shift(cells):
        return [*map(lax.neg, cells[1:]), cells[-1] + jnp.abs(x).sum()]

    return lax.while_loop(lambda cells: abs(cells[0]) < 9, shift, [np.float32(0)] * count)[0]


def nested_loops(count, x):
    def loop(depth, a, b):
        if not depth:
            return b, a + 1
        return lax.scan(lambda carry, _: (loop(depth - 1, *carry)[::-1], None), (a, b), length=2)[0]

    return loop(count // 25, x, -x)[0]


PROGRAMS = [
    diamonds_of_masks,
    chain_of_flags,
    chain_of_reshapes,
    chain_of_selects,
    chain_that_two_branches_read,
    carries_that_feed_each_other,
    carries_on_which_a_loop_ends,
    nested_loops,
]


def calls_in_the_passes(jaxpr):
    counter = itertools.count()
    sys.setprofile(lambda *_: next(counter))
    try:
        describe(region := flatten(jaxpr))
        for apply in pipeline._PASSES.values():
            region = apply(region)
        defer(region, ())
        refill(region, [1])
    finally:
        sys.setprofile(None)
    return next(counter)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_work_grows_no_faster_than_the_program(program):
    def calls(count):
        return calls_in_the_passes(jax.make_jaxpr(lambda x: program(count, x))(normal(0, 40)))

    # The first also pays for what JAX does only once. Each level of a nest may look at those in it.
    short = calls(200)
    assert calls(600) < (9 if program is nested_loops else 4) * short


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_long_program_runs(program):
    x, count = normal(0, 2, 40), 600 if program is diamonds_of_masks else 100
    got = natively(lambda x: program(count, x), x)
    expected = jax.vmap(lambda x: program(count, x))(x)
    np.testing.assert_allclose(got, expected, 1e-5)
