"""The suites' spaces as enfold's."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import PyTree, Shape
from enfold.spaces import (
    Continuous,
    Discrete,
    PyTreeSpace,
    Space,
    as_space,
    flatten_space,
    integer_range,
    namespace,
)


def box(low: Any, high: Any, shape: Shape, dtype: Any) -> Space:
    """Arrays between inclusive bounds: `Continuous` for a float dtype, else `Discrete`.

    A bound that an integer dtype cannot hold, such as infinity, becomes the dtype's own.
    """
    xp, dtype = namespace(low, high), np.dtype(jax.dtypes.canonicalize_dtype(dtype))
    low, high = (xp.broadcast_to(xp.asarray(bound), shape) for bound in (low, high))
    if jnp.issubdtype(dtype, jnp.floating):
        return Continuous(low, high, dtype)
    if xp is np:
        low, high = (_saturate(bound, dtype) for bound in (low, high))
    return Discrete.from_bounds(low, high, dtype)


def _saturate(bound: np.ndarray, dtype: np.dtype) -> np.ndarray:
    least, most = (dtype.type(limit) for limit in integer_range(dtype))
    with np.errstate(invalid="ignore"):
        return np.where(bound <= least, least, np.where(bound >= most, most, bound.astype(dtype)))


def convert_space(space: Any) -> Space:
    """A space in Gym's style, as gymnax, craftax, kinetix and jaxmarl each define them."""
    if hasattr(space, "spaces"):
        if isinstance(space.spaces, dict):
            return PyTreeSpace({name: convert_space(part) for name, part in space.spaces.items()})
        return PyTreeSpace(tuple(convert_space(part) for part in space.spaces))
    if hasattr(space, "low"):
        shape = tuple(np.atleast_1d(space.shape).astype(int).tolist())
        return box(space.low, space.high, shape, space.dtype)
    for name in ("nvec", "n", "num_categories"):
        if hasattr(space, name):
            return Discrete(getattr(space, name), getattr(space, "start", 0), joint_mask=False)
    raise TypeError(
        f"Cannot convert the space {type(space).__name__}. Declare the environment's spaces with "
        "the suite's Box, Discrete, Dict and Tuple."
    )


def fit_space(declared: Space | None, emitted: PyTree) -> Space:
    """The space with the structure, shapes and dtypes of `emitted`, and the declared bounds.

    Of bounds declared for another shape, the widest count. None leaves all sides open.
    """
    leaves, structure = jax.tree.flatten(emitted)
    parts = [None] * len(leaves) if declared is None else flatten_space(declared)[0]
    if len(parts) != len(leaves):
        parts = [None] * len(leaves)
    return as_space(jax.tree.unflatten(structure, map(_fit_array, parts, leaves)))


def _fit_array(declared: Any, emitted: Any) -> Space:
    low, high = (-np.inf, np.inf) if declared is None else (declared.low, declared.high)
    if np.shape(low) != emitted.shape:
        low, high = namespace(low).min(low), namespace(high).max(high)
    return box(low, high, emitted.shape, emitted.dtype)
