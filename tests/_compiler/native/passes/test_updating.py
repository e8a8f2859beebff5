"""What the pass `update` makes of a small program, and that the results stay the same."""

import jax.numpy as jnp
import pytest

from enfold._compiler.native.passes.updating import update
from tests._compiler.native.passes.regions import FLAGS, INDICES, MAPS, folded, names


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
