"""Expansions of the operations that combine many elements: running totals, products and windows."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun

from enfold._compiler.native.frontend import algebra
from enfold._compiler.native.frontend.functions import widened
from enfold._compiler.native.ir.code import SMALL

_BLOCK = 16
_WRITTEN_OUT = 25  # Over a window of more places, the code is a loop.
_LONGEST_SUM = 1024
_LONGEST_PRODUCT = 2**12  # terms; a longer sum is made in 64 bits


def _cumulative(combine: Callable[..., Array], x: Array, axis: int, reverse: bool) -> Array:
    if x.shape[axis] < 2:
        return x
    rows = jnp.moveaxis(jnp.flip(x, axis) if reverse else x, axis, 0)
    totals = jnp.moveaxis(_running(combine, rows.astype(widened(x.dtype))), 0, axis).astype(x.dtype)
    return jnp.flip(totals, axis) if reverse else totals


def _running(combine: Callable[..., Array], rows: Array) -> Array:
    """Floats are summed in blocks, in XLA's order: `random.choice` turns them into integers."""
    count, rest = len(rows), rows.shape[1:]
    if count <= _BLOCK:
        return jnp.stack(list(itertools.accumulate(rows, combine)))
    if combine not in (lax.add, jnp.logaddexp) or not jnp.issubdtype(rows.dtype, jnp.floating):
        totals = lax.scan(lambda total, row: (combine(total, row),) * 2, rows[0], rows[1:])[1]
        return jnp.concatenate([rows[:1], totals])
    if missing := -count % _BLOCK:
        rows = jnp.concatenate([rows, jnp.zeros((missing, *rest), rows.dtype)])
    blocks = rows.reshape(len(rows) // _BLOCK, _BLOCK, *rest)
    blocks = lax.map(functools.partial(_running, combine), blocks)
    nothing = jnp.full_like(rows[:1], 0 if combine is lax.add else -np.inf)
    before = jnp.concatenate([nothing, _running(combine, blocks[:-1, -1])])
    return combine(blocks, before[:, None]).reshape(rows.shape)[:count]


def _dot(a: Array, b: Array, dimension_numbers: Any, preferred_element_type: Any, **_: Any) -> Any:
    dtype = preferred_element_type or jnp.result_type(a, b)
    sides = []
    for x, summed, batch in zip((a, b), *dimension_numbers, strict=True):
        free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
        sides.append((x.astype(widened(dtype)).transpose(*batch, *free, *summed), len(free)))
    (a, rows), (b, columns), first = *sides, len(dimension_numbers[1][0])
    shape = *a.shape[: first + rows], *b.shape[first : first + columns]
    m, n = math.prod(shape[first : first + rows]), math.prod(shape[first + rows :])
    k = math.prod(a.shape[first + rows :])
    is_matrix = a.size and m * n > 1 and 1 < k <= _LONGEST_PRODUCT and m * n * k > SMALL
    if is_matrix and a.dtype in (jnp.float32, jnp.float64):
        a, b = a.reshape(-1, m, k), b.reshape(-1, n, k)
        a, b = (b, a) if n == 1 else (a, b)  # A vector is a row, since tiles run along rows.
        return algebra.matmul(a, b.swapaxes(1, 2)).reshape(shape).astype(dtype)
    a = jnp.expand_dims(a, range(first + rows, first + rows + columns))
    products = a * jnp.expand_dims(b, range(first, first + rows))
    axes = range(first + rows + columns, products.ndim)
    return products.sum(tuple(axes), dtype=products.dtype).astype(dtype)


def _reduce(*args: Array, jaxpr: Any, dimensions: Sequence[int], **_: Any) -> list[Array]:
    """A reduction by the user's own function."""
    arrays, starts = args[: len(args) // 2], args[len(args) // 2 :]
    kept = [axis for axis in range(arrays[0].ndim) if axis not in dimensions]
    shape = [arrays[0].shape[axis] for axis in kept]
    count = math.prod(arrays[0].shape[axis] for axis in dimensions)
    rows = [x.transpose(*sorted(dimensions), *kept).reshape(count, *shape) for x in arrays]
    combine = jaxpr_as_fun(jaxpr)
    for _axis in kept:
        combine = jax.vmap(combine)
    totals = [jnp.broadcast_to(x, shape) for x in starts]
    return lax.scan(lambda totals, row: (combine(*totals, *row), None), totals, rows)[0]


def _over_windows(
    combine: Callable[[Array, Array], Array],
    term: Callable[[Sequence[Any], Array], Array],
    start: Callable[[Sequence[int]], Array],
    x: Array,
    fill: Any,
    *geometry: Any,
) -> Array:
    """Combine the places of a window, for all windows at once.

    Args:
        combine: Makes one total of two.
        term: From a place, and what every window holds there, what goes into the total.
        start: From the number of windows along each axis, the total of nothing.
        x: The array that the windows lie on.
        fill: What lies beyond its edges, and between its elements when they are spread.
        *geometry: For each axis: the window's size and stride, the padding, the spread of the
            elements, and that of the window's places.

    Returns:
        The total of each window.
    """
    sizes, strides, padding, spread, gaps = geometry
    config = [(*sides, n - 1) for sides, n in zip(padding, spread, strict=True)]
    x = lax.pad(x, jnp.asarray(fill, x.dtype), config)
    spans = np.maximum(np.array(x.shape, int) - (np.array(sizes, int) - 1) * gaps, 0).tolist()
    total = start([-(-span // stride) for span, stride in zip(spans, strides, strict=True)])
    if not all([*spans, *sizes]):
        return total
    if math.prod(sizes) <= _WRITTEN_OUT:
        for place in np.ndindex(*sizes):
            corner = [i * gap for i, gap in zip(place, gaps, strict=True)]
            part = lax.slice(x, corner, np.add(corner, spans).tolist(), strides)
            total = combine(total, term(place, part))
        return total

    def include_place(count: Array, total: Array) -> Array:
        place = [
            lax.rem(lax.div(count, np.int32(math.prod(sizes[axis + 1 :]))), np.int32(size))
            for axis, size in enumerate(sizes)
        ]
        corner = [i * gap for i, gap in zip(place, gaps, strict=True)]
        part = lax.dynamic_slice(x, corner, spans, allow_negative_indices=False)
        return combine(total, term(place, lax.slice(part, [0] * x.ndim, spans, strides)))

    def over_block(first: Any, count: int) -> Array:
        include = lambda i, total: include_place(first + i, total)  # noqa: E731
        return lax.fori_loop(np.int32(0), np.int32(count), include, total)

    # In one long sum, small terms would be lost to rounding.
    blocks, rest = divmod(math.prod(sizes), _LONGEST_SUM)
    last = over_block(blocks * _LONGEST_SUM, rest)
    if not blocks:
        return last
    firsts = jnp.arange(blocks, dtype=np.int32) * _LONGEST_SUM
    return lax.scan(lambda x, i: (combine(x, over_block(i, _LONGEST_SUM)), None), last, firsts)[0]


def _reduce_window(name: str, x: Array, **params: Any) -> Array:
    dtype, combine = widened(x.dtype), getattr(lax, name.replace("sum", "add"))
    neutral = getattr(lax, f"reduce_{name}")(jnp.zeros(0, dtype), (0,))
    names = "window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation"
    return _over_windows(
        combine,
        lambda _, part: part,
        lambda shape: jnp.full(shape, neutral),
        x.astype(dtype),
        neutral,
        *map(params.get, names),
    ).astype(x.dtype)


def _convolve(x: Array, weights: Array, **params: Any) -> Array:
    given, weighted, wanted = params["dimension_numbers"]
    dtype = params["preferred_element_type"] or x.dtype
    x, weights = x.transpose(given), weights.transpose(weighted)
    batches, features = params["batch_group_count"], params["feature_group_count"]
    groups, ones, (outputs, inputs) = batches * features, (1, 1), weights.shape[:2]

    def term(place: Sequence[Any], part: Array) -> Array:
        part = part.reshape(batches, len(x) // batches, features, inputs, *part.shape[2:])
        part = part[0] if batches == 1 else part[:, :, 0].swapaxes(0, 1)
        own = weights[:, :, *place[2:]].reshape(groups, outputs // groups, inputs)
        mixed = jnp.einsum("ngi...,goi->ngo...", part, own, preferred_element_type=widened(dtype))
        return mixed.reshape(len(mixed), outputs, *mixed.shape[3:])

    total = _over_windows(
        lax.add,
        term,
        lambda shape: jnp.zeros((len(x) // batches, outputs, *shape[2:]), widened(dtype)),
        x,
        0,
        (*ones, *weights.shape[2:]),
        (*ones, *params["window_strides"]),
        ((0, 0), (0, 0), *params["padding"]),
        (*ones, *params["lhs_dilation"]),
        (*ones, *params["rhs_dilation"]),
    )
    return total.astype(dtype).transpose(np.argsort(wanted))


_CUMULATIVE = {"sum": lax.add, "prod": lax.mul, "max": lax.max, "min": lax.min}
EXPANSIONS: dict[str, Callable[..., Any]] = {
    **{f"cum{k}": functools.partial(_cumulative, fn) for k, fn in _CUMULATIVE.items()},
    "cumlogsumexp": functools.partial(_cumulative, jnp.logaddexp),
    "dot_general": _dot,
    "reduce": _reduce,
    "conv_general_dilated": _convolve,
    **{f"reduce_window_{k}": functools.partial(_reduce_window, k) for k in ("sum", "max", "min")},
}
