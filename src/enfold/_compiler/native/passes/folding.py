"""The pass `fold`: compute what is constant, compute nothing twice, and drop what changes nothing.

It keeps every result, apart from the rounding of constants. As in XLA, `-0.0 + 0` keeps its sign,
and `nan * False` is 0. Afterwards a condition of one element is no longer broadcast or converted,
so that the later passes see which operations share it.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from enfold._compiler.native.ir.program import (
    RESHAPES,
    Op,
    Region,
    Value,
    constant,
    is_separate,
    prune,
    unbroadcast,
)

_LARGEST = 2**12  # elements; a larger table would be slower to read than to compute
_LONGEST_IOTA = 256


def _select(which: np.ndarray, result: np.ndarray, *others: np.ndarray) -> np.ndarray:
    for i, other in enumerate(others):
        result = np.where(which.astype(np.int64) > i, other, result)
    return result


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "add", "ceil", "cos", "floor", "sin", "sqrt")},
    **{"sub": np.subtract, "mul": np.multiply, "neg": np.negative, "div": np.divide},
    **{"max": np.maximum, "min": np.minimum, "not": np.invert},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"eq": np.equal, "lt": np.less, "le": np.less_equal},
    **{"ne": np.not_equal, "gt": np.greater, "ge": np.greater_equal},
    "select_n": _select,
}


def fold(region: Region, given: Mapping[Value, Value] | None = None) -> Region:
    """The simpler region. `given` names values to replace, in it or from outside it."""
    return prune(_Folder(given or {}).region(region))


def _evaluate(op: Op, args: list[Any]) -> Any:
    """The result of an operation on constants, before broadcasting; None if NumPy's may differ."""
    name, params, (result,) = op.name, op.params, op.outputs
    if name == "broadcast_in_dim":
        axes = params["broadcast_dimensions"]
        added = [axis for axis in range(len(result.shape)) if axis not in axes]
        return np.expand_dims(args[0], added)
    if name == "iota" and (length := result.shape[params["dimension"]]) <= _LONGEST_IOTA:
        return np.arange(length).reshape(-1, *(1 for _ in result.shape[params["dimension"] + 1 :]))
    if name == "transpose":
        return args[0].transpose(params["permutation"])
    if name == "slice":
        strides = params["strides"] or [1] * len(result.shape)
        return args[0][
            (..., *map(slice, params["start_indices"], params["limit_indices"], strides))
        ]
    small = list(map(unbroadcast, args))
    if all(x.size == 1 for x in small) and name in RESHAPES:
        return small[0].reshape(())
    if name in _ELEMENTWISE or name == "convert_element_type":
        kinds = args[0].dtype.kind + result.dtype.kind
        shape = np.broadcast_shapes(*{x.shape for x in small})
        if math.prod(shape) > max(_LARGEST, *(x.size for x in small)):
            return None
        if name == "convert_element_type":
            return None if kinds in ("fi", "fu") else small[0]
        is_same = (name != "div" or kinds == "ff") and params.get("out_dtype") is None
        return _ELEMENTWISE[name](*small) if is_same else None
    if result.size > max([_LARGEST, *(x.size for x in small)]):
        return None
    if name == "concatenate":
        return np.concatenate(args, params["dimension"])
    return args[0].reshape(result.shape) if name in RESHAPES else None


def _only(x: Value) -> Any:
    """The element of a constant whose elements are all the same, or None."""
    if x.known is None or not _is_plain(x) or (values := unbroadcast(x.known)).size != 1:
        return None
    return values.item()


def _is_plain(x: Value) -> bool:
    return isinstance(x.dtype, np.dtype) and x.dtype.kind in "biuf" and x.size > 0


class _Folder:
    def __init__(self, given: Mapping[Value, Value]) -> None:
        self.given, self.values = given, dict(given)
        self.constants: dict[Hashable, Value] = {}
        self.makers: dict[Value, Op] = {}
        self.seen: dict[Hashable, list[Value]] = {}

    def region(self, region: Region) -> Region:
        inputs, count = [x.fresh() for x in region.inputs], len(self.seen)
        self.values.update(zip(region.inputs, inputs, strict=True))
        ops: list[Op] = []
        outputs = self.inline(region, ops)
        while len(self.seen) > count:
            self.seen.popitem()
        return Region(inputs, ops, outputs)

    def inline(self, region: Region, ops: list[Op]) -> list[Value]:
        for name, inputs, outputs, params, regions in region.ops:
            results = self.op(Op(name, list(map(self.read, inputs)), outputs, params, regions), ops)
            for old, new in zip(outputs, results, strict=True):
                self.values[old] = self.given.get(old, new)
        return list(map(self.read, region.outputs))

    def read(self, x: Value) -> Value:
        """What stands for a value now. Equal constants are one value."""
        if x.known is not None and x not in self.values:
            data = unbroadcast(x.known)
            raw = data.tobytes()
            if data.size > 1 and raw == raw[: data.itemsize] * data.size:
                data, raw = data.ravel()[:1].reshape([1] * data.ndim), raw[: data.itemsize]
            same = Value(x.shape, x.dtype, np.broadcast_to(data, x.shape))
            self.values[x] = self.constants.setdefault((x.shape, x.dtype, data.shape, raw), same)
        return self.values.get(x, x)

    def op(self, op: Op, ops: list[Op]) -> list[Value]:
        if op.name == "mul":
            op = self.with_mask_as_select(op)
        if op.name in ("cond", "select_n"):
            op = self.with_bare_condition(op)
        if op.name == "cond" and op.regions[1:] and (index := _only(op.inputs[0])) is not None:
            return self.inline(op.regions[index], ops)
        if op.regions:
            seen, self.seen = self.seen, {} if is_separate(op) else self.seen
            regions, self.seen = list(map(self.region, op.regions)), seen
            ops.append(op := op._replace(outputs=[x.fresh() for x in op.outputs], regions=regions))
            return self.without_unchanged(op)
        if len(op.outputs) == 1 and (same := self.computed(op) or self.unchanged(op)):
            return [same]
        name, inputs, (first, *_), params, _ = op
        key = name, *inputs, first.shape, first.dtype, repr(params) if params else None
        if (outputs := self.seen.get(key)) is None:
            outputs = self.seen[key] = [x.fresh() for x in op.outputs]
            ops.append(op := Op(name, inputs, outputs, params))
            self.makers[outputs[0]] = op
        return outputs

    def with_mask_as_select(self, op: Op) -> Op:
        """In XLA, a float times a Boolean of its shape is a select, so `nan * False` is 0."""
        (result,) = op.outputs
        is_alike = all((x.shape, x.dtype) == (result.shape, result.dtype) for x in op.inputs)
        if not is_alike or result.dtype.kind in "iu":
            return op
        for mask, other in (op.inputs, op.inputs[::-1]):
            maker = self.makers.get(mask)
            if maker and maker.name == "convert_element_type" and maker.inputs[0].dtype == bool:
                zero = self.read(constant(0, result.dtype, result.shape))
                return Op("select_n", [maker.inputs[0], zero, other], op.outputs, {})
        return op

    def with_bare_condition(self, op: Op) -> Op:
        which, *cases = op.inputs
        while maker := self.makers.get(which):
            source = maker.inputs[0] if maker.inputs else which
            is_cast = maker.name == "convert_element_type" and source.dtype == bool
            is_spread = maker.name in RESHAPES and not source.shape
            if not (is_spread or (is_cast and len(cases or op.regions) == 2)):
                break
            which = source
        return op if which is op.inputs[0] else op._replace(inputs=[which, *cases])

    def without_unchanged(self, op: Op) -> list[Value]:
        """The outputs, with the value itself where each region of a branch gives the same."""
        if op.name != "cond":
            return op.outputs
        inside = {x for each in op.regions[0].ops for x in each.outputs}
        options = zip(op.outputs, *(region.outputs for region in op.regions), strict=True)
        return [x[0] if len(set(x)) == 1 and x[0] not in inside else own for own, *x in options]

    def computed(self, op: Op) -> Value | None:
        for x in op.inputs:
            if x.known is None:
                return None
        if op.name == "undefined" or not all(map(_is_plain, op.inputs + op.outputs)):
            return None
        with np.errstate(all="ignore"):
            if (data := _evaluate(op, [x.known for x in op.inputs])) is None:
                return None
            data = unbroadcast(np.asarray(data)).astype(op.outputs[0].dtype)
        return self.read(constant(data, op.outputs[0].dtype, op.outputs[0].shape))

    def unchanged(self, op: Op) -> Value | None:
        """The operand that equals the result, if one does."""
        name, inputs, (result,) = op.name, op.inputs, op.outputs
        options: list[Value] = []
        if name in (*RESHAPES, "convert_element_type", "slice"):
            options = inputs
        elif name == "select_n":
            which, *cases = inputs
            index = 0 if len(set(cases)) == 1 else _only(which)
            options = [] if index is None else [cases[min(max(index, 0), len(cases) - 1)]]
        elif name in ("sub", "div", "put") and _only(inputs[1]) == (name == "div"):
            options = inputs[:1]
        elif name in ("add", "mul") or (name in ("and", "or") and result.dtype == bool):
            neutral = name in ("mul", "and")
            for x, other in (inputs, inputs[::-1]):
                if (only := _only(x)) == neutral:
                    options = [other]
                elif only == (not neutral) and name != "add" and result.dtype.kind != "f":
                    return self.read(constant(only, result.dtype, result.shape))
        for x in options:
            if x.shape == result.shape and x.dtype == result.dtype:
                return x
        return None
