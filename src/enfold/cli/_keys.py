"""Cheap keys for the random policy. On a CPU, threefry can cost more than a small task's step.

A number is a hash of the key and its position in the array, so it does not depend on how the array
is split over devices. That is ample for choosing actions; environments keep JAX's own keys.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from enfold.arrays import Key, Shape

_GOLDEN = np.uint32(0x9E3779B9)  # 2**32 over the golden ratio


def _mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a bijection in which each bit affects all others."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _positions(shape: Shape) -> jax.Array:
    positions = jnp.zeros(shape, np.uint32)
    for axis in range(len(shape)):
        stride = np.uint32(math.prod(shape[axis + 1 :]) % 2**32)
        positions += stride * jax.lax.broadcasted_iota(np.uint32, shape, axis)
    return positions


def _fold_in(key: jax.Array, data: Any) -> jax.Array:
    first = _mix(key[0] + _mix(key[1] + _GOLDEN * (jnp.uint32(data) + 1)))
    return jnp.stack([first, _mix(key[1] + first + _GOLDEN)], axis=-1)


def _random_bits(key: jax.Array, width: int, shape: Shape) -> jax.Array:
    if width == 64:
        high, low = (_random_bits(_fold_in(key, i), 32, shape).astype(np.uint64) for i in (0, 1))
        return high << 32 | low
    return _mix(_mix(_positions(shape) + key[0]) ^ key[1]).astype(f"uint{width}")


@functools.cache
def _generator() -> Any:
    return define_prng_impl(
        key_shape=(2,),
        seed=lambda seed: _fold_in(jnp.zeros(2, np.uint32), seed),
        split=lambda key, shape: _fold_in(key, ~_positions(shape)),
        random_bits=_random_bits,
        fold_in=_fold_in,
        name="enfold_policy",
        tag="mix",
    )


def policy_key(seed: jax.Array, time: jax.Array) -> Key:
    """The key for the actions of one step. It works with `jax.random`, and so with any space."""
    return jax.random.fold_in(jax.random.key(seed, impl=_generator()), time)
