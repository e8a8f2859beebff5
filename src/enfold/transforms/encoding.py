"""Between discrete and continuous spaces: one-hot observations and binned actions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import PyTree, check_fits, is_traced, summarize
from enfold.spaces import Continuous, Discrete, Space, flatten_space
from enfold.transforms import bounds
from enfold.transforms.trees import SpaceRule, on_kind

_MOST_VALUES = 2**24  # float32 counts no further


def one_hot(space: Space, widths: Sequence[int]) -> SpaceRule:
    """Each discrete leaf as float32, with a last axis as long as its entry of `widths`."""
    left = iter(widths)
    return on_kind(Discrete, lambda leaf: _one_hot(leaf, next(left)), space, "one-hot encode")


def count_values(space: Space) -> tuple[int, ...] | None:
    """For each discrete leaf, the most values that an element has; None if any is traced."""
    leaves = [leaf for leaf in flatten_space(space)[0] if isinstance(leaf, Discrete)]
    if is_traced(leaves):
        return None
    spans = (np.asarray(leaf.high, float) - np.asarray(leaf.low, float) for leaf in leaves)
    return tuple(int(np.max(span, initial=0)) + 1 for span in spans)


def discretize(space: Space, bins: PyTree) -> SpaceRule:
    """Each continuous component as a choice among evenly spaced values, both bounds included."""
    return on_kind(Continuous, _discretize, space, "discretize", bins)


def _one_hot(leaf: Discrete, width: int) -> tuple[Space, Callable[[Any], Any]]:
    if width > _MOST_VALUES:
        raise ValueError(
            f"{leaf} has too many values to one-hot encode. Give it tighter bounds with "
            "MapObservationWrapper, or use ContinuousObservationWrapper."
        )
    shape = (*leaf.shape, width)
    check_fits(  # the observation, and its two bounds
        12 * math.prod(shape), f"A one-hot observation of shape {shape}", "Leave the wrapper out."
    )

    def encode(x: Any) -> jax.Array:
        offset = x.astype(jnp.int32) - leaf.low.astype(np.int32)
        return jax.nn.one_hot(offset, width, dtype=jnp.float32)

    return Continuous.from_shape(0, 1, shape, np.float32), encode


def _discretize(leaf: Continuous, bins: Any) -> tuple[Space, Callable[[Any], Any]]:
    bins = np.asarray(bins)
    if bins.dtype.kind not in "iu" or not np.all((bins >= 2) & (bins <= _MOST_VALUES)):
        raise ValueError(f"bins must be integers from 2 to 2**24, got {summarize(bins)}.")
    if not is_traced(leaf) and not np.all(np.isfinite(leaf.low) & np.isfinite(leaf.high)):
        raise ValueError(
            f"Cannot discretize {leaf}, which has infinite bounds. Give it finite ones with "
            "MapActionWrapper."
        )
    if bins.shape not in [leaf.shape[i:] for i in range(len(leaf.shape) + 1)]:
        raise ValueError(
            f"bins has shape {bins.shape}, but the action has shape {leaf.shape}. Give one "
            "number, or one for each component."
        )
    work = np.promote_types(leaf.dtype, np.float32)
    _, decode = bounds.rescale(
        bounds.Bounds(leaf.low.astype(work), leaf.high.astype(work)), 0, bins - 1
    )
    return Discrete(bins, shape=leaf.shape), lambda x: decode(x).astype(leaf.dtype)
