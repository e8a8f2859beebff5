"""A running mean and variance that stay accurate in float32."""

from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from enfold._base import Shape, select
from enfold._base.arrays import two_sum
from enfold.struct import FrozenPyTreeNode
from enfold.transforms._sums import batch_sums, is_counted


class Moments(FrozenPyTreeNode):
    """The count, mean and variance of the finite values seen, for each element.

    Late updates are far smaller than a float32 can add to its total, so `residuals` keeps what
    each of the three sums has rounded away. An axis of size 1 pools the values along it.

    Attributes:
        count: The number of values.
        mean: Their mean.
        var: Their variance.
        residuals: The rounding errors of those three, on the last axis.
    """

    count: jax.Array
    mean: jax.Array
    var: jax.Array
    residuals: jax.Array

    @classmethod
    def empty(cls, shape: Shape, dtype: Any = jnp.float32) -> Self:
        """The moments of no values: mean 0 and variance 1.

        Args:
            shape: The shape of the statistics.
            dtype: Their float dtype.

        Returns:
            New moments.
        """
        zeros = jnp.zeros(shape, dtype)
        return cls(zeros, zeros, zeros + 1, jnp.zeros((*shape, 3), dtype))

    def update(self, values: jax.Array, mask: ArrayLike = True) -> Self:
        """Take in the values where `mask` holds. It spans leading batch axes, if there are any.

        Args:
            values: An array of the statistics' rank, after any batch axes.
            mask: Which rows of the batch count.

        Returns:
            The updated moments.
        """
        values, shape = jax.lax.stop_gradient(values).astype(self.mean.dtype), self.mean.shape
        batch = values.ndim - self.mean.ndim
        axes = [i for i in range(values.ndim) if i < batch or shape[i - batch] == 1]
        mask = jnp.asarray(mask)

        def from_a_value() -> jax.Array:
            counted = is_counted(values, mask)
            largest = jnp.max(values, axes, where=counted, initial=-jnp.inf).reshape(shape)
            return jnp.where((self.count == 0) & jnp.isfinite(largest), largest, self.mean)

        # Sums are of deviations from the mean or, at first, from a value. That loses no digits
        # to a large offset, and leaves a constant feature exactly at its mean.
        pivot = jax.lax.cond(jnp.any(self.count == 0), from_a_value, lambda: self.mean)
        sums = batch_sums(values, mask, jax.lax.stop_gradient(pivot))
        shared = [axis - batch for axis in axes[batch:]]
        count, total, squares = (term.sum(shared, keepdims=True) for term in sums)
        divisor = jnp.maximum(count, 1)
        return _merge(self, count, pivot, total / divisor, squares / divisor)

    def pooled(self, batch_axes: int) -> Self:
        """The moments of all values seen by a batch of `Moments`.

        Args:
            batch_axes: How many leading axes to pool.

        Returns:
            Moments without those axes.
        """
        axes = tuple(range(batch_axes))
        count = self.count.sum(axes, keepdims=True)
        weight = self.count / jnp.maximum(count, 1)
        pivot = self.mean.max(axes, keepdims=True)
        mean = pivot + (weight * (self.mean - pivot)).sum(axes, keepdims=True)
        var = (weight * (self.var + (self.mean - mean) ** 2)).sum(axes, keepdims=True)
        count, mean, var = (x.squeeze(axes) for x in (count, mean, jnp.where(count > 0, var, 1)))
        return type(self)(count, mean, var, jnp.zeros((*count.shape, 3), count.dtype))

    @property
    def scale(self) -> jax.Array:
        """What a deviation is multiplied by to standardise it."""
        return jax.lax.rsqrt(self.var + 1e-8)


MomentsT = TypeVar("MomentsT", bound=Moments)


def _merge(
    old: MomentsT, count: jax.Array, pivot: jax.Array, first: jax.Array, second: jax.Array
) -> MomentsT:
    """Take in `count` values whose deviations from `pivot` have these two raw moments."""
    weight = count / jnp.maximum(old.count + count, 1)
    var = jnp.where(old.count == 0, 0, old.var)
    lost_count, lost_mean, lost_var = jnp.moveaxis(old.residuals, -1, 0)
    shift = weight * (first - lost_mean)
    total, lost_count = two_sum(old.count, count + lost_count)
    mean, lost_mean = two_sum(pivot, shift + lost_mean)
    var, lost_var = two_sum(var, weight * (second - var) - shift**2 + lost_var)
    residuals = jnp.stack([lost_count, lost_mean, lost_var], axis=-1)
    merged = type(old)(total, mean, jnp.maximum(var, 0), residuals)
    # A value whose square overflows would leave the variance infinite for ever.
    return select((count > 0) & jnp.isfinite(var) & jnp.isfinite(mean), merged, old)
