"""The plain forms of dense algebra, for which the code generator has rules.

They exist only in expansions. All operands have one dtype, of 32-bit or 64-bit floats, and none is
empty.
"""

from collections.abc import Callable
from typing import Any

from jax import Array
from jax.extend.core import Primitive


def _operation(name: str, result: Callable[..., Any]) -> Callable[..., Array]:
    primitive = Primitive(f"enfold_{name}")
    primitive.def_abstract_eval(result)
    return primitive.bind


# [batch, m, k] times [batch, k, n]
matmul = _operation("matmul", lambda a, b: a.update(shape=(*a.shape[:2], b.shape[2])))
# The lower factor, from the lower triangle
cholesky = _operation("cholesky", lambda a: a)
# A lower triangle's inverse times a matrix. The second takes the diagonal as ones.
solve = _operation("solve", lambda a, b: b)
unit_solve = _operation("unit_solve", lambda a, b: b)
# Both factors in one matrix. Its last row takes the pivots, and its last column is only permuted.
lu = _operation("lu", lambda a: a)
