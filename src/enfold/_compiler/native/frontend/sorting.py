"""Expansions of the operations that order elements. Every sort is stable."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_FEW = 128  # Up to here, comparing all pairs in vectors beats a merge sort.


def _comparable(x: Array) -> Array:
    """Integers in the total order of floats, in which -0 is below 0 and NaN is beyond infinity."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _sort_key(x: Array) -> Array:
    """A sort takes both zeros as equal, and puts every NaN last."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        x = jnp.where(x != x, jnp.nan, jnp.where(x == 0, 0, x))
    return _comparable(x)


def _precedes(these: Sequence[Array], those: Sequence[Array], if_equal: Any) -> Array:
    for a, b in reversed(list(zip(these, those, strict=True))):
        if_equal = (a < b) | ((a == b) & if_equal)
    return if_equal


def _order(keys: Sequence[Array]) -> Array:
    """The places of the elements of vectors, from the lowest to the highest."""
    count = len(keys[0])
    places = lax.iota(jnp.int32, count)
    if count <= _FEW:
        is_ahead = _precedes(
            [x[None] for x in keys], [x[:, None] for x in keys], places < places[:, None]
        )
        return places.at[is_ahead.sum(1, jnp.int32)].set(places)

    def merge_runs(old: Array, width: Array) -> tuple[Array, None]:
        def take_next(heads: tuple[Array, Array], place: Array) -> Any:
            start = place & -(2 * width)
            left = jnp.where(place == start, start, heads[0])
            right = jnp.where(place == start, start + width, heads[1])
            a, b = _at(old, left), _at(old, right)
            is_less = _precedes([_at(x, b) for x in keys], [_at(x, a) for x in keys], False)
            has_right = right < jnp.minimum(start + 2 * width, count)
            from_right = has_right & (is_less | (left == start + width))
            return (left + ~from_right, right + from_right), jnp.where(from_right, b, a)

        return lax.scan(take_next, (places[0], places[0]), places)[1], None

    return lax.scan(merge_runs, places, 1 << places[: (count - 1).bit_length()])[0]


def _at(x: Array, i: Array) -> Array:
    return lax.dynamic_index_in_dim(x, i, keepdims=False, allow_negative_indices=False)


def _arrange(keys: Sequence[Array], arrays: Sequence[Array], axis: int) -> list[Array]:
    if not keys[0].size:
        return list(arrays)
    shape = jnp.moveaxis(keys[0], axis, -1).shape
    rows = [jnp.moveaxis(x, axis, -1).reshape(math.prod(shape[:-1]), -1) for x in keys]
    order = jnp.moveaxis(lax.map(_order, rows).reshape(shape), -1, axis)
    return [jnp.take_along_axis(x, order, axis, mode="promise_in_bounds") for x in arrays]


def _sort(*arrays: Array, dimension: int, num_keys: int) -> list[Array]:
    return _arrange([_sort_key(x) for x in arrays[:num_keys]], arrays, dimension)


def _highest(keys: Array, k: int) -> Array:
    """The places of a vector's `k` highest integers. Each block of it remembers its best."""
    count, lowest = len(keys), jnp.iinfo(keys.dtype).min
    size = 2 ** (count.bit_length() // 2)
    blocks = lax.pad(keys, np.array(lowest, keys.dtype), [(0, -count % size, 0)]).reshape(-1, size)
    places = lax.iota(jnp.int32, size)

    def take_best(carry: tuple[Array, Array], _: None) -> Any:
        tops, cut = carry  # In each block, the keys that equal its top are taken up to its cut.
        top, numbers = tops.max(), lax.iota(jnp.int32, len(tops))
        number = jnp.where((tops == top) & (cut < size), numbers, len(tops) - 1).min()
        block = _at(blocks, number)
        place = jnp.where((block == top) & (places >= _at(cut, number)), places, size).min()
        is_left = (block < top) | ((block == top) & (places > place))
        second = jnp.where(is_left, block, lowest).max()
        start = jnp.where(is_left & (block == second), places, size).min()
        return (tops.at[number].set(second), cut.at[number].set(start)), number * size + place

    return lax.scan(take_best, (blocks.max(1), jnp.zeros(len(blocks), jnp.int32)), length=k)[1]


def _top_k(x: Array, k: int, axis: int = -1) -> list[Array]:
    count, keys = x.shape[axis], _comparable(x)
    sorting = count * (count if count <= _FEW else 8 * count.bit_length())
    if x.size and k and x.dtype != bool and 16 * k * math.isqrt(count) < sorting:
        rows = jnp.moveaxis(keys, axis, -1)
        best = lax.map(lambda row: _highest(row, k), rows.reshape(-1, count))
        places = jnp.moveaxis(best.reshape(*rows.shape[:-1], k), -1, axis)
        return [jnp.take_along_axis(x, places, axis, mode="promise_in_bounds"), places]
    places = lax.broadcasted_iota(jnp.int32, x.shape, axis % x.ndim)
    return [lax.slice_in_dim(y, 0, k, axis=axis) for y in _arrange([~keys], [x, places], axis)]


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "sort": _sort,
    "top_k": _top_k,
    "eq_to": lambda a, b: _comparable(a) == _comparable(b),
    "le_to": lambda a, b: _comparable(a) <= _comparable(b),
    "lt_to": lambda a, b: _comparable(a) < _comparable(b),
}
