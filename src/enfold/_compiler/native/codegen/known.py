"""Arithmetic in unrolled code, which uses what is known of single elements.

Constants are folded, and `x + 0` and `x * 1` are `x`. A product with a constant zero is zero only
if the other factor is finite. So it is computed as written, but noted in `Code.zeros`: matrix
products and factorisations leave such elements out.
"""

import struct
from typing import Any

import numpy as np

from enfold._compiler.native.codegen import scalars
from enfold._compiler.native.codegen.scalars import BOOL, COMPARISONS, Kind, compute, literal
from enfold._compiler.native.ir.code import Code
from enfold._compiler.native.ir.instructions import Scalar

ZERO, _MINUS_ZERO, _ONE, _TWO = (literal(x, scalars.FLOAT) for x in (0.0, -0.0, 1.0, 2.0))
_ON_FLOATS: dict[str, Any] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"neg": np.negative, "abs": np.abs, "sqrt": np.sqrt, "pow": np.power},
    **{"eq": np.equal, "lt": np.less, "le": np.less_equal, "max": np.maximum},
    **{"ne": np.not_equal, "gt": np.greater, "ge": np.greater_equal, "min": np.minimum},
}


def is_known(x: Scalar) -> bool:
    """Whether this is a literal."""
    return isinstance(x, int) or x[0] != "%"


def is_zero(code: Code, x: Scalar) -> bool:
    """Whether a float is zero, as long as all that it was made of is finite."""
    return x in (ZERO, _MINUS_ZERO) or x in code.zeros


def calculate(code: Code, name: str, kind: Kind, *args: Scalar) -> Scalar:
    """As `compute`, but with no instruction if the result is known, or is one of the operands."""
    if not code.is_unrolled or kind.family not in ("b", "i", "u", "f"):
        return compute(code, name, kind, *args)
    same = (_on_floats if kind.family == "f" else _on_integers)(name, kind, *args)
    if same is not None:
        return same
    if name == "pow" and args[1] == _TWO:
        name, args = "mul", args[:1] * 2
    # In one order, the two halves of `x + x.T` are the same instructions.
    result = compute(code, name, kind, *sorted(args, key=str) if name in ("add", "mul") else args)
    zeros = [is_zero(code, x) for x in args]
    if all(zeros) if name in ("add", "sub", "neg") else name == "mul" and any(zeros):
        code.zeros.add(result)
    return result


def convert(code: Code, x: Scalar, old: Kind, new: Kind) -> Scalar:
    """As `astype`. A constant mask becomes constant floats."""
    if isinstance(x, int) and old.family in ("b", "i") and new.family == "f" and abs(x) < 2**24:
        return literal(x, new)
    return scalars.convert(code, x, old, new)


def _on_floats(name: str, kind: Kind, a: Any, b: Any = _ONE) -> Scalar | None:
    if name in _ON_FLOATS and is_known(a) and is_known(b):
        dtype, function = np.dtype(f"f{kind.size}").type, _ON_FLOATS[name]
        values = [dtype(*struct.unpack(">d", bytes.fromhex(x[2:]))) for x in (a, b)[: function.nin]]
        with np.errstate(all="ignore"):
            result = function(*values)
        # NaN and subnormals are left to the processor, and so is the sign of max(0.0, -0.0).
        is_plain = all(x == 0 or abs(x) >= np.finfo(dtype).tiny for x in (*values, result))
        if is_plain and not (name in ("max", "min") and {a, b} == {ZERO, _MINUS_ZERO}):
            return int(result) if name in COMPARISONS else literal(result, kind)
    neutral = (_ONE,) if name in ("mul", "div", "pow") else (ZERO, _MINUS_ZERO)
    if name in ("add", "mul") and a in neutral:
        return b
    return a if name in ("add", "sub", "mul", "div", "pow") and b in neutral else None


def _on_integers(name: str, kind: Kind, a: Scalar, b: Scalar = 0) -> Scalar | None:
    known, other = (a, b) if isinstance(a, int) else (b, a)
    if kind == BOOL and name in ("and", "or") and isinstance(known, int):
        return other if known == (name == "and") else known
    if not (isinstance(a, int) and isinstance(b, int)):
        return None
    if name in ("div", "rem") and a >= 0 and b > 0:
        return divmod(a, b)[name == "rem"]
    return 1 - a if name == "not" and kind == BOOL else None
