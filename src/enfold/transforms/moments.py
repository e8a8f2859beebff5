"""A running mean and variance that stay accurate in float32."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp

from enfold.arrays import Shape, select
from enfold.struct import FrozenPyTreeNode


class Moments(FrozenPyTreeNode):
    """The count, mean and variance of the finite values seen, for each element.

    Late updates are far smaller than a float32 can add to its total, so `residuals` keeps what
    each of the three sums has rounded away. An axis of size 1 pools the values along it.
    """

    count: jax.Array
    mean: jax.Array
    var: jax.Array
    residuals: jax.Array

    @classmethod
    def empty(cls, shape: Shape, dtype: Any = jnp.float32) -> Self:
        """The moments of no values: mean 0 and variance 1."""
        zeros = jnp.zeros(shape, dtype)
        return cls(zeros, zeros, zeros + 1, jnp.zeros((*shape, 3), dtype))

    def update(self, values: jax.Array, mask: Any = True) -> Self:
        """Take in the values where `mask` holds. It spans leading batch axes, if there are any."""
        values = jax.lax.stop_gradient(values).astype(self.mean.dtype)
        batch = values.ndim - self.mean.ndim
        axes = [i for i in range(values.ndim) if i < batch or self.mean.shape[i - batch] == 1]
        shape = self.mean.shape

        def from_a_value() -> jax.Array:
            valid = jnp.isfinite(values) & jnp.expand_dims(mask, range(jnp.ndim(mask), values.ndim))
            largest = jnp.max(values, axes, where=valid, initial=-jnp.inf).reshape(shape)
            return jnp.where((self.count == 0) & jnp.isfinite(largest), largest, self.mean)

        # Sums are of deviations from the mean or, at first, from a value. That loses no digits
        # to a large offset, and leaves a constant feature exactly at its mean.
        pivot = jax.lax.cond(jnp.any(self.count == 0), from_a_value, lambda: self.mean)
        each = values.shape[batch:]
        sums = _column_sums(
            values.reshape(math.prod(values.shape[:batch]), math.prod(each)),
            None if mask is True else jnp.broadcast_to(mask, values.shape[:batch]).ravel(),
            jnp.broadcast_to(jax.lax.stop_gradient(pivot), each).reshape(1, -1),
        )
        shared = [axis - batch for axis in axes[batch:]]
        count, total, squares = (x.reshape(each).sum(shared, keepdims=True) for x in sums)
        divisor = jnp.maximum(count, 1)
        return self._merge(count, pivot, total / divisor, squares / divisor)

    def pooled(self, batch_axes: int) -> Self:
        """The moments of all values seen by a batch of `Moments`."""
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

    def _merge(self, count: Any, pivot: Any, first: Any, second: Any) -> Self:
        """Take in `count` values whose deviations from `pivot` have these two raw moments."""
        weight = count / jnp.maximum(self.count + count, 1)
        var = jnp.where(self.count == 0, 0, self.var)
        lost_count, lost_mean, lost_var = jnp.moveaxis(self.residuals, -1, 0)
        shift = weight * (first - lost_mean)
        total, lost_count = _add(self.count, count + lost_count)
        mean, lost_mean = _add(pivot, shift + lost_mean)
        var, lost_var = _add(var, weight * (second - var) - shift**2 + lost_var)
        residuals = jnp.stack([lost_count, lost_mean, lost_var], axis=-1)
        merged = type(self)(total, mean, jnp.maximum(var, 0), residuals)
        # A value whose square overflows would leave the variance infinite for ever.
        return select((count > 0) & jnp.isfinite(var) & jnp.isfinite(mean), merged, self)


def _column_sums(rows: jax.Array, mask: jax.Array | None, pivot: jax.Array) -> list[jax.Array]:
    """For each column, the valid entries' count, deviations from `pivot`, and their squares."""

    def terms(rows: jax.Array, mask: jax.Array | None) -> list[jax.Array]:
        valid = jnp.isfinite(rows) if mask is None else jnp.isfinite(rows) & mask[:, None]
        deviation = jnp.where(valid, rows - pivot, 0)
        return [valid.astype(rows.dtype), deviation, deviation**2]

    lanes = math.gcd(len(rows), 32)
    if jax.default_backend() != "cpu" or lanes < 8 or rows.size < 2**16:
        return [term.sum(0) for term in terms(rows, mask)]
    # On a CPU each term would be written out in full before it is summed. Taking the next masked
    # row of each lane in turn stays in cache, skips the rest, and keeps a sharded batch in place.
    rows = rows.reshape(lanes, -1, rows.shape[1])
    turns: Any = rows.shape[1]
    if mask is not None:
        ranks = jnp.cumsum(mask.reshape(lanes, -1), axis=1, dtype=jnp.int32)
        turns = ranks[:, -1].max()

    def add_rows(i: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
        if mask is None:
            new = terms(jax.lax.dynamic_index_in_dim(rows, i, 1, keepdims=False), None)
        else:
            new = terms(jax.vmap(_nth_masked, (0, 0, None))(rows, ranks, i), i < ranks[:, -1])
        return jax.tree.map(jnp.add, sums, new)

    zeros = [jnp.zeros((lanes, rows.shape[2]), rows.dtype)] * 3
    return [term.sum(0) for term in jax.lax.fori_loop(0, turns, add_rows, zeros)]


def _nth_masked(rows: jax.Array, ranks: jax.Array, n: jax.Array) -> jax.Array:
    method = "compare_all" if len(ranks) <= 512 else "scan"
    return rows.at[jnp.searchsorted(ranks, n, side="right", method=method)].get(mode="clip")


def _add(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rounded sum, and its exact error (Knuth's two-sum)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)
