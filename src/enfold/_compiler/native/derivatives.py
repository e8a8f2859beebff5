"""The jaxprs of one instance's derivatives.

A call's tangents come from a second call, which computes again what it needs of the first. So the
first call keeps its kernel and stores nothing, and the second is linear in the tangents. Its
transpose is a third call, which is all that `jax.grad` runs backwards.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from enfold._compiler.versions import jvp_jaxpr
from enfold._compiler.xla.substitute import kept


def tangents_of(jaxpr: ClosedJaxpr, varied: list[bool]) -> tuple[ClosedJaxpr, list[bool]]:
    """From the operands and the `varied` ones' tangents to those of the results that have any."""
    both, has_tangent = jvp_jaxpr(jaxpr, varied)
    tangents = both.jaxpr.replace(outvars=both.jaxpr.outvars[len(has_tangent) :])
    return ClosedJaxpr(tangents, both.consts), has_tangent


def transpose_of(jaxpr: ClosedJaxpr, linear: list[bool]) -> ClosedJaxpr:
    """From the other operands and the results' cotangents to those of the `linear` operands."""

    def pull_back(others: Sequence[Any], cotangents: list[Any]) -> Any:
        def push(*tangents: Any) -> list[Any]:
            sources = iter(others), iter(tangents)
            return list(jaxpr_as_fun(jaxpr)(*(next(sources[x]) for x in linear)))

        return jax.linear_transpose(push, *kept(jaxpr.in_avals, linear))(cotangents)

    others = kept(jaxpr.in_avals, [not x for x in linear])
    return jax.make_jaxpr(pull_back)(others, list(jaxpr.out_avals))
