"""The C library's functions of 32-bit floats as plain arithmetic, which can run in lanes.

Each is a series in 64 bits that is rounded once, so it is within an ulp of the true value, and
nearly always equals the library's. An unusual argument, such as a huge angle, goes to the library.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from enfold._compiler.native.codegen.scalars import DOUBLE, FLOAT, compute, convert, literal
from enfold._compiler.native.ir.code import Code
from enfold._compiler.native.ir.instructions import Function, Scalar, Storage

_PI_REST = 1.2246467991473532e-16  # what math.pi lacks
_PI_HEAD = math.floor(math.pi * 2**28) / 2**28  # Its product with a 22-bit integer is exact.


class _Real:
    """A 64-bit float of the code that is being built, with Python's operators."""

    def __init__(self, code: Code, name: Scalar) -> None:
        self.code, self.name = code, name

    def operand(self, x: "_Real | float") -> Scalar:
        return x.name if isinstance(x, _Real) else literal(x, DOUBLE)

    def apply(self, name: str, *others: "_Real | float") -> Any:
        args = map(self.operand, (self, *others))
        result = compute(self.code, name, DOUBLE, *args)
        return result if name in ("lt", "gt") else _Real(self.code, result)

    __add__, __sub__, __mul__, __truediv__, __lt__, __gt__, __abs__ = (
        functools.partialmethod(lambda self, name, *xs: self.apply(name, *xs), name)
        for name in ("add", "sub", "mul", "div", "lt", "gt", "abs")
    )

    def unless(self, condition: Scalar, other: "_Real | float") -> "_Real":
        return _Real(
            self.code, self.code.select(condition, "double", self.operand(other), self.name)
        )

    def series(self, coefficients: Sequence[float]) -> "_Real":
        total = self * coefficients[-1] + coefficients[-2]
        for coefficient in reversed(coefficients[:-2]):
            total = total * self + coefficient
        return total

    def bits(self) -> str:
        return self.code.let("bitcast", "i64", ("double", self.name))

    def with_bits(self, bits: Scalar) -> "_Real":
        return _Real(self.code, self.code.let("bitcast", "double", ("i64", bits)))

    def rounded(self) -> tuple["_Real", str]:
        """The nearest integer, and a word whose low bits are that integer."""
        shifted = self + 1.5 * 2**52
        return shifted - 1.5 * 2**52, shifted.bits()


def _sine(x: _Real, turn: float) -> tuple[_Real, Scalar]:
    """sin(x + turn * pi)"""
    code, (count, word) = x.code, (x * (1 / math.pi) + turn).rounded()
    count -= turn
    angle = x - count * _PI_HEAD - count * (math.pi - _PI_HEAD + _PI_REST)
    y = angle * (angle * angle).series([(-1) ** n / math.factorial(2 * n + 1) for n in range(8)])
    sign = code.apply("shl", "i64", word, 63)
    return y.with_bits(code.apply("xor", "i64", y.bits(), sign)), abs(x) > 2**22


def _exp(x: _Real) -> _Real:
    x = x.unless(x < -200, -200).unless(x > 200, 200)
    count, word = (x * (1 / math.log(2))).rounded()
    y = (x - count * math.log(2)).series([1 / math.factorial(n) for n in range(10)])
    exponent = x.code.apply("shl", "i64", x.code.apply("add", "i64", word, 1023), 52)
    return y * x.with_bits(exponent)


def _log(x: _Real) -> _Real:
    code = x.code
    exponent = code.apply("lshr", "i64", (x * math.sqrt(2)).bits(), 52)
    power = x.with_bits(code.apply("shl", "i64", exponent, 52))
    count = x.with_bits(code.apply("or", "i64", exponent, 0x433 << 52)) - (2**52 + 1023)
    ratio = (x - power) / (x + power)
    y = count * math.log(2) + ratio * (ratio * ratio).series([2 / (2 * n + 1) for n in range(8)])
    at_edge = x.unless(x < math.inf, math.nan).unless(abs(x) < 1e-300, -math.inf)
    return at_edge.unless(code.apply("and", "i1", x > 0, x < math.inf), y)


def _log1p(x: _Real) -> _Real:
    return _log(x + 1).unless(abs(x) < 1e-5, x * (x * -0.5 + 1))


def _expm1(x: _Real) -> _Real:
    small = x * x.series([1 / math.factorial(n) for n in range(1, 7)])
    return (_exp(x) - 1).unless(abs(x) < 0.05, small)


def _pow(x: _Real, y: _Real) -> tuple[_Real, Scalar]:
    code, exponent, (whole, word) = x.code, _log(abs(x)) * y, y.rounded()
    sign = code.apply("and", "i64", x.bits(), code.apply("shl", "i64", word, 63))
    is_nan = code.apply("fcmp uno", "double", exponent.name, exponent.name)
    has_no_parity = code.apply("or", "i1", abs(whole - y) > 0, abs(y) > 2**30)
    is_odd_case = code.apply("and", "i1", code.apply("icmp slt", "i64", x.bits(), 0), has_no_parity)
    result = x.with_bits(code.apply("or", "i64", _exp(exponent).bits(), sign))
    return result, code.apply("or", "i1", is_nan, is_odd_case)


def _tanh(x: _Real) -> _Real:
    """Lambert's continued fraction, cut after 15 terms. From 9.1 on, the result rounds to 1."""
    x = x.unless(x < -9.1, -9.1).unless(x > 9.1, 9.1)
    terms = [math.comb(15, k) / math.perm(30, k) * 2**k for k in range(16)]
    return x * (x * x).series(terms[1::2]) / (x * x).series(terms[::2])


def _atan2(y: _Real, x: _Real) -> tuple[_Real, Scalar]:
    """By symmetry, the angle is at most pi / 8."""
    code, a, b = x.code, abs(y), abs(x)
    is_steep = a > b
    low, high = a.unless(is_steep, b), b.unless(is_steep, a)
    is_wide = low > high * math.tan(math.pi / 8)
    ratio = low.unless(is_wide, low - high) / high.unless(is_wide, low + high)
    angle = ratio * (ratio * ratio).series([(-1) ** n / (2 * n + 1) for n in range(12)])
    angle = angle.unless(is_wide, angle + math.pi / 4)
    angle = angle.unless(is_steep, angle * -1 + math.pi / 2)
    angle = angle.unless(x < 0, angle * -1 + math.pi)
    signed = _Real(code, code.apply("@llvm.copysign.f64", "double", angle.name, y.name))
    return signed, code.apply("fcmp uno", "double", ratio.name, ratio.name)


def _other_side(x: _Real) -> _Real:
    return ((x * -1 + 1) * (x + 1)).apply("sqrt")


_BRANCHLESS = {"@expf": _exp, "@expm1f": _expm1, "@logf": _log, "@log1pf": _log1p, "@tanhf": _tanh}
# Each of these gives the result, and whether the library must be asked instead.
_GUARDED: dict[str, Callable[..., tuple[_Real, Scalar]]] = {
    "@sinf": lambda x: _sine(x, 0),
    "@cosf": lambda x: _sine(x, 0.5),
    "@powf": _pow,
    "@atan2f": _atan2,
    "@asinf": lambda x: _atan2(x, _other_side(x)),
    "@acosf": lambda x: _atan2(_other_side(x), x),
}


def inline(code: Code, name: str, x: Scalar) -> Scalar | None:
    """The function of that name for a loop that LLVM vectorises, if it needs no branch."""
    if name not in _BRANCHLESS:
        return None
    y = _BRANCHLESS[name](_Real(code, convert(code, x, FLOAT, DOUBLE)))
    return convert(code, y.name, DOUBLE, FLOAT)


@functools.cache
def function(name: str) -> Function | None:
    """What can stand for the library's function of that name."""
    code, args = Code(), ["%x", "%y"] if name in ("@powf", "@atan2f") else ["%x"]
    if name in _GUARDED:
        reals = (_Real(code, convert(code, x, FLOAT, DOUBLE)) for x in args)
        (y, is_unusual), variable = _GUARDED[name](*reals), Storage("float", 1)
        code.store(variable, 0, convert(code, y.name, DOUBLE, FLOAT))
        with code.when(is_unusual, odds=0):
            code.store(variable, 0, code.apply(name, "float", *args))
    if (result := code.load(variable) if name in _GUARDED else inline(code, name, "%x")) is None:
        return None
    parameters, attributes = [("float", x) for x in args], "noinline willreturn memory(none)"
    return code.function(name[1:], parameters, ("float", result), attributes)
