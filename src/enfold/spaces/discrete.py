"""Integer and Boolean arrays, and sampling them under a mask."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, Shape, is_traced, summarize
from enfold._base.contents import SetsShapes
from enfold.spaces.base import (
    ArraySpace,
    batch_bounds,
    brief,
    describe,
    integer_range,
    joint_shape,
    namespace,
    sample_batch,
    spread,
)
from enfold.struct import assign, copy_with, static_field


class Discrete(ArraySpace, SetsShapes):
    """The integers `start, ..., start + n - 1`. An array `n` gives one choice per element.

    An action mask for it has either the shape `(*shape, max(n))`, one row for each choice, or,
    for a vector of choices that constrain each other, the shape `tuple(n)`.

    Args:
        n: The number of values, or an array of those.
        start: The least value.
        dtype: An integer or Boolean dtype.
        shape: The shape of an element, if `n` and `start` are to be broadcast to it.
        joint_mask: Whether masks have the shape `tuple(n)`, or rows. It is needed only where both
            shapes are the same, as for `n=[2, 5]`.

    Example:
        >>> int(enfold.Discrete(3).sample(jax.random.key(0), jnp.array([False, True, False])))
        1
    """

    joint_mask: bool | None = static_field(default=False)

    def __init__(
        self,
        n: Any,
        start: Any = 0,
        dtype: Any = np.int32,
        *,
        shape: Shape | None = None,
        joint_mask: bool | None = None,
    ) -> None:
        if shape is not None:
            n, start = spread(n, shape), spread(start, shape)
        xp = namespace(n, start)
        n, start = xp.asarray(n), xp.asarray(start)
        if not all(jnp.issubdtype(x.dtype, jnp.integer) for x in (n, start)) or (
            xp is np and np.any(n < 1)
        ):
            raise ValueError(
                f"Discrete needs integers with n >= 1, got n={summarize(n)} and "
                f"start={summarize(start)}."
            )
        joint_shape(n, start)
        wide = np.int64 if xp is np else int
        start, n = xp.broadcast_arrays(start.astype(wide), n.astype(wide))
        joint_mask = _undeclared(n) if joint_mask is None else joint_mask
        assign(self, low=start, high=start + (n - 1), dtype=dtype, joint_mask=joint_mask)
        self.__post_init__()

    @classmethod
    def from_shape(cls, n: Any, shape: Shape, start: Any = 0, dtype: Any = np.int32) -> Self:
        """An array of the given shape, with `n` choices for each element.

        Args:
            n: The number of values, or an array of those.
            shape: The shape of an element.
            start: The least value.
            dtype: An integer or Boolean dtype.

        Returns:
            The space.
        """
        return cls(n, start, dtype, shape=shape)

    @classmethod
    def from_bounds(cls, low: Any, high: Any, dtype: Any = np.int32) -> Self:
        """The integers from `low` to `high`, both included.

        Args:
            low: The least value, or an array of those.
            high: The greatest value, or an array of those.
            dtype: An integer or Boolean dtype.

        Returns:
            The space.
        """
        space = cls(1).replace(low=low, high=high, dtype=dtype)
        return copy_with(space, joint_mask=_undeclared(space.n))

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy. The changes may include `n` and `start`."""
        if changes.keys() & {"n", "start"}:
            n, start = changes.pop("n", self.n), changes.pop("start", self.start)
            new = Discrete(n, start, changes.get("dtype", self.dtype))
            is_declared = self.joint_mask or _undeclared(self.n) is None
            joint_mask = self.joint_mask if is_declared else new.joint_mask
            changes = {"low": new.low, "high": new.high, "joint_mask": joint_mask, **changes}
        return super().replace(**changes)

    def __post_init__(self) -> None:
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(self.dtype))
        if dtype.kind not in "iub":
            raise ValueError(f"Discrete needs an integer or Boolean dtype, got {dtype}.")
        least, most = integer_range(dtype)
        known = not is_traced((self.low, self.high))
        if known and any(
            np.asarray(bound).dtype.kind == "f" and np.any(np.floor(bound) != bound)
            for bound in (self.low, self.high)
        ):
            raise ValueError(
                f"Discrete needs whole bounds, got low={summarize(self.low)} and "
                f"high={summarize(self.high)}. For real values, use Continuous."
            )
        if known and (np.any(np.less(self.low, least)) or np.any(np.greater(self.high, most))):
            raise ValueError(
                f"Values from {np.min(self.low)} to {np.max(self.high)} do not fit {dtype}; "
                "choose a wider dtype."
            )
        assign(self, dtype=dtype)
        super().__post_init__()

    @property
    def start(self) -> Any:
        """The least value."""
        return self.low

    @property
    def n(self) -> Any:
        """The number of values."""
        if is_traced(self):
            return self.high.astype(int) - self.low.astype(int) + 1
        n = np.asarray(self.high, np.int64) - np.asarray(self.low, np.int64) + 1
        return n.astype(np.int32) if np.all((n > 0) & (n < 2**31)) else n

    def mask_is_joint(self, mask_shape: Shape) -> bool:
        """Whether a mask of this shape has one axis for each choice, and not one row.

        Args:
            mask_shape: The shape of one instance's mask.

        Returns:
            True for a joint mask. A shape that fits neither form is a `ValueError`.
        """
        n = None if is_traced(self) else self.n
        has_rows = not self.joint_mask and mask_shape and mask_shape[:-1] == self.shape
        has_rows = has_rows and (n is None or mask_shape[-1] == n.max())
        has_axes = self.shape == (len(mask_shape),) and (n is None or mask_shape == tuple(n))
        if has_rows and has_axes and self.joint_mask is None:
            raise ValueError(
                f"A mask of shape {mask_shape} for {self} may have a row for each choice, or an "
                "axis for each. Give the space joint_mask=False for rows, or joint_mask=True."
            )
        if has_rows or has_axes:
            return not has_rows
        raise ValueError(
            f"A mask of shape {mask_shape} does not fit {self}. Give it the shape "
            "(*shape, max(n)), or tuple(n) for a vector of choices."
        )

    def __repr__(self) -> str:
        shifted = is_traced(self) or np.any(self.low != 0)
        start = [f"start={brief(self.low)}"] if shifted else []
        start += ["joint_mask=True"] * bool(self.joint_mask)
        return describe(self, brief(self.n), *start, usual_dtype=np.int32)


def _undeclared(n: Any) -> bool | None:
    """The default of `joint_mask`. With False, a joint mask still shows by its shape."""
    return None if np.shape(n) == (2,) and (is_traced(n) or n[0] == 2 <= n[1]) else False


def is_legal(space: Discrete, action: jax.Array, mask: jax.Array) -> jax.Array:
    """Whether one instance's mask allows an action."""
    offset = jnp.clip(action, space.low, space.high).astype(int) - jnp.asarray(space.low, int)
    if space.mask_is_joint(mask.shape):
        return mask[tuple(offset)].astype(bool)
    return jnp.take_along_axis(mask, offset[..., None], axis=-1).all()


def _choose(key: Key, mask: jax.Array) -> jax.Array:
    """The index of a uniformly chosen True along the last axis."""
    seen = jnp.cumsum(mask, axis=-1, dtype=jnp.int32)
    rank = jax.random.randint(key, mask.shape[:-1], 0, seen[..., -1], jnp.int32)
    return jnp.argmax(seen > rank[..., None], axis=-1)


@sample_batch.register
def _(space: Discrete, key: Key, batch: Shape, mask: PyTree) -> jax.Array:
    # Unsigned arithmetic wraps, so a span may cover the whole dtype.
    word = np.dtype(np.uint64 if space.dtype.itemsize == 8 else np.uint32)
    low, high = (bound.astype(word) for bound in batch_bounds(space, batch))
    if mask is not None:
        offset = _legal_offset(space, key, batch, jnp.asarray(mask, bool), high - low)
    elif not is_traced(space) and np.all((space.n > 0) & (space.n <= 2**8)):
        # One draw where randint takes two; the bias is below n / 2**32.
        offset = jax.random.bits(key, low.shape, word) % (high - low + 1)
    else:
        offset = jnp.where(
            high - low + 1 == 0,
            jax.random.bits(key, low.shape, word),
            jax.random.randint(key, low.shape, word.type(0), high - low + 1, word),
        )
    return (low + offset.astype(word)).astype(space.dtype)


def _legal_offset(
    space: Discrete, key: Key, batch: Shape, mask: jax.Array, span: jax.Array
) -> jax.Array:
    sizes = mask.shape[len(batch) :]
    if space.mask_is_joint(sizes):
        flat = _choose(key, mask.reshape(*batch, -1))
        return jnp.stack(jnp.unravel_index(flat, sizes), axis=-1)
    offsets = jax.lax.broadcasted_iota(span.dtype, mask.shape, mask.ndim - 1)
    return _choose(key, mask & (offsets <= span[..., None]))
