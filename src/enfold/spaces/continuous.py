"""Real arrays between bounds."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, Shape, default_float, is_traced
from enfold.spaces.base import ArraySpace, batch_bounds, brief, describe, sample_batch, spread
from enfold.struct import assign


class Continuous(ArraySpace):
    """Real arrays between `low` and `high`, either of which may be infinite.

    The dtype is that of floating array bounds, and otherwise JAX's default float.

    Args:
        low: The least value, or an array of those.
        high: The greatest value, or an array of those.
        dtype: A float dtype.
        shape: The shape of an element, if the bounds are to be broadcast to it.

    Example:
        >>> bool(enfold.Continuous.from_shape(-1, 1, (2,)).contains(jnp.array([0.5, 2.0])))
        False
    """

    def __init__(
        self, low: Any, high: Any, dtype: Any = None, *, shape: Shape | None = None
    ) -> None:
        dtype = _float_of(low, high) if dtype is None else dtype
        if shape is not None:
            low, high = spread(low, shape), spread(high, shape)
        assign(self, low=low, high=high, dtype=dtype)
        self.__post_init__()

    @classmethod
    def from_shape(cls, low: Any, high: Any, shape: Shape, dtype: Any = None) -> Self:
        """An array of the given shape, with the bounds broadcast to it.

        Args:
            low: The least value, or an array of those.
            high: The greatest value, or an array of those.
            shape: The shape of an element.
            dtype: A float dtype.

        Returns:
            The space.
        """
        return cls(low, high, dtype, shape=shape)

    def __post_init__(self) -> None:
        if not jnp.issubdtype(self.dtype, jnp.floating):
            raise ValueError(f"Continuous needs a float dtype, got {self.dtype}; use Discrete.")
        assign(self, dtype=np.dtype(jax.dtypes.canonicalize_dtype(self.dtype)))
        super().__post_init__()

    def __repr__(self) -> str:
        return describe(self, brief(self.low), brief(self.high), usual_dtype=default_float())


def _float_of(*bounds: Any) -> Any:
    floats = [
        bound.dtype
        for bound in bounds
        if hasattr(bound, "dtype") and jnp.issubdtype(bound.dtype, jnp.floating)
    ]
    return max(floats, key=lambda dtype: dtype.itemsize, default=default_float())


@sample_batch.register
def _(space: Continuous, key: Key, batch: Shape, mask: PyTree) -> jax.Array:
    low, high = batch_bounds(space, batch)
    unit = jax.random.uniform(key, low.shape, space.dtype)
    has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
    a, b = jnp.where(has_low, low, 0), jnp.where(has_high, high, 0)
    value = a * (1 - unit) + b * unit  # b - a may overflow
    if is_traced(space) or not np.all(np.isfinite(space.low) & np.isfinite(space.high)):
        normal = jax.random.normal(jax.random.fold_in(key, 1), low.shape, space.dtype)
        open_ = jnp.where(has_low, a + abs(normal), jnp.where(has_high, b - abs(normal), normal))
        value = jnp.where(has_low & has_high, value, open_)
    return jnp.clip(value, low, high)
