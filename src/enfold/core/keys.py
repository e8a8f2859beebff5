"""The keys of automatic resets. They depend on nothing but an instance's key and episode count."""

import jax

from enfold.arrays import Key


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
