"""Finding the True entries of a mask, without a sort or a scatter."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

_BITS = 32


def compact(mask: jax.Array) -> tuple[jax.Array, Callable[[jax.Array, int], jax.Array]]:
    """Count the True entries of a vector, and give `find(skip, count)`, which locates them.

    `find` returns the positions of `count` of them, after the first `skip`; where they run out,
    it returns `mask.size`. The mask is packed into words, so a step on which nothing is located
    costs one pass over it.
    """
    shifts = lax.broadcasted_iota(jnp.uint32, (1, _BITS), 1)
    bits = jnp.pad(mask, (0, -mask.size % _BITS)).reshape(-1, _BITS).astype(jnp.uint32)
    words = jnp.sum(bits << shifts, axis=1, dtype=jnp.uint32)
    counts = lax.population_count(words).astype(jnp.int32)
    ends = jnp.cumsum(counts, dtype=jnp.int32)
    total = ends[-1]

    def find(skip: jax.Array, count: int) -> jax.Array:
        ranks = skip + jnp.arange(count, dtype=jnp.int32)
        method = "compare_all" if words.size <= 64 else "scan_unrolled"
        word = jnp.searchsorted(ends, ranks, side="right", method=method).astype(jnp.int32)
        word = jnp.minimum(word, words.size - 1)
        wanted, packed = ranks - (ends - counts)[word], words[word]
        bit = jnp.zeros(count, jnp.uint32)
        for half in (16, 8, 4, 2, 1):
            below = lax.population_count(packed << (_BITS - (bit + half))).astype(jnp.int32)
            bit = jnp.where(below <= wanted, bit + half, bit)
        return jnp.where(ranks < total, word * _BITS + bit.astype(jnp.int32), mask.size)

    return total, find
