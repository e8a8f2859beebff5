"""JAX's arithmetic on single elements, with XLA's result wherever LLVM leaves one undefined.

A key is one 64-bit word. A 16-bit float is held as its bits, and computed as a 32-bit one.
"""

import functools
import operator
import struct
from typing import Any, NamedTuple

import numpy as np

from enfold._compiler.native.ir.code import Code, refusal
from enfold._compiler.native.ir.instructions import Scalar


class Kind(NamedTuple):
    """A dtype as LLVM has it."""

    family: str  # b, i, u or f as in NumPy; "h" and "bf" for the 16-bit floats; "key"
    register: str
    size: int  # in bytes

    @property
    def stored(self) -> str:
        return "i8" if self.family == "b" else self.register

    @property
    def bits(self) -> int:
        return 8 * self.size


BOOL, INDEX = Kind("b", "i1", 1), Kind("i", "i32", 4)
FLOAT, DOUBLE = Kind("f", "float", 4), Kind("f", "double", 8)
_KINDS = {
    "bool": BOOL,
    **{f"int{8 * n}": Kind("i", f"i{8 * n}", n) for n in (1, 2, 4, 8)},
    **{f"uint{8 * n}": Kind("u", f"i{8 * n}", n) for n in (1, 2, 4, 8)},
    "float16": Kind("h", "i16", 2),
    "bfloat16": Kind("bf", "i16", 2),
    "float32": FLOAT,
    "float64": DOUBLE,
    "key<fry>": Kind("key", "i64", 8),
}
_NARROW = ("h", "bf")

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}
_ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_FOLDED = {*COMPARISONS, "add", "sub", "mul", "and", "or", "xor"}
_INTRINSICS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "round", "roundeven")},
    **{"abs": "fabs", "max": "maximum", "min": "minimum"},
}
_LIBRARY = {
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh"),
    *("acosh", "atanh", "exp", "exp2", "expm1", "log", "log1p", "pow", "cbrt", "erf", "erfc"),
    *("lgamma", "nextafter"),
}
ARITHMETIC = {
    *(*_FOLDED, *_SHIFTS, *_INTRINSICS, *_LIBRARY),
    *("div", "rem", "neg", "not", "population_count", "clz"),
}


@functools.cache
def kind_of(dtype: Any) -> Kind:
    """The kind of a dtype."""
    if dtype.name not in _KINDS:
        raise refusal(f"the dtype {dtype.name}")
    return _KINDS[dtype.name]


def literal(value: Any, kind: Kind) -> Scalar:
    """The operand for a NumPy scalar of that kind."""
    if kind.family == "f":
        return "0x" + struct.pack(">d", value).hex()
    return int(np.asarray(value).view(np.uint16) if kind.family in _NARROW else value)


def compute(code: Code, name: str, kind: Kind, *args: Scalar) -> Scalar:
    """Apply one of `ARITHMETIC` to elements of a kind."""
    if kind.family in _NARROW:
        if name == "nextafter":
            raise refusal("the operation nextafter on 16-bit floats")
        result = compute(code, name, FLOAT, *(convert(code, x, kind, FLOAT) for x in args))
        return result if name in COMPARISONS else convert(code, result, FLOAT, kind)
    if kind.family == "f":
        return _on_floats(code, name, kind, *args)
    name = _ON_BOOLEANS.get(name, name) if kind == BOOL else name
    if name in _FOLDED and all(isinstance(x, int) for x in args):
        return _wrap(getattr(operator, f"__{name}__")(*args), kind)
    return _on_integers(code, name, kind, *args)


def convert(code: Code, x: Scalar, old: Kind, new: Kind) -> Scalar:
    """As `astype`: a float is cut to the range of an integer, and NaN becomes 0."""
    if old == new:
        return x
    if old.family in _NARROW:
        return convert(code, _widen(code, x, old), FLOAT, new)
    if new.family in _NARROW:
        return _narrow(code, convert(code, x, old, FLOAT), new)
    if new == BOOL:
        return compute(code, "ne", old, x, literal(0, old))
    sign = "s" if old.family == "i" else "u"
    if old.family == "f" and new.family != "f":
        return _to_integer(code, x, old, new)
    if old.family == "u" and old.size > 1 and new.family == "f":
        return _from_unsigned(code, x, old, new)
    if old.family == "f":
        cast = "fpext" if new.size > old.size else "fptrunc"
    elif new.family == "f":
        cast = f"{sign}itofp"
    elif isinstance(x, int):
        return _wrap(x, new)
    elif old.register == new.register:
        return x
    else:
        cast = "trunc" if new.size < old.size else {"s": "sext", "u": "zext"}[sign]
    return code.let(cast, new.register, (old.register, x))


def _to_integer(code: Code, x: Scalar, old: Kind, new: Kind) -> Scalar:
    """LLVM's own saturating conversion would take a vector apart."""
    lowest = -(2 ** (new.bits - 1)) if new.family == "i" else 0
    cast = "fptosi" if lowest else "fptoui"
    result: Scalar = code.let(cast, new.register, (old.register, x))
    for test, limit, value in (
        ("ole", lowest, lowest),
        ("oge", lowest + 2**new.bits, lowest + 2**new.bits - 1),
        ("uno", 0, 0),
    ):
        is_beyond = code.apply(f"fcmp {test}", old.register, x, literal(limit, old))
        result = code.select(is_beyond, new.register, value, result)
    return result


def _from_unsigned(code: Code, x: Scalar, old: Kind, new: Kind) -> Scalar:
    """In two halves. LLVM 22 vectorises `uitofp` wrongly if its operand was a narrow signed one."""
    half, wide = old.bits // 2, DOUBLE if old.size == 8 else new
    high, low = (
        code.let("uitofp", wide.register, (old.register, code.apply(op, old.register, x, operand)))
        for op, operand in (("lshr", half), ("and", 2**half - 1))
    )
    scaled = compute(code, "mul", wide, high, literal(2**half, wide))
    return convert(code, compute(code, "add", wide, scaled, low), wide, new)


def _wrap(x: int, kind: Kind) -> int:
    lowest = -(2 ** (kind.bits - 1)) if kind.family == "i" else 0
    return (x - lowest) % 2**kind.bits + lowest


def _on_floats(code: Code, name: str, kind: Kind, *args: Scalar) -> Scalar:
    if name in _INTRINSICS:
        return code.apply(f"@llvm.{_INTRINSICS[name]}.f{kind.bits}", kind.register, *args)
    if name in _LIBRARY:
        return code.apply(f"@{name}{'f' * (kind == FLOAT)}", kind.register, *args)
    if name in COMPARISONS:
        instruction = f"fcmp {'une' if name == 'ne' else 'o' + name}"
    else:  # As XLA does, fuse a product with a sum, and divide by a constant through its inverse.
        is_by_constant = name == "div" and str(args[1]).startswith("0x")
        instruction = f"f{name} {'arcp' if is_by_constant else 'contract'}"
    return code.apply(instruction, kind.register, *args)


def _on_integers(code: Code, name: str, kind: Kind, a: Scalar, b: Scalar = 0) -> Scalar:
    own, sign = kind.register, "s" if kind.family == "i" else "u"
    if name in COMPARISONS:
        return code.apply(f"icmp {'' if name in ('eq', 'ne') else sign}{name}", own, a, b)
    if name in ("max", "min"):
        if isinstance(a, int) and isinstance(b, int):
            return max(a, b) if name == "max" else min(a, b)
        return code.apply(f"@llvm.{sign}{name}.{own}", own, a, b)
    if name in ("abs", "clz"):
        return code.let(
            f"@llvm.{name.replace('clz', 'ctlz')}.{own}", own, (own, a), ("i1", "false")
        )
    if name == "population_count":
        return code.apply(f"@llvm.ctpop.{own}", own, a)
    if name in ("neg", "not"):
        return code.apply("sub", own, 0, a) if name == "neg" else code.apply("xor", own, a, -1)
    if name in ("div", "rem"):
        return _divide(code, name, kind, a, b)
    if name in _SHIFTS:
        fits = code.apply("icmp ult", own, b, kind.bits)
        shifted = code.apply(_SHIFTS[name], own, a, code.select(fits, own, b, kind.bits - 1))
        return shifted if name == "shift_right_arithmetic" else code.select(fits, own, shifted, 0)
    if name in _FOLDED:
        return code.apply(name, own, a, b)
    raise refusal(f"the operation {name} on integers")


def _divide(code: Code, name: str, kind: Kind, a: Scalar, b: Scalar) -> Scalar:
    """By 0, the quotient is -1 and the remainder `a`. The lowest integer by -1 is itself."""
    own, by_zero = kind.register, compute(code, "eq", kind, b, 0)
    traps = by_zero
    if kind.family == "i":
        is_lowest = compute(code, "eq", kind, a, -(2 ** (kind.bits - 1)))
        overflows = code.select(compute(code, "eq", kind, b, -1), "i1", is_lowest, 0)
        traps = compute(code, "or", BOOL, by_zero, overflows)
    sign = "s" if kind.family == "i" else "u"
    result = code.apply(sign + name, own, a, code.select(traps, own, 1, b))
    return code.select(by_zero, own, _wrap(-1, kind) if name == "div" else a, result)


def _widen(code: Code, x: Scalar, kind: Kind) -> Scalar:
    if kind.family == "h":
        return code.let("fpext", "float", ("half", code.let("bitcast", "half", ("i16", x))))
    word = code.apply("shl", "i32", code.let("zext", "i32", ("i16", x)), 16)
    return code.let("bitcast", "float", ("i32", word))


def _narrow(code: Code, x: Scalar, kind: Kind) -> Scalar:
    if kind.family == "h":
        return code.let("bitcast", "i16", ("half", code.let("fptrunc", "half", ("float", x))))
    word = code.let("bitcast", "i32", ("float", x))
    is_odd = code.apply("and", "i32", code.apply("lshr", "i32", word, 16), 1)
    rounded = code.apply("add", "i32", word, code.apply("add", "i32", is_odd, 32767))
    top = code.let("trunc", "i16", ("i32", code.apply("lshr", "i32", rounded, 16)))
    return code.select(code.apply("fcmp uno", "float", x, x), "i16", 0x7FC0, top)
