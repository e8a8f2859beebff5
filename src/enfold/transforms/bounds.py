"""Rescale, scale and clip, as rules from bounds to new bounds and a function.

Each function takes a NumPy or a JAX array and answers in kind, in the dtype of the bounds. It maps
a value in the new bounds to one in the old. Bounds that are traced are not validated.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import is_traced, summarize
from enfold.spaces import integer_range, namespace


class Bounds(NamedTuple):
    """Inclusive bounds: two arrays of one shape and dtype."""

    low: Any
    high: Any


Rule: TypeAlias = tuple[Bounds, Callable[[Any], Any]]


def namespace_of(*values: Any) -> Any:
    """`jax.numpy` if any value is a JAX array, else NumPy."""
    return jnp if any(isinstance(x, jax.Array) for x in jax.tree.leaves(values)) else np


@np.errstate(over="ignore")
def _like(name: str, value: Any, bound: Any, dtype: Any = None) -> Any:
    xp = namespace(value)
    array = xp.asarray(value).astype(bound.dtype if dtype is None else dtype)
    try:
        return xp.broadcast_to(array, bound.shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {array.shape}, but the action has shape {bound.shape}. "
            "Give a scalar, or an array of the action's shape."
        ) from None


def _is_float(bounds: Bounds) -> bool:
    return bool(jnp.issubdtype(bounds.low.dtype, jnp.floating))


def clip(bounds: Bounds, relax: bool = False) -> Rule:
    """Clip to the bounds. `relax` opens float bounds, except where low equals high."""
    low, high = bounds

    def apply(x: Any) -> Any:
        # XLA's own clip is the slower on a CPU, and halves the gradient of a value on a bound.
        where = namespace_of(x, bounds).where
        return where(x < low, low, where(x > high, high, x)).astype(low.dtype)[()]

    if not (relax and _is_float(bounds)):
        return bounds, apply
    xp, infinity = namespace(bounds), low.dtype.type(np.inf)
    return Bounds(
        xp.where(low == high, low, -infinity), xp.where(low == high, high, infinity)
    ), apply


def rescale(bounds: Bounds, min_action: Any, max_action: Any) -> Rule:
    """Map [min_action, max_action] affinely onto the bounds, and clip. The ends map exactly."""
    low, high = bounds
    outer = Bounds(_like("min_action", min_action, low), _like("max_action", max_action, low))
    if not is_traced(bounds) and not np.all(np.isfinite(low) & np.isfinite(high)):
        raise ValueError(
            f"Cannot rescale onto infinite bounds (low={summarize(low)}, high={summarize(high)}). "
            "Give the inner action space finite bounds, or scale it."
        )
    if not is_traced(outer) and not np.all(np.isfinite(outer) & (outer.low < outer.high)):
        raise ValueError(
            f"Rescaling needs min_action < max_action, both finite as {low.dtype}; got "
            f"{summarize(min_action)} and {summarize(max_action)}."
        )

    def apply(x: Any) -> Any:
        xp = namespace_of(x, bounds, outer)
        work: Any = np.promote_types(low.dtype if _is_float(bounds) else float, np.float32)
        x, a, b, lo, hi = (xp.asarray(v).astype(work) for v in (x, *outer, low, high))
        # Halves keep widths finite. XLA divides by way of the reciprocal, which underflows for a
        # huge width, so shrink that by a power of two first.
        huge = work.type(2.0 ** (np.finfo(work).maxexp // 2))
        shrink = xp.where(b / 2 - a / 2 > huge, 1 / huge, work.type(1))
        unit = (xp.clip(x, a, b) * shrink - (a / 2 + b / 2) * shrink) / ((b / 2 - a / 2) * shrink)
        # Without this clip, XLA merges the two widths into one ratio, which may overflow.
        unit = xp.clip(unit, -1, 1)
        with np.errstate(over="ignore"):
            y = xp.clip((lo / 2 + hi / 2) + (hi / 2 - lo / 2) * unit, lo, hi)
        y = y if _is_float(bounds) else xp.round(y)
        # In the result's own dtype, since a wide integer bound has no exact float.
        with np.errstate(invalid="ignore"):
            y = xp.clip(y.astype(low.dtype), low, high)
        return xp.where(x <= a, low, xp.where(x >= b, high, y))

    return outer, apply


@np.errstate(over="ignore", invalid="ignore")
def scale(bounds: Bounds, factor: Any) -> Rule:
    """Advertise the bounds times `factor`, and divide by it.

    Rounding never moves a component across a bound, in either direction. Integer bounds narrow
    to the integers that remain, and the quotient is rounded.
    """
    low, high = bounds
    factor = _like("scale", factor, low, None if _is_float(bounds) else float)
    if not is_traced(factor) and not np.all(np.isfinite(factor) & (factor != 0)):
        raise ValueError(f"scale must be finite and non-zero, got {summarize(factor)}.")
    xp = namespace(bounds, factor)
    ends = low * factor, high * factor
    outer = Bounds(xp.minimum(*ends), xp.maximum(*ends))
    if not _is_float(bounds):
        return _scale_integers(bounds, factor, outer)
    fixed = bounds if xp is np else jax.lax.stop_gradient(bounds)
    under = xp.nextafter(fixed.low, low.dtype.type(-np.inf))
    over = xp.nextafter(fixed.high, low.dtype.type(np.inf))

    @np.errstate(over="ignore")
    def apply(x: Any) -> Any:
        xp = namespace_of(x, bounds, factor)
        x = xp.asarray(x).astype(low.dtype)
        y = x / factor
        below, above = x < outer.low, x > outer.high
        too_low, too_high = xp.where(factor > 0, below, above), xp.where(factor > 0, above, below)
        inside = xp.where(y < low, low, xp.where(y > high, high, y))
        return xp.where(
            too_low, xp.minimum(y, under), xp.where(too_high, xp.maximum(y, over), inside)
        )

    return outer, apply


def _scale_integers(bounds: Bounds, factor: np.ndarray, exact: Bounds) -> Rule:
    dtype = bounds.low.dtype
    least, most = integer_range(dtype)

    @np.errstate(invalid="ignore")
    def saturate(x: np.ndarray) -> np.ndarray:
        return np.where(x >= most, dtype.type(most), np.maximum(x, least).astype(dtype))

    # 100 * 0.29 is 28.999999999999996, and means 29.
    low, high = np.ceil(np.round(exact.low, 9)), np.floor(np.round(exact.high, 9))
    if np.any((low > high) | (low < least) | (low > most)):
        raise ValueError(
            f"Scaled by {summarize(factor)}, the bounds become {summarize(exact.low)} to "
            f"{summarize(exact.high)}, which {dtype} cannot hold. Choose another scale."
        )
    outer = Bounds(saturate(low), saturate(high))

    def apply(x: Any) -> np.ndarray:
        x = np.asarray(x)
        y = x / factor
        inside = (x >= outer.low) & (x <= outer.high)
        outward = np.where(y > bounds.high, np.ceil(y), np.floor(y))
        return np.where(inside, np.clip(saturate(np.round(y)), *bounds), saturate(outward))

    return outer, apply
