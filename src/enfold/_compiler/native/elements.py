"""Rules for the operations that compute: on each element, over axes, and from keys."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from enfold._compiler.hashing import PARITY, ROTATIONS, ROUNDS
from enfold._compiler.native.arrays import Array, tabulate
from enfold._compiler.native.code import SMALL, Code, Index, Scalar, refusal
from enfold._compiler.native.indexing import broadcast
from enfold._compiler.native.memory import Memory
from enfold._compiler.native.program import Op
from enfold._compiler.native.scalars import (
    ARITHMETIC,
    BOOL,
    INDEX,
    compute,
    convert,
    kind_of,
    literal,
)

_REDUCTIONS = {"sum": "add", "prod": "mul"} | {x: x for x in ("max", "min", "and", "or", "xor")}
_HASH_COST = 100


def _map(
    memory: Memory, op: Op, args: Sequence[Array], fn: Callable[..., Scalar], cost: int = 1
) -> Array:
    shape, kind = op.outputs[0].shape, kind_of(op.outputs[0].dtype)
    args = [broadcast(memory, x, shape, range(len(x.shape))) for x in args]
    is_flat = all(x.is_flat for x in args)
    return tabulate(
        memory.code, shape, kind, lambda i: fn(*(x.at(i) for x in args)), args, cost, is_flat
    )


def _arithmetic(memory: Memory, op: Op, *args: Array) -> Array:
    code, name, kind = memory.code, op.name, args[0].kind
    if op.params.get("out_dtype") is not None:
        kind = kind_of(op.outputs[0].dtype)
    if name == "round" and op.params["rounding_method"].name == "TO_NEAREST_EVEN":
        name = "roundeven"

    def apply(*xs: Scalar) -> Scalar:
        alike = (convert(code, x, arg.kind, kind) for x, arg in zip(xs, args, strict=True))
        return compute(code, name, kind, *alike)

    return _map(memory, op, args, apply)


def _convert(memory: Memory, op: Op, x: Array) -> Array:
    if (kind := kind_of(op.outputs[0].dtype)) == x.kind:
        return x
    return _map(memory, op, [x], lambda value: convert(memory.code, value, x.kind, kind))


def _select(memory: Memory, op: Op, which: Array, *cases: Array) -> Array:
    code = memory.code

    def choose(index: Scalar, result: Scalar, *others: Scalar) -> Scalar:
        for i, other in enumerate(others, 1):
            is_past = index if which.kind == BOOL else compute(code, "ge", which.kind, index, i)
            result = code.select(is_past, cases[0].kind.register, other, result)
        return result

    return _map(memory, op, [which, *cases], choose)


def _iota(memory: Memory, op: Op) -> Array:
    code, shape, kind = memory.code, op.outputs[0].shape, kind_of(op.outputs[0].dtype)
    axis = op.params["dimension"]
    return tabulate(
        code, shape, kind, lambda i: convert(code, i[axis], INDEX, kind), is_flat=len(shape) == 1
    )


def _bitcast(memory: Memory, op: Op, x: Array) -> Array:
    """A change of width adds or takes away a last axis, whose first element is the lowest bits."""
    code, shape, kind = memory.code, op.outputs[0].shape, kind_of(op.outputs[0].dtype)
    old, new = x.kind.register, kind.register
    if kind.size == x.kind.size:
        return _map(memory, op, [x], lambda value: code.let(f"bitcast {old} {value} to {new}"))

    def split(index: Index) -> Scalar:
        vector = f"<{shape[-1]} x {new}>"
        parts = code.let(f"bitcast {old} {x.at(index[:-1])} to {vector}")
        return code.let(f"extractelement {vector} {parts}, i64 {index[-1]}")

    def join(index: Index) -> Scalar:
        vector, parts = f"<{x.shape[-1]} x {old}>", "poison"
        for i in range(x.shape[-1]):
            parts = code.let(f"insertelement {vector} {parts}, {old} {x.at([*index, i])}, i64 {i}")
        return code.let(f"bitcast {vector} {parts} to {new}")

    x = memory.settle(x)
    return tabulate(code, shape, kind, split if kind.size < x.kind.size else join, [x])


def _reduce(memory: Memory, op: Op, x: Array) -> Array:
    code, name, kind = memory.code, _REDUCTIONS[op.name.removeprefix("reduce_")], x.kind
    axes, result = sorted(op.params["axes"]), op.outputs[0]
    inner = tuple(x.shape[axis] for axis in axes)
    count, neutral = math.prod(inner), literal(_neutral(name, result.dtype), kind)

    def element(outer: Index) -> Scalar:
        def read(index: Index) -> Scalar:
            kept, reduced = iter(outer), iter(index)
            return x.at([next(reduced if axis in axes else kept) for axis in range(len(x.shape))])

        if count <= SMALL:
            total, *others = list(map(read, np.ndindex(*inner))) or [neutral]
            for other in others:
                total = compute(code, name, kind, total, other)
            return total
        variable = code.variable(kind.register)
        code.do(f"store {kind.register} {neutral}, ptr {variable}")

        def include(value: Scalar) -> None:
            total = code.let(f"load {kind.register}, ptr {variable}")
            if kind.family == "f" and name == "add":  # in any order, so that it can be vectorised
                value = code.let(f"fadd reassoc contract {kind.register} {total}, {value}")
            else:
                value = compute(code, name, kind, total, value)
            code.do(f"store {kind.register} {value}, ptr {variable}")

        if x.is_flat and count == x.size:
            code.for_each((count,), lambda index: include(x.at_position(index[0])))
        else:
            code.for_each(inner, lambda index: include(read(index)))
        return code.let(f"load {kind.register}, ptr {variable}")

    if x.size <= SMALL or result.size == 1:
        return tabulate(code, result.shape, kind, element, [x], count)
    target = memory.allocate(result.shape, kind)
    code.for_each(result.shape, lambda index: target.put(index, element(index)), count)
    return target


def _neutral(name: str, dtype: np.dtype) -> np.ndarray:
    if name not in ("max", "min"):
        return np.array({"mul": 1, "and": -1}.get(name, 0)).astype(dtype)
    if dtype.kind in "iu":
        return np.array(np.iinfo(dtype).min if name == "max" else np.iinfo(dtype).max, dtype)
    lowest, highest = (-np.inf, np.inf) if jnp.issubdtype(dtype, jnp.floating) else (False, True)
    return np.array(lowest if name == "max" else highest, dtype)


def _threefry() -> str:
    """The cipher as a function of a key and a counter. The first word of each is the low one."""
    code = Code()

    def words(name: str) -> list[str]:
        high = code.let(f"lshr i64 {name}, 32")
        return [code.let(f"trunc i64 {x} to i32") for x in (name, high)]

    def add(x: Scalar, y: Scalar) -> str:
        return code.let(f"add i32 {x}, {y}")

    keys = words("%key")
    keys.append(code.let(f"xor i32 {code.let(f'xor i32 {keys[0]}, {keys[1]}')}, {PARITY}"))
    a, b = map(add, reversed(words("%counter")), keys)
    for turn in range(1, ROUNDS + 1):
        a, bits = add(a, b), ROTATIONS[(turn - 1) % len(ROTATIONS)]
        rotated = code.call("llvm.fshl.i32", "i32", ("i32", b), ("i32", b), ("i32", bits))
        b = code.let(f"xor i32 {rotated}, {a}")
        if turn % 4 == 0:
            n = turn // 4
            a, b = add(a, keys[n % 3]), add(add(b, keys[(n + 1) % 3]), n)
    a, b = (code.let(f"zext i32 {x} to i64") for x in (a, b))
    code.do(f"ret i64 {code.let(f'or i64 {a}, ' + code.let(f'shl i64 {b}, 32'))}")
    head = "define internal i64 @threefry(i64 %key, i64 %counter) nounwind willreturn memory(none)"
    return "\n".join([head + " {", code.text(), "}"])


_THREEFRY = _threefry()


def _hash(code: Code, op: Op, key: Scalar, counter: Scalar) -> str:
    """In a loop it is inlined, to be vectorised. Elsewhere a call compiles sooner."""
    code.declarations[_THREEFRY] = None
    inlining = "alwaysinline" if op.outputs[0].size > SMALL else "noinline"
    return code.let(f"call i64 @threefry(i64 {key}, i64 {counter}) {inlining}")


def _fold_in(memory: Memory, op: Op, keys: Array, numbers: Array) -> Array:
    code = memory.code

    def fold(key: Scalar, number: Scalar) -> Scalar:
        return _hash(code, op, key, convert(code, number, numbers.kind, INDEX))

    return _map(memory, op, [keys, numbers], fold, _HASH_COST)


def _draw(memory: Memory, op: Op, keys: Array) -> Array:
    """Keys or bits: the hashes of 0, 1, 2, ..."""
    if not jax.config.values.get("jax_threefry_partitionable", True):
        raise refusal(f"the operation {op.name} with jax_threefry_partitionable off")
    if op.params.get("num_streams", 1) != 1:
        raise refusal(f"the operation {op.name} with several streams")
    code, shape, kind = memory.code, op.outputs[0].shape, kind_of(op.outputs[0].dtype)
    keys, rank = memory.settle(keys), len(keys.shape)
    keys = keys if rank else tabulate(code, (), keys.kind, keys.at)

    def element(index: Index) -> Scalar:
        word = _hash(code, op, keys.at(index[:rank]), code.offset(index[rank:], shape[rank:]))
        if kind.family == "key":
            return word
        if kind.size == 8:
            return code.call("llvm.fshl.i64", "i64", ("i64", word), ("i64", word), ("i64", 32))
        mixed = code.let(f"xor i64 {word}, {code.let(f'lshr i64 {word}, 32')}")
        return code.let(f"trunc i64 {mixed} to {kind.register}")

    return tabulate(code, shape, kind, element, [keys], _HASH_COST, is_flat=not rank)


RULES: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(ARITHMETIC, _arithmetic),
    **{f"reduce_{name}": _reduce for name in _REDUCTIONS},
    **dict.fromkeys(("bitcast_convert_type", "random_wrap", "random_unwrap"), _bitcast),
    "convert_element_type": _convert,
    "select_n": _select,
    "iota": _iota,
    "random_fold_in": _fold_in,
    "random_split": _draw,
    "random_bits": _draw,
}
