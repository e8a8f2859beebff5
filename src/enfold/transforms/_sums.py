"""The sums over a batch that running moments are made of."""

import math

import jax
import jax.numpy as jnp

Sums = tuple[jax.Array, ...]


def is_counted(values: jax.Array, mask: jax.Array) -> jax.Array:
    """Which values are finite, and in a row where `mask`, on the leading axes, holds."""
    return jnp.isfinite(values) & jnp.expand_dims(mask, range(mask.ndim, values.ndim))


def batch_sums(values: jax.Array, mask: jax.Array, pivot: jax.Array) -> Sums:
    """The count, the deviations from `pivot` and their squares, summed over the axes it lacks."""
    batch = values.ndim - pivot.ndim
    lanes = math.gcd(math.prod(values.shape[:batch]), 32)

    def at_once() -> Sums:
        return tuple(term.sum(range(batch)) for term in _terms(values, mask, pivot))

    if lanes < 8 or values.size < 2**16 or mask.ndim > batch:
        return at_once()
    return jax.lax.platform_dependent(
        cpu=lambda: _by_lanes(values, mask, pivot, lanes), default=at_once
    )


def _terms(values: jax.Array, mask: jax.Array, pivot: jax.Array) -> Sums:
    counted, centre = is_counted(values, mask), jnp.broadcast_to(pivot, values.shape)
    away = jnp.where(counted, values, centre) - centre
    return counted.astype(away.dtype), away, away**2


def _by_lanes(values: jax.Array, mask: jax.Array, pivot: jax.Array, lanes: int) -> Sums:
    """Add the next masked row of each lane in turn.

    On a CPU, XLA writes each term out in full before it sums it, which doubles the time of a
    normalised step on MinAtar. This stays in cache, skips the rows that are masked out, and keeps a
    sharded batch in place.
    """
    split = values.ndim - pivot.ndim
    batch, shape = values.shape[:split], values.shape[split:]
    rows = values.reshape(lanes, -1, math.prod(shape))
    centre = jnp.broadcast_to(pivot, shape).ravel()
    turns: jax.Array | int = rows.shape[1]
    if mask.ndim:
        chosen = jnp.broadcast_to(jnp.expand_dims(mask, range(mask.ndim, split)), batch)
        ranks = jnp.cumsum(chosen.reshape(lanes, -1), axis=1, dtype=jnp.int32)
        turns = ranks[:, -1].max()

    def add_rows(i: jax.Array, sums: Sums) -> Sums:
        if mask.ndim:
            taken = jax.vmap(_nth_masked, (0, 0, None))(rows, ranks, i), i < ranks[:, -1]
        else:
            taken = rows[:, i], mask
        return tuple(map(jnp.add, sums, _terms(*taken, centre)))

    sums = jax.lax.fori_loop(0, turns, add_rows, (jnp.zeros_like(rows[:, 0]),) * 3)
    return tuple(term.sum(0).reshape(shape) for term in sums)


def _nth_masked(rows: jax.Array, ranks: jax.Array, n: jax.Array) -> jax.Array:
    method = "compare_all" if len(ranks) <= 512 else "scan"
    return rows.at[jnp.searchsorted(ranks, n, side="right", method=method)].get(mode="clip")
