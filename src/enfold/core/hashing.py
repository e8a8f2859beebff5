"""JAX's random numbers, bit for bit, from a kernel that is faster on a CPU.

There, JAX runs its Threefry hash as a loop of some fifty small operations, which is most of the
time of a cheap step or a small chunk of resets, and of compiling them. Here, each hash in a
function is swapped for the same cipher, unrolled into one operation.
"""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr

from enfold.arrays import Key, Shape
from enfold.struct import PyTree

Words: TypeAlias = tuple[jax.Array, ...]

HASHES = ("random_bits", "random_split", "random_fold_in")

# The constants of Threefry-2x32 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)
_ROUNDS = 20

_NESTING = ("jit", "while", "scan", "cond")
_PLAIN = {"out_sharding": None, "num_streams": 1}  # A hash with other options is left to JAX.

# A jaxpr that is called in many places must stay one object, to be batched and lowered once.
_rewritten: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def with_fast_hashes(fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """Call `fn(*args)`, which must be traceable and return arrays."""
    if not _applies():
        return fn(*args)
    traced, shapes = jax.make_jaxpr(lambda: fn(*args), return_shape=True)()
    leaves = jax.core.eval_jaxpr(_rewrite(traced.jaxpr), traced.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def unroll_hashes(jaxpr: Any) -> Any:
    """The jaxpr with its hashes swapped."""
    return _rewrite(jaxpr) if _applies() else jaxpr


def is_unrolled_hash(eqn: Any) -> bool:
    """Whether an equation is one that `unroll_hashes` put in."""
    return bool(eqn.params.get("name") == "_unrolled_hash")


def _applies() -> bool:
    """On an accelerator JAX unrolls hashes itself, and its older layout gives other bits."""
    config: Any = jax.config
    on_cpu = jax.default_backend() == "cpu"
    return on_cpu and config.jax_threefry_partitionable and not config.jax_disable_jit


def _rewrite(jaxpr: Any) -> Any:
    equations = [_rewrite_equation(eqn) for eqn in jaxpr.eqns]
    return jaxpr if equations == list(jaxpr.eqns) else jaxpr.replace(eqns=equations)


def _rewrite_equation(eqn: Any) -> Any:
    name = eqn.primitive.name
    if name in _NESTING:
        params = {key: _rewrite_param(value) for key, value in eqn.params.items()}
        changed = any(params[key] is not value for key, value in eqn.params.items())
        return eqn.replace(params=params) if changed else eqn
    if name not in HASHES or eqn.invars[0].aval.dtype.name != "key<fry>":
        return eqn
    options = {k: v for k, v in eqn.params.items() if k not in _PLAIN or v != _PLAIN[k]}
    shape, width = options.pop("shape", ()), options.pop("bit_width", 32)
    if options or width != 32 or not 0 < math.prod(shape) < 2**32:
        return eqn
    kernel = functools.partial(_unrolled_hash, name, shape)
    (call,) = jax.make_jaxpr(kernel)(*(var.aval for var in eqn.invars)).eqns
    return eqn.replace(primitive=call.primitive, params=call.params)


def _rewrite_param(value: Any) -> Any:
    if type(value) is tuple:
        parts = tuple(map(_rewrite_param, value))
        return value if all(a is b for a, b in zip(parts, value, strict=True)) else parts
    if not isinstance(value, ClosedJaxpr):
        return value
    if value not in _rewritten:
        jaxpr = _rewrite(value.jaxpr)
        _rewritten[value] = None if jaxpr is value.jaxpr else ClosedJaxpr(jaxpr, value.consts)
    return _rewritten[value] or value


@jax.jit(static_argnums=(0, 1))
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
    keys = (key0, key1, key0 ^ key1 ^ _PARITY)
    a, b = key0, key1 + counter
    for turn in range(1, _ROUNDS + 1):
        bits = _ROTATIONS[(turn - 1) % len(_ROTATIONS)]
        a += b
        b = ((b << np.uint32(bits)) | (b >> np.uint32(32 - bits))) ^ a
        if turn % 4 == 0:
            n = turn // 4
            a, b = a + keys[n % 3], b + keys[(n + 1) % 3] + np.uint32(n)
    return a, b
