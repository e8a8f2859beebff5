"""What all spaces share, and what the two spaces of one array share."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, Shape, as_key, is_traced, summarize
from enfold._base.keys import for_each_key
from enfold.struct import FrozenPyTreeNode, assign, copy_with, static_field


def namespace(*values: Any) -> Any:
    """NumPy for known values, `jax.numpy` if any is traced."""
    return jnp if is_traced(values) else np


class Space(FrozenPyTreeNode):
    """A set of values with a fixed structure, `shape` and `dtype`."""

    def sample(self, key: Key, mask: PyTree = None) -> PyTree:
        """Draw a random element.

        Args:
            key: A PRNG key.
            mask: An `info.action_mask`, to draw a legal action.

        Returns:
            An element of the space.
        """
        return sample_batch(with_stacked_bounds(self), as_key(key), (), mask)

    def contains(self, x: PyTree) -> jax.Array:
        """Whether `x` has the right structure and shapes and lies within the bounds.

        Args:
            x: Any value.

        Returns:
            A Boolean scalar.
        """
        raise NotImplementedError

    @property
    def template(self) -> PyTree:
        """An element's structure, with a `jax.ShapeDtypeStruct` for each array."""
        return jax.ShapeDtypeStruct(self.shape, self.dtype)  # type: ignore[attr-defined]

    @property
    def unbatched(self) -> "Space":
        """The space of one instance."""
        return self


@functools.singledispatch
def sample_batch(space: Space, key: Key, batch: Shape, mask: PyTree) -> PyTree:
    """Draw a whole batch from one key. A user's space needs only `sample`."""
    if type(space).sample is Space.sample:
        raise NotImplementedError(f"{type(space).__name__} must define sample(key).")
    return for_each_key(space.sample, jax.random.split(key, batch))


class ArraySpace(Space):
    """What `Discrete` and `Continuous` share: one array between inclusive bounds."""

    low: Any
    high: Any
    shape: Shape = static_field()
    dtype: np.dtype = static_field()

    def __post_init__(self) -> None:
        xp = namespace(self.low, self.high)
        with np.errstate(over="ignore"):
            low, high = (xp.asarray(x).astype(self.dtype) for x in (self.low, self.high))
        shape = joint_shape(low, high)
        if xp is np and not np.all(low <= high):
            raise ValueError(
                f"A space needs low <= high and no NaN, got low={summarize(low)} and "
                f"high={summarize(high)}."
            )
        if xp is np and np.any((low == np.inf) | (high == -np.inf)):
            raise ValueError(
                f"No finite {self.dtype} lies between low={summarize(low)} and "
                f"high={summarize(high)}. Only low may be -inf, and only high inf."
            )
        low, high = (xp.broadcast_to(x, shape)[()] for x in (low, high))
        assign(self, low=low, high=high, shape=shape)

    def contains(self, x: PyTree) -> jax.Array:
        if not isinstance(x, jax.Array | np.ndarray | np.generic | int | float | list | tuple):
            return jnp.asarray(False)
        xp = namespace(x, self)
        try:
            x = xp.asarray(x)
        except (TypeError, ValueError):  # a ragged list, or keys
            return jnp.asarray(False)
        is_real = any(jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, bool))
        if x.shape != np.shape(self.low) or not is_real:
            return jnp.asarray(False)
        with jax.numpy_dtype_promotion("standard"), np.errstate(over="ignore", invalid="ignore"):
            cast = x.astype(self.dtype)
            inside = (cast >= self.low) & (cast <= self.high)
            if not jnp.issubdtype(self.dtype, jnp.floating):
                inside &= (cast == x) & ((cast < 0) == (x < 0))
            return jnp.asarray(xp.all(inside))


def joint_shape(*bounds: Any) -> Shape:
    """The shape that the bounds broadcast to."""
    shapes = [np.shape(bound) for bound in bounds]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"Bounds of shapes {shapes} do not broadcast to one shape.") from None


def spread(bound: Any, shape: Shape) -> Any:
    """A bound, broadcast to a shape that a user gave."""
    shape = tuple(np.atleast_1d(shape).tolist())
    if not all(isinstance(size, int) and size >= 0 for size in shape):
        raise ValueError(f"A shape is a tuple of integers, none negative; got {shape}.")
    if joint_shape(bound, np.broadcast_to(0, shape)) != shape:
        raise ValueError(f"A bound of shape {np.shape(bound)} does not fit the shape {shape}.")
    return namespace(bound).broadcast_to(namespace(bound).asarray(bound), shape)


def brief(bound: Any) -> str:
    """A bound as text: one number, where all its elements are equal."""
    if not is_traced(bound) and np.size(bound) and np.all(bound == np.ravel(bound)[0]):
        bound = np.ravel(bound)[0]
    return summarize(bound)


def integer_range(dtype: Any) -> tuple[int, int]:
    """The least and greatest value of an integer or Boolean dtype."""
    return (0, 1) if dtype == np.bool_ else (int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max))


def batch_bounds(space: ArraySpace, batch: Shape) -> tuple[jax.Array, jax.Array]:
    """The bounds, with leading batch axes."""
    shape = batch + space.shape
    return jnp.broadcast_to(space.low, shape), jnp.broadcast_to(space.high, shape)


def describe(space: ArraySpace, *arguments: str, usual_dtype: Any) -> str:
    """A space's repr."""
    parts = [*arguments]
    if space.shape:
        parts.append(f"shape={space.shape}")
    if space.dtype != usual_dtype:
        parts.append(f"dtype={space.dtype}")
    return f"{type(space).__name__}({', '.join(parts)})"


def with_stacked_bounds(space: Space) -> Space:
    """A space whose arrays have the shapes of their bounds, to which `jax.vmap` adds an axis."""

    def fit(node: Any) -> Any:
        is_stacked = isinstance(node, ArraySpace) and np.shape(node.low) != node.shape
        return copy_with(node, shape=np.shape(node.low)) if is_stacked else node

    return jax.tree.map(fit, space, is_leaf=lambda node: isinstance(node, ArraySpace))
