"""Expansions of the derivatives of a window's maximum or minimum."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def _chosen(
    x: Array,
    takes_first: bool,
    select_prim: Any,
    window_dimensions: Any,
    window_strides: Any,
    padding: Any,
    base_dilation: Any = None,
    window_dilation: Any = None,
) -> Array:
    """For each window, the position in `x` of its first best element, or `x.size` for padding.

    Unless it `takes_first`, a window whose elements are all as bad as padding gets `x.size` too.
    """
    spread, gaps = (np.array(given or [1] * x.ndim) for given in (base_dilation, window_dilation))
    config = [(low, high, int(n) - 1) for (low, high), n in zip(padding, spread, strict=True)]
    worst = np.array(-np.inf if select_prim is lax.ge_p else np.inf, x.dtype)
    positions = lax.pad(lax.iota(np.int32, x.size).reshape(x.shape), np.int32(x.size), config)
    padded = lax.pad(x, worst, config), positions
    spans = np.maximum(positions.shape - (np.array(window_dimensions) - 1) * gaps, 0).tolist()
    shape = [-(-span // stride) for span, stride in zip(spans, window_strides, strict=True)]
    if not math.prod(shape):
        return jnp.zeros(shape, np.int32)

    def include(best: list[Array], corner: Array) -> tuple[list[Array], None]:
        parts = [lax.dynamic_slice(y, corner, spans) for y in padded]
        parts = [lax.slice(y, [0] * x.ndim, spans, window_strides) for y in parts]
        stays = select_prim.bind(best[0], parts[0]) & (best[1] >= 0)
        return [lax.select(stays, *pair) for pair in zip(best, parts, strict=True)], None

    start = [jnp.full(shape, worst), jnp.full(shape, -1 if takes_first else x.size, np.int32)]
    corners = np.array(list(np.ndindex(*window_dimensions))) * gaps
    return lax.scan(include, start, corners.astype(np.int32))[0][1]


def _gather(tangents: Array, x: Array, /, **params: Any) -> Array:
    return jnp.pad(tangents.ravel(), (0, 1))[_chosen(x, False, **params)]


def _scatter(cotangents: Array, x: Array, /, **params: Any) -> Array:
    totals = jnp.zeros(x.size + 1, cotangents.dtype).at[_chosen(x, True, **params)].add(cotangents)
    return totals[:-1].reshape(x.shape)


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "select_and_gather_add": _gather,
    "select_and_scatter_add": _scatter,
}
