"""Real arrays between bounds."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from enfold.arrays import Key, Shape, default_float
from enfold.spaces.base import ArraySpace, brief, spread
from enfold.struct import PyTree, is_traced


class Continuous(ArraySpace):
    """Real arrays between `low` and `high`, either of which may be infinite.

    The dtype is that of floating array bounds, and otherwise JAX's default float.
    """

    def __init__(self, low: Any, high: Any, dtype: Any = None) -> None:
        self._set(low=low, high=high, dtype=_float_of(low, high) if dtype is None else dtype)
        self.__post_init__()

    @classmethod
    def from_shape(cls, low: Any, high: Any, shape: Shape, dtype: Any = None) -> Self:
        """An array of the given shape, with the bounds broadcast to it."""
        dtype = _float_of(low, high) if dtype is None else dtype
        return cls(spread(low, shape), spread(high, shape), dtype)

    def __post_init__(self) -> None:
        if not jnp.issubdtype(self.dtype, jnp.floating):
            raise ValueError(f"Continuous needs a float dtype, got {self.dtype}; use Discrete.")
        self._set(dtype=np.dtype(jax.dtypes.canonicalize_dtype(self.dtype)))
        super().__post_init__()

    def _holds(self, xp: Any, x: Any) -> Any:
        return super()._holds(xp, x.astype(self.dtype))

    def _sample(self, key: Key, batch: Shape, mask: PyTree) -> jax.Array:
        low, high = self._bounds(batch)
        unit = jax.random.uniform(key, low.shape, self.dtype)
        has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
        a, b = jnp.where(has_low, low, 0), jnp.where(has_high, high, 0)
        value = a * (1 - unit) + b * unit  # b - a may overflow
        if is_traced(self) or not np.all(np.isfinite(self.low) & np.isfinite(self.high)):
            normal = jax.random.normal(jax.random.fold_in(key, 1), low.shape, self.dtype)
            open_ = jnp.where(
                has_low, a + abs(normal), jnp.where(has_high, b - abs(normal), normal)
            )
            value = jnp.where(has_low & has_high, value, open_)
        return jnp.clip(value, low, high)

    def __repr__(self) -> str:
        return self._describe(brief(self.low), brief(self.high), usual_dtype=default_float())


def _float_of(*bounds: Any) -> Any:
    floats = [
        bound.dtype
        for bound in bounds
        if hasattr(bound, "dtype") and jnp.issubdtype(bound.dtype, jnp.floating)
    ]
    return max(floats, key=lambda dtype: dtype.itemsize, default=default_float())
