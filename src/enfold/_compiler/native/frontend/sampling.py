"""Expansions of the operations on random keys."""

import math
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from enfold._base import Shape
from enfold._compiler.native.ir.code import refusal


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


def _poisson(keys: Array, rates: Array, dtype: Any, **_: Any) -> Array:
    draw, shape = _sampler("_poisson_one_key", "random_poisson"), rates.shape[keys.ndim :]
    pairs = keys.ravel(), rates.reshape(keys.size, *shape)
    return lax.map(lambda pair: draw(*pair, shape, dtype), pairs).reshape(rates.shape)


def _gamma(keys: Array, alphas: Array, log_space: bool, **_: Any) -> Array:
    """JAX's own sampler, for one element at a time: each stops at the first draw it accepts."""
    draw = _sampler("_gamma_one", "random_gamma")
    keys = _split_each(keys, (math.prod(alphas.shape[keys.ndim :]),))
    draws = lax.map(lambda pair: draw(*pair, log_space), (keys.ravel(), alphas.ravel()))
    return draws.reshape(alphas.shape)


def draw_streams(
    keys: Array, bit_width: int, shape: Shape, num_streams: int, **_: Any
) -> list[Array]:
    """Several arrays of bits at once. A hash has two words; each further two need a new key."""
    count = num_streams * max(bit_width, 32) // 64
    keys = _split_each(keys, (count,)) if count > 1 else keys[..., None]
    hashes = [jax.random.key_data(_split_each(keys[..., i], shape)) for i in range(count)]
    words = [x[..., i].astype(f"uint{bit_width}") for x in hashes for i in (0, 1)]
    if bit_width < 64:
        return words
    return [high << 32 | low for high, low in zip(words[::2], words[1::2], strict=True)]


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "random_seed": _seed,
    "random_gamma": _gamma,
    "random_poisson": _poisson,
}
