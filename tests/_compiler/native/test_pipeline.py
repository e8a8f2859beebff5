"""Each pass alone: what it makes of a small program, and that the results stay the same."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from enfold._compiler.native.choice import choose
from enfold._compiler.native.frontend.flattening import flatten
from enfold._compiler.native.options import PASSES, compiling, options
from enfold._compiler.native.passes.branching import branch
from enfold._compiler.native.passes.folding import fold
from enfold._compiler.native.passes.updating import update
from tests._compiler.native.compare import assert_alike, check, draw, natively, normal, places

SIZE = 19
FLAGS, OTHERS = draw(0, bool, SIZE), draw(1, bool, SIZE)
ROWS, MAPS = normal(2, SIZE, 200), places(3, 50, SIZE, 5, 8, 9)
INDICES = [places(seed, length, SIZE) for seed, length in enumerate(MAPS.shape[1:])]


def folded(fn, *batches):
    check(fn, *batches, quickly=True)
    return fold(flatten(jax.make_jaxpr(fn)(*(x[0] for x in batches))))


def names(region):
    return [op.name for op in region.ops]


def depths(region, name, depth=0):
    """For each operation of that name, the branches and loops around it."""
    inner = [n for op in region.ops for x in op.regions for n in depths(x, name, depth + 1)]
    return [depth] * names(region).count(name) + inner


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


def two_versions(flag, x, k, i, j):
    mined, built = x.at[k, i, j].set(1), x.at[k, j, i].add(2).at[0, 0, 0].set(x[k, i, j])
    return jnp.where(flag, mined, built), mined[k, i, 0] + built[k, j, i]


def row_put_back(flag, x, k, i, j):
    return x.at[k].set(jnp.where(flag, x[k].at[i, j].set(7), x[k]))


def masked(flag, x, k, i, j):
    rows, columns = jnp.arange(8)[:, None], jnp.arange(9)
    return jnp.where((rows == i) & (columns == j), 7, x[0])


@pytest.mark.parametrize(("fn", "puts"), [(two_versions, 3), (row_put_back, 1), (masked, 1)])
def test_update_writes_only_the_cells_that_change(fn, puts):
    region = update(folded(fn, FLAGS, MAPS, *INDICES))
    large = {op.name for op in region.ops if op.outputs[0].size > 32}
    assert large <= {"put", "slice", "squeeze", "reshape"}
    assert names(region).count("put") == puts


def test_update_leaves_a_row_that_goes_to_another_place():
    def fn(x, k, i, j):
        return x.at[j].set(x[k].at[i, j].set(7))

    assert "put" not in names(update(folded(fn, MAPS, *INDICES)))


@pytest.mark.parametrize("name", PASSES)
def test_each_pass_can_be_left_out_and_dumped(name, tmp_path, monkeypatch):
    def fn(flag, x, *indices):
        return row_put_back(flag, x, *indices), jnp.where(flag, jnp.sin(x).sum(), 0)

    with compiling(4, dump=tmp_path / "all"):
        expected = natively(fn, FLAGS, MAPS, *INDICES)
    monkeypatch.setenv("ENFOLD_NATIVE_WITHOUT", name)
    monkeypatch.setenv("ENFOLD_NATIVE_DUMP", str(tmp_path / "others"))
    assert_alike(natively(fn, FLAGS, MAPS, *INDICES), expected)
    every, others = (
        {x.suffix[3:]: x.read_text() for x in y.iterdir()} for y in sorted(tmp_path.iterdir())
    )
    assert every.keys() == {"flatten", "fold", "update", "branch", "emit", "lanes"}
    assert "= put(" in every["update"]
    assert "<4 x float>" in every["lanes"]
    assert name not in others


def test_an_unknown_pass_is_refused(monkeypatch):
    monkeypatch.setenv("ENFOLD_NATIVE_WITHOUT", "fold,lazy")
    with pytest.raises(ValueError, match="no pass 'lazy'"):
        options()


def test_auto_leaves_large_products_of_matrices_to_xla():
    def choice(side, size):
        weights = np.ones((side, side), np.float32)
        return choose(jax.make_jaxpr(lambda x: jnp.tanh(x @ weights))(weights[0]), size)

    assert [choice(8, 256).backend, choice(128, 1).backend] == ["native", "native"]
    assert choice(128, 256).backend == "xla"
    assert "matrices" in choice(128, 256).reason


def test_what_would_overflow_the_stack_or_an_index_is_refused():
    huge = jax.make_jaxpr(lambda x: x + 1)(jax.ShapeDtypeStruct((2**27,), np.int8))
    assert "more than 67,108,864 elements" in choose(huge, 1).reason

    def fn(x):
        steps = [x := x * x for _ in range(600)]
        return sum(reversed(steps))

    with jax.enable_x64(), compiling(16), pytest.raises(NotImplementedError, match="stack"):
        natively(fn, np.ones((1, 32)))
