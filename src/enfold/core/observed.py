"""Spaces for values that nobody gave one, such as an undeclared `global_obs`."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import PyTree, Shape, mismatch
from enfold.core.info import as_info
from enfold.spaces import BatchedSpace, Continuous, Discrete, Space, as_space, integer_range


def space_like(value: PyTree, batch_shape: Shape = ()) -> Space:
    """The widest space with the structure, shapes and dtypes of `value`."""

    def widest(leaf: Any) -> Space:
        shape = leaf.shape[len(batch_shape) :]
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            return Continuous.from_shape(-np.inf, np.inf, shape, leaf.dtype)
        low, high = (np.full(shape, x, leaf.dtype) for x in integer_range(leaf.dtype))
        return Discrete.from_bounds(low, high, leaf.dtype)

    space = as_space(jax.tree.map(widest, value))
    for size in reversed(batch_shape):
        space = BatchedSpace(space, size)
    return space


def with_global_obs(env: Any, declared: Mapping[str, Space]) -> dict[str, Space]:
    """The declared spaces, and one that fits the `global_obs` that `env` reports, if it does."""
    try:
        world = jax.eval_shape(
            lambda: getattr(as_info(env.init(jax.random.key(0))[1]), "global_obs", None)
        )
    except NotImplementedError:  # One instance of a batch on the host cannot start by itself.
        return dict(declared)
    spaces = dict(declared)
    space = spaces.pop("global_obs", None)
    if world is not None:
        if space is None or mismatch(space.template, world, "", ("", "")):
            space = space_like(world, env.batch_shape)
        spaces["global_obs"] = space
    return spaces
