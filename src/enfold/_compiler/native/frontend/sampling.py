"""Expansions of the operations on random keys."""

import math
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry_prng_impl

from enfold._base import Shape
from enfold._compiler.native.ir.code import refusal

_ROTATIONS = np.array([[13, 15, 26, 6], [17, 29, 16, 24]] * 3, np.uint32)[:5]
_PARITY = np.uint32(0x1BD11BDA)


def is_partitionable(eqn: Any) -> bool:
    """What `jax_threefry_partitionable` was when the equation was traced."""
    with eqn.ctx.manager:
        return jax.threefry_partitionable.value


def expansion_of_draw(eqn: Any) -> Callable[..., Any] | None:
    """The rules for bits and for a split know only one stream, in JAX's default layout."""
    has_streams = eqn.params.get("num_streams", 1) > 1
    if is_partitionable(eqn):
        return _draw_streams if has_streams else None
    if has_streams:
        raise refusal("several streams of random bits with jax_threefry_partitionable off")
    return _older_bits if eqn.primitive.name == "random_bits" else _older_split


def _for_each_key(draw: Callable[[Array], Array], keys: Array) -> Array:
    if (impl := jax.random.key_impl(keys)) != "threefry2x32":
        raise refusal(f"keys of the kind {impl}")
    return jnp.vectorize(draw, signature="(k)->(n)")(jax.random.key_data(keys))


def _older_bits(keys: Array, bit_width: int, shape: Shape, num_streams: int = 1) -> Array:
    draw, flat = threefry_prng_impl.random_bits, (math.prod(shape),)
    return _for_each_key(lambda key: draw(key, bit_width, flat), keys).reshape(keys.shape + shape)


def _older_split(keys: Array, shape: Shape) -> Array:
    words = _for_each_key(lambda key: threefry_prng_impl.split(key, shape).ravel(), keys)
    return jax.random.wrap_key_data(words.reshape(*keys.shape, *shape, 2), impl="threefry2x32")


def _threefry(first: Array, second: Array, a: Array, b: Array) -> list[Array]:
    """The cipher with both words of its counter, which only the older layout needs."""
    first, second, a, b = jnp.broadcast_arrays(first, second, a, b)

    def four_rounds(carry: list[Array], step: Any) -> tuple[list[Array], None]:
        (a, b, *keys), (count, rotations) = carry, step
        for bits in rotations:
            a += b
            b = (b << bits | b >> (32 - bits)) ^ a
        return [a + keys[0], b + keys[1] + count, *keys[1:], keys[0]], None

    start = [a + first, b + second, second, first ^ second ^ _PARITY, first]
    return lax.scan(four_rounds, start, (np.arange(1, 6, dtype=np.uint32), _ROTATIONS))[0][:2]


def _seed(seeds: Array, impl: Any) -> Array:
    if impl.name != "threefry2x32":
        raise refusal(f"the dtype key<{impl.tag}>")
    high = seeds >> 32 if seeds.dtype.itemsize == 8 else jnp.zeros_like(seeds)
    return jax.random.wrap_key_data(jnp.stack([high, seeds], -1).astype(jnp.uint32), impl=impl.name)


def _split_each(keys: Array, shape: Shape) -> Array:
    parts = jax.vmap(lambda key: jax.random.split(key, shape))(keys.ravel())
    return parts.reshape(keys.shape + shape)


def _sampler(name: str, operation: str) -> Callable[..., Array]:
    """One of the private functions behind `jax.random`."""
    if (function := getattr(sys.modules[jax.random.gamma.__module__], name, None)) is None:
        raise refusal(f"the operation {operation}")
    return function


def _poisson(keys: Array, rates: Array, dtype: Any) -> Array:
    draw, shape = _sampler("_poisson_one_key", "random_poisson"), rates.shape[keys.ndim :]
    pairs = keys.ravel(), rates.reshape(keys.size, *shape)
    return lax.map(lambda pair: draw(*pair, shape, dtype), pairs).reshape(rates.shape)


def _gamma(keys: Array, alphas: Array, log_space: bool) -> Array:
    """JAX's own sampler, for one element at a time: each stops at the first draw it accepts."""
    draw = _sampler("_gamma_one", "random_gamma")
    keys = _split_each(keys, (math.prod(alphas.shape[keys.ndim :]),))
    draws = lax.map(lambda pair: draw(*pair, log_space), (keys.ravel(), alphas.ravel()))
    return draws.reshape(alphas.shape)


def _draw_streams(keys: Array, bit_width: int, shape: Shape, num_streams: int) -> list[Array]:
    """Several arrays of bits at once. A hash has two words; each further two need a new key."""
    count = num_streams * max(bit_width, 32) // 64
    keys = _split_each(keys, (count,)) if count > 1 else keys[..., None]
    hashes = [jax.random.key_data(_split_each(keys[..., i], shape)) for i in range(count)]
    words = [x[..., i].astype(f"uint{bit_width}") for x in hashes for i in (0, 1)]
    if bit_width < 64:
        return words
    return [high << 32 | low for high, low in zip(words[::2], words[1::2], strict=True)]


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "threefry2x32": _threefry,
    "random_seed": _seed,
    "random_gamma": _gamma,
    "random_poisson": _poisson,
}
