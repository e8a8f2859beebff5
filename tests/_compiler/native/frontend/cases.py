"""How the files of cases add them to `CASES`."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float16, jnp.bfloat16, np.float32, np.float64]
SHAPES = [(3, 4), (9, 11)]
COMPARISONS = "eq ne lt le gt ge max min"
KEY = jax.random.key(7)
CASES = {}


def by_name(names, *args):
    """Those of the functions that this version of JAX has."""
    return {name: getattr(lax, name)(*args) for name in names.split() if hasattr(lax, name)}


def cases(x64=False, **grid):
    """Add a case to `CASES` for each combination of the arguments."""

    def register(make):
        for values in itertools.product(*grid.values()):
            labels = (str(getattr(x, "__name__", x)).replace(" ", "") for x in values)
            chosen = dict(zip(grid, values, strict=True))
            CASES["-".join([make.__name__, *labels])] = functools.partial(make, **chosen), x64

    return register


def case(fn, *args, **how):
    """The arguments of `check`."""
    return fn, args, how
