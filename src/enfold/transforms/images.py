"""Grey levels and resizing, as rules from an image's space to a new space and a function."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Shape
from enfold.spaces import Continuous, Space, flatten_space, namespace
from enfold.spaces.base import ArraySpace
from enfold.transforms.trees import SpaceRule, on_kind

_LUMINANCE = (0.2125, 0.7154, 0.0721)  # ITU-R BT.709
_MOST_CHANNELS = 4


def on_images(rule: Callable[[ArraySpace], Any], space: Space, needs: str) -> SpaceRule:
    """Apply `rule(leaf)`, which gives a shape and a function, or None for no image."""
    if not any(map(rule, flatten_space(space)[0])):
        raise ValueError(f"{space} has no image, which is {needs}. Leave the wrapper out.")

    def on_leaf(leaf: ArraySpace) -> SpaceRule:
        if (found := rule(leaf)) is None:
            return leaf, lambda x: x
        shape, function = found
        xp = namespace(leaf)
        new = leaf.replace(
            low=xp.full(shape, xp.min(leaf.low)), high=xp.full(shape, xp.max(leaf.high))
        )
        return new, lambda x: _like(new, function(_as_float(x)))

    return on_kind(Space, on_leaf, space, "")


def _as_float(x: jax.Array) -> jax.Array:
    with jax.numpy_dtype_promotion("standard"):
        return x.astype(jnp.promote_types(x.dtype, "f4"))


def _like(space: Any, x: jax.Array) -> jax.Array:
    x = x if isinstance(space, Continuous) else jnp.round(x)
    return jnp.clip(x, space.low.astype(x.dtype), space.high.astype(x.dtype)).astype(space.dtype)


def grayscale(leaf: ArraySpace, keep_dim: bool) -> Any:
    """The rule for a leaf whose last axis is red, green and blue."""
    if len(leaf.shape) < 3 or leaf.shape[-1] != 3:
        return None
    shape = leaf.shape[:-1] + (1,) * keep_dim
    red, green, blue = _LUMINANCE
    return shape, lambda x: (x[..., 0] * red + x[..., 1] * green + x[..., 2] * blue).reshape(shape)


def resize(leaf: ArraySpace, size: tuple[int, int], channels_last: bool | None) -> Any:
    """The rule that gives each new pixel the mean of the area that it covers."""
    if channels_last is None:
        channels_last = len(leaf.shape) > 2 and leaf.shape[-1] <= _MOST_CHANNELS
    first = len(leaf.shape) - 2 - channels_last
    if first < 0:
        return None

    def apply(x: jax.Array) -> jax.Array:
        for axis, new in enumerate(size, first):
            x = _resize_axis(x, axis, new)
        return x

    return (*leaf.shape[:first], *size, *leaf.shape[first + 2 :]), apply


def is_unclear(shape: Shape) -> bool:
    """Whether an array may as well be a stack of frames as a picture with channels."""
    return len(shape) > 2 and (shape[-1] <= _MOST_CHANNELS) == (shape[-3] <= _MOST_CHANNELS)


def _resize_axis(x: jax.Array, axis: int, new: int) -> jax.Array:
    places, shares = _taps(x.shape[axis], new)
    shares = np.expand_dims(
        shares.astype(x.dtype), (*range(1, axis + 1), *range(axis + 2, x.ndim + 1))
    )
    taps = (x.at[(slice(None),) * axis + (i,)].get(mode="promise_in_bounds") for i in places)
    return functools.reduce(jnp.add, map(jnp.multiply, taps, shares))


def _taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """The old pixels that each new one covers, and their shares in it, with a row for each tap."""
    low = np.arange(new) * old  # in units of which an old pixel has `new`
    high = low + old
    places = low // new + np.arange(np.max(-(-high // new) - low // new))[:, None]
    covered = np.clip((places + 1) * new, low, high) - np.clip(places * new, low, high)
    return np.minimum(places, (high - 1) // new).astype(np.int32), covered / old
