"""PRNG keys: typed and legacy ones, one for each instance, and one for each episode."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base.trees import summarize

Key: TypeAlias = jax.Array


def is_key(value: Any) -> bool:
    """Whether `value` is an array of typed PRNG keys."""
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def is_legacy_key(value: Any) -> bool:
    """Whether `value` looks like what `jax.random.PRNGKey` returns."""
    return getattr(value, "dtype", None) == np.uint32 and np.shape(value)[-1:] in ((2,), (4,))


def as_key(key: Any) -> Key:
    """Return a typed key, given a typed or a legacy one."""
    if is_legacy_key(key):
        return jax.random.wrap_key_data(key)
    if not is_key(key):
        raise TypeError(
            f"Expected a PRNG key, got {summarize(key)}. Make one with jax.random.key(seed)."
        )
    return key


def instance_keys(key: Key, batch_shape: tuple[int, ...]) -> Key:
    """Return a key for each instance, given one key, or one for each place on the first axes."""
    if key.shape != batch_shape[: key.ndim]:
        raise ValueError(
            f"Got keys of shape {key.shape} for a batch of shape {batch_shape}. "
            "Pass one key, or one per instance."
        )
    for size in batch_shape[key.ndim :]:
        key = for_each_key(functools.partial(jax.random.split, num=size), key)
    return key


def for_each_key(fn: Callable[..., Any], keys: Key, *args: Any) -> Any:
    """Map `fn(key, *args)` over all axes of `keys`."""
    for _ in keys.shape:
        fn = jax.vmap(fn)
    return fn(keys, *args)


def base_key(key: Key) -> Key:
    """The key that an instance's later episodes derive from, apart from any that `split` gives."""
    return jax.random.fold_in(key, 1 << 31)


def episode_key(base: Key, episodes: jax.Array) -> Key:
    """The key of the episode that follows `episodes` automatic resets."""
    impl = jax.random.key_impl(base)
    if impl != "threefry2x32":
        return jax.random.fold_in(base, episodes)
    # Threefry is a block cipher: consecutive keys give unrelated streams, as consecutive seeds
    # do. The base is already a hash, so counting up from it saves one on every reset.
    data = jax.random.key_data(base)
    return jax.random.wrap_key_data(
        data + episodes * jax.numpy.arange(2, dtype=data.dtype), impl=impl
    )


def bits(leaf: Any) -> jax.Array:
    """A key's data, or any other leaf as an array."""
    return jax.random.key_data(leaf) if is_key(leaf) else jnp.asarray(leaf)


class PickledKey:
    """Unpickles as the key that it holds. JAX's own pickle of a key opens only in that JAX."""

    def __init__(self, key: Key) -> None:
        self.key = key

    def __reduce__(self) -> tuple[Any, ...]:
        return _key_from_bits, (bits(self.key), str(jax.random.key_impl(self.key)))


def _key_from_bits(data: jax.Array, impl: str) -> Key:
    return jax.random.wrap_key_data(data, impl=impl)
