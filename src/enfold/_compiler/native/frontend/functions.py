"""Expansions of functions of single elements."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax._src.interpreters import mlir
from jax._src.lax import special

from enfold._compiler.native.ir.code import refusal

# fmt: off
_GILES = (
    (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
     -0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
    (-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
     -0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)
# fmt: on
_STIRLING = -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12


def widened(dtype: Any) -> Any:
    """The dtype for a calculation of several steps: 16-bit floats are rounded once, at its end."""
    is_narrow = jnp.issubdtype(dtype, jnp.floating) and np.dtype(dtype).itemsize == 2
    return np.dtype(np.float32) if is_narrow else dtype


def as_jax_defines(name: str) -> Callable[..., Any]:
    """The function of simpler operations that JAX itself gives XLA in place of a primitive."""

    def expand(*args: Array, **params: Any) -> Any:
        primitive = getattr(lax, f"{name}_p", None) or getattr(lax.linalg, f"{name}_p")
        try:
            entry: Any = mlir._lowerings[primitive]
            function = inspect.getclosurevars(getattr(entry, "rule", entry)).nonlocals["fun"]
        except (AttributeError, KeyError, TypeError):
            raise refusal(f"the operation {name}") from None
        return function(*args, **params)

    return expand


def _rounded_once(fn: Callable[..., Array]) -> Callable[..., Array]:
    def expand(*args: Array, **params: Any) -> Array:
        dtype = args[0].dtype
        return fn(*(x.astype(widened(dtype)) for x in args), **params).astype(dtype)

    return expand


def _integer_pow(x: Array, y: int) -> Array:
    if y <= 0:
        return 1 / _integer_pow(x, -y) if y else jnp.ones_like(x)
    if y == 1:
        return x
    higher = _integer_pow(x * x, y // 2)
    return x * higher if y % 2 else higher


def _sign(x: Array) -> Array:
    return jnp.where(x > 0, 1, jnp.where(x < 0, np.array(-1).astype(x.dtype), x))


def _polynomial(x: Array, highest_first: Sequence[Any]) -> Array:
    return functools.reduce(lambda total, c: total * x + c, highest_first)


def _erf_inv(x: Array) -> Array:
    """Giles's polynomials, as in XLA; for 64 bits, Winitzki's estimate and Halley's method."""
    size = jnp.abs(x)
    if x.dtype == np.float32:
        log = -jnp.log1p(-x * x)
        middle, tail = map(_polynomial, (log - 2.5, jnp.sqrt(log) - 3), _GILES)
        return x * jnp.where(size == 1, jnp.inf, jnp.where(log < 5, middle, tail))
    log = jnp.where(size < 0.5, jnp.log1p(-size * size), jnp.log((1 - size) * (1 + size)))
    middle, ratio = 2 / (math.pi * 0.147) + log / 2, -log / 0.147
    root = jnp.sqrt(middle * middle + ratio)
    y = jnp.sqrt(jnp.where(middle > 0, ratio / (root + middle), root - middle))
    for _ in range(3):
        error = jnp.where(size < 0.5, lax.erf(y) - size, (1 - size) - lax.erfc(y))
        y -= error / (2 / math.sqrt(math.pi) * jnp.exp(-y * y) + y * error)
    return jnp.sign(x) * jnp.where(size == 1, jnp.inf, y)


def _log2(x: Array) -> Array:
    """Exact at the powers of two."""
    whole = jnp.where(jnp.isfinite(log := jnp.log(x) / math.log(2)), jnp.round(log), 0)
    half = jnp.floor(whole / 2)  # Neither factor overflows.
    return whole + jnp.log(x * _two_to(-half) * _two_to(half - whole)) / math.log(2)


def _two_to(whole: Array) -> Array:
    kind = jnp.finfo(whole.dtype)
    exponent = whole.astype(f"int{kind.bits}") + (kind.maxexp - 1)
    return lax.bitcast_convert_type(exponent << kind.nmant, whole.dtype)


def _sinpi(x: Array) -> Array:
    """Exactly 0 at whole numbers, with the sign of `x`."""
    whole = jnp.round(x)
    sine = jnp.sin(math.pi * (x - whole))
    return jnp.where(sine == 0, x * 0, jnp.where(whole % 2 == 0, sine, -sine))


def _cospi(x: Array) -> Array:
    return _sinpi(0.5 - jnp.abs(x - 2 * jnp.round(x / 2))) + 0


def _digamma(x: Array) -> Array:
    """By reflection and recurrence, Stirling's series is needed only above 10."""
    y = jnp.where(x < 0.5, 1 - x, x)
    skipped, far = sum(1 / (y + n) for n in range(10)), y + 10
    series = _polynomial(1 / (far * far), _STIRLING)
    positive = jnp.log(far) - (0.5 + series / far) / far - skipped
    reflected = jnp.where(x == jnp.floor(x), np.nan, positive - math.pi * _cospi(x) / _sinpi(x))
    return jnp.where(x < 0.5, reflected, positive)


def _gamma_derivative(a: Array, x: Array) -> Array:
    """Of a draw `x` from the gamma distribution, by its parameter."""
    return special.random_gamma_grad_impl(*jnp.broadcast_arrays(a, x), dtype=x.dtype)


def _reduce_precision(x: Array, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round to the nearest even. What is then too large is infinite, and what is too small is 0."""
    kind, y = jnp.finfo(x.dtype), x
    if (dropped := kind.nmant - mantissa_bits) > 0:
        bits = lax.bitcast_convert_type(x, jnp.dtype(f"uint{kind.bits}"))
        bits += (1 << dropped - 1) - 1 + (bits >> dropped & 1)
        y = lax.bitcast_convert_type(bits >> dropped << dropped, x.dtype)
    if exponent_bits < kind.nexp:
        highest = 2 ** (exponent_bits - 1)
        y = jnp.where(jnp.abs(y) < 2.0 ** (2 - highest), y * 0, y)
        y = jnp.where(jnp.abs(y) >= 2.0**highest, y * np.inf, y)
    return jnp.where(x != x, x, y)


def _mulhi(a: Array, b: Array) -> Array:
    """The high word of a product, from the products of half words."""
    half = 4 * a.dtype.itemsize
    (a1, a0), (b1, b0) = ((x >> half, x & (1 << half) - 1) for x in (a, b))
    middle = a1 * b0 + lax.shift_right_logical(a0 * b0, np.array(half, a.dtype))
    return a1 * b1 + (middle >> half) + (a0 * b1 + (middle & (1 << half) - 1) >> half)


_FORMULAS: dict[str, Callable[..., Array]] = {
    "integer_pow": _integer_pow,
    "rsqrt": lambda x: 1 / lax.sqrt(x),
    "logistic": lambda x: 1 / (1 + lax.exp(-x)),
    "erf_inv": _erf_inv,
    "digamma": _digamma,
    "random_gamma_grad": _gamma_derivative,
    "log2": _log2,
    "log2p1": lambda x: jnp.where(jnp.abs(x) < 0.5, lax.log1p(x) / math.log(2), _log2(1 + x)),
    "exp2m1": lambda x: jnp.where(jnp.abs(x) < 1, lax.expm1(x * math.log(2)), lax.exp2(x) - 1),
    "sinpi": _sinpi,
    "cospi": _cospi,
    "tanpi": lambda x: _sinpi(x) / _cospi(x),
    "asinpi": lambda x: lax.asin(x) / math.pi,
    "acospi": lambda x: lax.acos(x) / math.pi,
    "atanpi": lambda x: lax.atan(x) / math.pi,
    "atan2pi": lambda y, x: lax.atan2(y, x) / math.pi,
    "fmuladd": lambda a, b, c: a * b + c,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "polynomial": lambda x, *coefficients: _polynomial(x, coefficients[::-1]),
}
_FROM_JAX = "igamma", "igammac", "igamma_grad_a", "regularized_incomplete_beta", "bessel_i0e"
EXPANSIONS: dict[str, Callable[..., Any]] = {
    **{name: _rounded_once(formula) for name, formula in _FORMULAS.items()},
    **{name: as_jax_defines(name) for name in _FROM_JAX},
    "square": lambda x: x * x,
    "sign": _sign,
    "is_finite": lambda x: jnp.abs(x) < np.inf,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "add_any": lax.add,
    "reduce_precision": _reduce_precision,
    "mulhi": _mulhi,
}
if not hasattr(lax, "log2"):  # Until XLA got base 2, this was JAX's formula, errors and all.
    EXPANSIONS["exp2"] = lambda x: lax.exp(x * np.array(math.log(2), x.dtype))
