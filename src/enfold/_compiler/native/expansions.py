"""Operations that are written with simpler ones, in JAX, and so need no rule of their own.

An expansion takes its primitive's operands and parameters.
"""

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

from enfold._compiler.native import linalg, sorting
from enfold._compiler.native.code import refusal

_BLOCK = 16


def expansion_of(eqn: Any) -> Callable[..., Any] | None:
    """The function to trace in place of an equation, if there is one."""
    name = eqn.primitive.name
    if name == "reshape" and eqn.params["dimensions"] is not None:
        return _permute_and_reshape
    if name == "while" and eqn.params["cond_jaxpr"].out_avals[0].shape:
        return _while_any
    return _EXPANSIONS.get(name)


def _permute_and_reshape(x: Array, new_sizes: Any, dimensions: Any, **_: Any) -> Array:
    return lax.transpose(x, dimensions).reshape(new_sizes)


def _while_any(
    *args: Array, cond_nconsts: int, body_nconsts: int, cond_jaxpr: Any, body_jaxpr: Any
) -> Any:
    """What `vmap` makes of a loop: it goes on while any row does, and the others stand still."""
    count = cond_nconsts + body_nconsts

    def goes_on(carry: list[Array]) -> Array:
        return jaxpr_as_fun(cond_jaxpr)(*args[:cond_nconsts], *carry)[0]

    def step(carry: list[Array]) -> list[Array]:
        mask, news = goes_on(carry), jaxpr_as_fun(body_jaxpr)(*args[cond_nconsts:count], *carry)
        masks = (lax.broadcast_in_dim(mask, x.shape, range(mask.ndim)) for x in carry)
        return list(map(lax.select, masks, news, carry))

    return lax.while_loop(lambda carry: goes_on(carry).any(), step, list(args[count:]))


def _integer_pow(x: Array, y: int) -> Array:
    if y <= 0:
        return 1 / _integer_pow(x, -y) if y else jnp.ones_like(x)
    if y == 1:
        return x
    higher = _integer_pow(x * x, y // 2)
    return x * higher if y % 2 else higher


def _sign(x: Array) -> Array:
    return jnp.where(x > 0, 1, jnp.where(x < 0, np.array(-1).astype(x.dtype), x))


def _erf_inv(x: Array) -> Array:
    """Winitzki's estimate, good to 0.2%, refined by Halley's method."""
    size = jnp.abs(x).astype(jnp.promote_types(x.dtype, jnp.float32))
    log = jnp.where(size < 0.5, jnp.log1p(-size * size), jnp.log((1 - size) * (1 + size)))
    middle, ratio = 2 / (math.pi * 0.147) + log / 2, -log / 0.147
    root = jnp.sqrt(middle * middle + ratio)
    y = jnp.sqrt(jnp.where(middle > 0, ratio / (root + middle), root - middle))
    for _ in range(size.dtype.itemsize // 4 + 1):
        error = jnp.where(size < 0.5, lax.erf(y) - size, (1 - size) - lax.erfc(y))
        y -= error / (2 / math.sqrt(math.pi) * jnp.exp(-y * y) + y * error)
    return (jnp.sign(x) * jnp.where(size == 1, jnp.inf, y)).astype(x.dtype)


def _arg_best(best: Callable[..., Array], x: Array, axes: Any, index_dtype: Any) -> Array:
    """The first of the best, or the first NaN."""
    is_best = (x == best(x, axes, keepdims=True)) | (x != x)
    places = lax.broadcasted_iota(index_dtype, x.shape, axes[0])
    return jnp.where(is_best, places, x.shape[axes[0]] - 1).min(axes)


def _cumulative(combine: Callable[..., Array], x: Array, axis: int, reverse: bool) -> Array:
    if x.shape[axis] < 2:
        return x
    rows = jnp.moveaxis(jnp.flip(x, axis) if reverse else x, axis, 0)
    totals = jnp.moveaxis(_running(combine, rows), 0, axis)
    return jnp.flip(totals, axis) if reverse else totals


def _running(combine: Callable[..., Array], rows: Array) -> Array:
    """Floats are summed in blocks, in XLA's order: `random.choice` turns them into integers."""
    count, rest = len(rows), rows.shape[1:]
    if count <= _BLOCK:
        return jnp.stack(list(itertools.accumulate(rows, combine)))
    if combine is not lax.add or not jnp.issubdtype(rows.dtype, jnp.floating):
        totals = lax.scan(lambda total, row: (combine(total, row),) * 2, rows[0], rows[1:])[1]
        return jnp.concatenate([rows[:1], totals])
    if missing := -count % _BLOCK:
        rows = jnp.concatenate([rows, jnp.zeros((missing, *rest), rows.dtype)])
    blocks = rows.reshape(len(rows) // _BLOCK, _BLOCK, *rest)
    blocks = lax.map(functools.partial(_running, combine), blocks)
    before = jnp.concatenate([jnp.zeros_like(rows[:1]), _running(combine, blocks[:-1, -1])])
    return (blocks + before[:, None]).reshape(rows.shape)[:count]


def _summed_as(dtype: Any) -> Any:
    is_float = jnp.issubdtype(dtype, jnp.floating)
    return jnp.promote_types(dtype, jnp.float32) if is_float else dtype


def _dot(a: Array, b: Array, dimension_numbers: Any, preferred_element_type: Any, **_: Any) -> Any:
    dtype = preferred_element_type or jnp.result_type(a, b)
    sides = []
    for x, summed, batch in zip((a, b), *dimension_numbers, strict=True):
        free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
        sides.append((x.astype(_summed_as(dtype)).transpose(*batch, *free, *summed), len(free)))
    (a, rows), (b, columns), first = *sides, len(dimension_numbers[1][0])
    a = jnp.expand_dims(a, range(first + rows, first + rows + columns))
    products = a * jnp.expand_dims(b, range(first, first + rows))
    axes = range(first + rows + columns, products.ndim)
    return products.sum(tuple(axes), dtype=products.dtype).astype(dtype)


def _windows(
    x: Array, fill: Any, sizes: Any, strides: Any, padding: Any, spread: Any, gaps: Any
) -> dict[tuple[int, ...], Array]:
    """For each place in a window, what every window holds there."""
    config = [(*sides, n - 1) for sides, n in zip(padding, spread, strict=True)]
    x = lax.pad(x, jnp.asarray(fill, x.dtype), config)
    spans = np.maximum(np.array(x.shape) - (np.array(sizes) - 1) * gaps, 0)
    corners = {place: np.multiply(place, gaps) * spans.all() for place in np.ndindex(*sizes)}
    return {p: lax.slice(x, c.tolist(), (c + spans).tolist(), strides) for p, c in corners.items()}


def _reduce_window(name: str, x: Array, **params: Any) -> Array:
    neutral = getattr(lax, f"reduce_{name}")(jnp.zeros(0, x.dtype), (0,))
    names = "window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation"
    parts = _windows(x, neutral, *map(params.get, names)).values()
    return functools.reduce(getattr(lax, name.replace("sum", "add")), parts)


def _convolve(x: Array, weights: Array, **params: Any) -> Array:
    given, weighted, wanted = params["dimension_numbers"]
    dtype = params["preferred_element_type"] or x.dtype
    x, weights = x.transpose(given), weights.transpose(weighted)
    batches, features = params["batch_group_count"], params["feature_group_count"]
    groups, ones = batches * features, (1, 1)
    windows = _windows(
        x,
        0,
        (*ones, *weights.shape[2:]),
        (*ones, *params["window_strides"]),
        ((0, 0), (0, 0), *params["padding"]),
        (*ones, *params["lhs_dilation"]),
        (*ones, *params["rhs_dilation"]),
    )

    def term(place: Sequence[int], part: Array) -> Array:
        part = part.reshape(batches, len(x) // batches, features, weights.shape[1], *part.shape[2:])
        part = part[0] if batches == 1 else part[:, :, 0].swapaxes(0, 1)
        own = weights[:, :, *place[2:]].reshape(groups, len(weights) // groups, weights.shape[1])
        mixed = jnp.einsum("ngi...,goi->ngo...", part, own, preferred_element_type=dtype)
        return mixed.reshape(len(mixed), len(weights), *mixed.shape[3:])

    total = functools.reduce(jnp.add, itertools.starmap(term, windows.items()))
    return total.transpose(np.argsort(wanted))


def _tile(x: Array, reps: Sequence[int]) -> Array:
    shape = [n for pair in zip(reps, x.shape, strict=True) for n in pair]
    repeated = lax.broadcast_in_dim(x, shape, range(1, len(shape), 2))
    return repeated.reshape([n * size for n, size in zip(reps, x.shape, strict=True)])


def _split(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    edges = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return [lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in edges]


def _seed(seeds: Array, impl: Any) -> Array:
    if impl.name != "threefry2x32":
        raise refusal(f"the dtype key<{impl.tag}>")
    high = seeds >> 32 if seeds.dtype.itemsize == 8 else jnp.zeros_like(seeds)
    return jax.random.wrap_key_data(jnp.stack([high, seeds], -1).astype(jnp.uint32), impl=impl.name)


_CUMULATIVE = {"sum": lax.add, "prod": lax.mul, "max": lax.max, "min": lax.min}
_EXPANSIONS: dict[str, Callable[..., Any]] = {
    "integer_pow": _integer_pow,
    "square": lambda x: x * x,
    "sign": _sign,
    "rsqrt": lambda x, **_: 1 / lax.sqrt(x),
    "logistic": lambda x, **_: 1 / (1 + lax.exp(-x)),
    "erf_inv": _erf_inv,
    "is_finite": lambda x: jnp.abs(x) < np.inf,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "add_any": lax.add,
    "argmax": functools.partial(_arg_best, jnp.max),
    "argmin": functools.partial(_arg_best, jnp.min),
    **{f"cum{k}": functools.partial(_cumulative, fn) for k, fn in _CUMULATIVE.items()},
    "cumlogsumexp": functools.partial(_cumulative, jnp.logaddexp),
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    **{f"reduce_window_{k}": functools.partial(_reduce_window, k) for k in ("sum", "max", "min")},
    "tile": _tile,
    "split": _split,
    "stack": lambda *xs, axis: lax.concatenate([lax.expand_dims(x, [axis]) for x in xs], axis),
    "unstack": lambda x, axis: [lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])],
    "empty": lambda shape, dtype, **_: jnp.zeros(shape, dtype),
    "random_seed": _seed,
    **sorting.EXPANSIONS,
    **linalg.EXPANSIONS,
}
