"""What the pass `branch` makes of a small program, and that the results stay the same."""

import jax.numpy as jnp
from jax import lax

from enfold._compiler.native.passes.branching import branch
from tests._compiler.native.passes.regions import FLAGS, OTHERS, ROWS, depths, folded, names


def test_selects_on_one_flag_share_one_branch():
    def fn(flag, x):
        costly = jnp.sin(x)
        return jnp.where(flag, costly.max(), 0), jnp.where(flag, costly * 2, x), jnp.cos(x)

    region = branch(folded(fn, FLAGS, ROWS))
    assert sorted(names(region)) == ["cond", "cos"]
    assert depths(region, "sin") == [1]
    assert depths(region, "select_n") == []


def test_the_cheap_side_of_an_and_guards_the_costly_side_and_what_follows():
    def fn(flag, x):
        found = jnp.sin(x).max()
        return jnp.where((found > 0.9999) & flag, (jnp.cos(x) * found).min(), 0)

    region = branch(folded(fn, FLAGS, ROWS))
    assert (depths(region, "sin"), depths(region, "cos")) == ([1], [2])


def test_work_that_two_rare_events_share_goes_into_both():
    def fn(a, b, x):
        return jnp.where(a, jnp.sin(x).max(), 0), jnp.where(b, jnp.sin(x).min(), 0)

    assert depths(branch(folded(fn, FLAGS, OTHERS, ROWS)), "sin") == [1, 1]


def test_work_that_is_cheap_or_needed_anyway_gets_no_branch():
    def fn(flag, x):
        return jnp.where(flag, jnp.cos(x[0]), x[1]), jnp.where(flag, jnp.sin(x)[0], 0), jnp.sin(x)

    assert depths(branch(folded(fn, FLAGS, ROWS)), "cond") == []


def test_a_loop_never_runs_on_an_operand_that_was_skipped():
    def fn(a, b, x):
        stride = 1 + (jnp.sin(x).max() > 2)  # With 0, the loop would not end.
        count = lax.while_loop(lambda n: n < 5, lambda n: n + stride, 0)
        return jnp.where(a & b, count, -1), jnp.where(a, stride, 0), jnp.where(b, jnp.cos(x), x)

    assert depths(branch(folded(fn, FLAGS, OTHERS, ROWS)), "while")[0] > 0
