"""JAX's random numbers, bit for bit, from a kernel that is faster on a CPU.

There, JAX runs its Threefry hash as a loop of some fifty small operations, which is most of the
time of a cheap step or a small chunk of resets, and of compiling them. This is the same cipher,
unrolled into one operation.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from enfold._base import Key, Shape
from enfold._compiler.xla.substitute import cpu_only, substitute

Words: TypeAlias = tuple[jax.Array, ...]

HASHES = ("random_bits", "random_split", "random_fold_in")

# The constants of Threefry-2x32 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
PARITY = np.uint32(0x1BD11BDA)
ROUNDS = 20

_PLAIN = {"out_sharding": None, "num_streams": 1}  # A hash with other options is left to JAX.


def unrolled_hash(eqn: Any) -> Callable[..., Any] | None:
    """A function to run in place of an equation, if that is a Threefry hash to 32 bits."""
    name = eqn.primitive.name
    if name not in HASHES or eqn.invars[0].aval.dtype.name != "key<fry>":
        return None
    options = {k: v for k, v in eqn.params.items() if k not in _PLAIN or v != _PLAIN[k]}
    shape, width = options.pop("shape", ()), options.pop("bit_width", 32)
    if options or width != 32 or not 0 < math.prod(shape) < 2**32:
        return None
    versions = cpu_only(
        "hash",
        lambda *args: [eqn.primitive.bind(*args, **eqn.params)],
        lambda *args: [_unrolled_hash(name, shape, *args)],
    )
    return functools.partial(substitute, versions)


def is_unrolled_hash(eqn: Any) -> bool:
    """Whether an equation is the call of an `unrolled_hash`."""
    return getattr(eqn.params.get("versions"), "name", None) == "hash"


@functools.partial(jax.jit, static_argnums=(0, 1))
def _unrolled_hash(name: str, shape: Shape, key: Key, number: jax.Array | None = None) -> Any:
    """What JAX's operation `name` gives: it enciphers `number`, or else 0, 1, 2, ... in `shape`."""

    def run(cipher: Callable[..., Words]) -> Any:
        data = jax.random.key_data(key).reshape(*key.shape, *(1 for _ in shape), 2)
        counter = lax.iota(np.uint32, math.prod(shape)).reshape(shape) if number is None else number
        a, b = cipher(*jnp.broadcast_arrays(data[..., 0], data[..., 1], counter))
        return a ^ b if name == "random_bits" else (a, b)

    # XLA would fuse the cipher into each of its readers, and repeat a chain of hashes in every one.
    # It cannot fuse across this branch, nor see that it is always taken.
    words = lax.cond(
        lax.optimization_barrier(np.True_),
        lambda: run(_threefry),
        lambda: run(lambda *inputs: (jnp.zeros_like(inputs[0]),) * 2),
    )
    if name == "random_bits":
        return words
    return jax.random.wrap_key_data(jnp.stack(words, axis=-1), impl="threefry2x32")


def _threefry(key0: jax.Array, key1: jax.Array, counter: jax.Array) -> Words:
    keys = (key0, key1, key0 ^ key1 ^ PARITY)
    a, b = key0, key1 + counter
    for turn in range(1, ROUNDS + 1):
        bits = ROTATIONS[(turn - 1) % len(ROTATIONS)]
        a = a + b
        b = ((b << np.uint32(bits)) | (b >> np.uint32(32 - bits))) ^ a
        if turn % 4 == 0:
            n = turn // 4
            a, b = a + keys[n % 3], b + keys[(n + 1) % 3] + np.uint32(n)
    return a, b


def expected_draws(key: Any) -> list[np.ndarray]:
    """By this cipher, on the host: three words, three split keys, and the key with 2 folded in."""
    words: Any = np.broadcast_arrays(key[0], key[1], np.arange(3, dtype=np.uint32))
    a, b = _threefry(*words)
    keys = np.stack([a, b], axis=-1)
    return [np.asarray(a ^ b), keys, keys[2]]
