"""Rules for the operations that compute: on each element, over axes, and from keys."""

import functools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np

from enfold._compiler.native.codegen import mathematics
from enfold._compiler.native.codegen.arrays import Array, Cells, is_written_out, tabulate
from enfold._compiler.native.codegen.indexing import broadcast
from enfold._compiler.native.codegen.known import calculate, convert
from enfold._compiler.native.codegen.memory import Memory
from enfold._compiler.native.codegen.scalars import (
    ARITHMETIC,
    BOOL,
    DOUBLE,
    FLOAT,
    INDEX,
    Kind,
    compute,
    kind_of,
    literal,
)
from enfold._compiler.native.ir.code import SMALL, Code, Index
from enfold._compiler.native.ir.instructions import Function, Scalar, Storage
from enfold._compiler.native.ir.program import Op

_REDUCTIONS = {"sum": "add", "prod": "mul"} | {x: x for x in ("max", "min", "and", "or", "xor")}
# Threefry-2x32, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
_ROTATIONS, _PARITY, _ROUNDS = (13, 15, 26, 6, 17, 29, 16, 24), 0x1BD11BDA, 20
_HASH_COST = 100
_CHAINS = 4  # In one long sum, each addition would wait for the one before.
_LONG_SUM = 2**12  # A longer one is summed in 64 bits, as its error grows with its length.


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
        alike = [convert(code, x, arg.kind, kind) for x, arg in zip(xs, args, strict=True)]
        is_in_loop = kind == FLOAT and op.outputs[0].size > code.limit
        formula = mathematics.inline(code, f"@{name}f", alike[0]) if is_in_loop else None
        return formula or calculate(code, name, kind, *alike)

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
    narrow, wide = (f"i{bits}" for bits in sorted((kind.bits, x.kind.bits)))
    if narrow == wide:
        return _map(memory, op, [x], lambda value: code.let("bitcast", new, (old, value)))

    def split(index: Index) -> Scalar:
        shift = convert(code, code.scale(index[-1], kind.bits), INDEX, Kind("u", wide, x.kind.size))
        part = code.apply("lshr", wide, code.let("bitcast", wide, (old, x.at(index[:-1]))), shift)
        return code.let("bitcast", new, (narrow, code.let("trunc", narrow, (wide, part))))

    def join(index: Index) -> Scalar:
        whole: Scalar = 0
        for i in range(x.shape[-1]):
            part = code.let("bitcast", narrow, (old, x.at([*index, i])))
            part = code.apply("shl", wide, code.let("zext", wide, (narrow, part)), i * x.kind.bits)
            whole = code.apply("or", wide, whole, part)
        return code.let("bitcast", new, (wide, whole))

    x = memory.cheap_to_read(x)
    return tabulate(code, shape, kind, split if kind.size < x.kind.size else join, [x])


def _reduce(memory: Memory, op: Op, x: Array) -> Array:
    code, name, kind = memory.code, _REDUCTIONS[op.name.removeprefix("reduce_")], x.kind
    axes, result = sorted(op.params["axes"]), op.outputs[0]
    inner = tuple(x.shape[axis] for axis in axes)
    count, is_sum = math.prod(inner), name == "add" and jnp.issubdtype(result.dtype, jnp.floating)
    wide = FLOAT if kind.family in ("h", "bf") else kind
    wide = DOUBLE if is_sum and count > _LONG_SUM else wide

    at_once = x.is_in_cells and is_written_out(code, x.size, kind, [x])

    def element(outer: Index) -> Scalar:
        def read(index: Index) -> Scalar:
            kept, reduced = iter(outer), iter(index)
            return x.at([next(reduced if axis in axes else kept) for axis in range(len(x.shape))])

        neutral = literal(_neutral(name, result.dtype), kind)
        if count <= code.small or at_once:
            parts = [
                convert(code, x, kind, wide) for x in [*map(read, np.ndindex(*inner))] or [neutral]
            ]
            total = functools.partial(
                functools.reduce, functools.partial(calculate, code, name, wide)
            )
            chains = _CHAINS if count > SMALL else 1
            return convert(
                code, total([total(parts[i::chains]) for i in range(chains)]), wide, kind
            )
        variable = Storage(wide.register, 1)
        code.store(variable, 0, convert(code, neutral, kind, wide))

        def include(value: Scalar) -> None:
            total, value = code.load(variable), convert(code, value, kind, wide)
            if is_sum:  # in any order, so that it can be vectorised
                value = code.apply("fadd reassoc contract", wide.register, total, value)
            else:
                value = compute(code, name, wide, total, value)
            code.store(variable, 0, value)

        if x.is_flat and count == x.size:
            code.for_each((count,), lambda index: include(x.at_position(index[0])))
        else:
            code.for_each(inner, lambda index: include(read(index)))
        return convert(code, code.load(variable), wide, kind)

    if max(x.size, result.size) <= code.small or result.size == 1 or at_once:
        return Cells(code, result.shape, kind, [element(i) for i in np.ndindex(*result.shape)])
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


@functools.cache
def _threefry(inlining: str) -> Function:
    """The cipher as a function of a key and a counter. The first word of each is the low one."""
    code = Code()
    add, xor = (functools.partial(code.apply, op, "i32") for op in ("add", "xor"))
    halves = "%key", code.apply("lshr", "i64", "%key", 32)
    keys = [code.let("trunc", "i32", ("i64", x)) for x in halves]
    keys.append(xor(xor(*keys), _PARITY))
    a, b = keys[0], add("%counter", keys[1])
    for turn in range(1, _ROUNDS + 1):
        a, bits = add(a, b), _ROTATIONS[(turn - 1) % len(_ROTATIONS)]
        b = xor(code.apply("@llvm.fshl.i32", "i32", b, b, bits), a)
        if turn % 4 == 0:
            n = turn // 4
            a, b = add(a, keys[n % 3]), add(add(b, keys[(n + 1) % 3]), n)
    a, b = (code.let("zext", "i64", ("i32", x)) for x in (a, b))
    result = "i64", code.apply("or", "i64", a, code.apply("shl", "i64", b, 32))
    parameters = ("i64", "%key"), ("i32", "%counter")
    attributes = f"{inlining} willreturn memory(none)"
    return code.function(f"threefry.{inlining}", parameters, result, attributes)


def _hash(code: Code, op: Op, key: Scalar, counter: Scalar) -> str:
    """In a loop it is inlined, to be vectorised. Elsewhere a call compiles sooner."""
    inlining = "alwaysinline" if op.outputs[0].size > code.limit else "noinline"
    return code.let(_threefry(inlining), "i64", ("i64", key), ("i32", counter))


def _fold_in(memory: Memory, op: Op, keys: Array, numbers: Array) -> Array:
    code = memory.code

    def fold(key: Scalar, number: Scalar) -> Scalar:
        return _hash(code, op, key, convert(code, number, numbers.kind, INDEX))

    return _map(memory, op, [keys, numbers], fold, _HASH_COST)


def _draw(memory: Memory, op: Op, keys: Array) -> Array:
    """Keys or bits: the hashes of 0, 1, 2, ..."""
    code, shape, kind = memory.code, op.outputs[0].shape, kind_of(op.outputs[0].dtype)
    keys, rank = memory.cheap_to_read(keys), len(keys.shape)
    keys = keys if rank else tabulate(code, (), keys.kind, keys.at)

    def element(index: Index) -> Scalar:
        word = _hash(code, op, keys.at(index[:rank]), code.offset(index[rank:], shape[rank:]))
        if kind.family == "key":
            return word
        if kind.size == 8:
            return code.apply("@llvm.fshl.i64", "i64", word, word, 32)
        mixed = code.apply("xor", "i64", word, code.apply("lshr", "i64", word, 32))
        return code.let("trunc", kind.register, ("i64", mixed))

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
