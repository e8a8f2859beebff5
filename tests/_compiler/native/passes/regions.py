"""Inputs for the tests of single passes, and questions about what a pass has made."""

import jax

from enfold._compiler.native.frontend.flattening import flatten
from enfold._compiler.native.passes.folding import fold
from tests._compiler.native.compare import check, draw, normal, places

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
