"""Derivatives for functions that have a batching rule of their own.

`jax.custom_jvp` will not do. Under `grad` of `vmap` it differentiates first and batches after,
which fails on a `lax.cond` or a `custom_vjp`. This operation keeps the order that the user wrote.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

_call = Primitive("with_derivative_of")
_call.multiple_results = True


def with_derivative_of(
    plain: Callable[..., Any], fast: Callable[..., Any], *args: jax.Array
) -> list[jax.Array]:
    """`fast(*args)`, or under differentiation its equal `plain`. Neither may close over tracers."""
    return list(_call.bind(*args, plain=plain, fast=jax.make_jaxpr(fast)(*args)))


def _run(*args: jax.Array, plain: Any, fast: ClosedJaxpr) -> Any:
    return jaxpr_as_fun(fast)(*args)


def _batch(args: Sequence[Any], axes: Sequence[Any], plain: Any, fast: ClosedJaxpr) -> Any:
    results = with_derivative_of(
        jax.vmap(plain, tuple(axes)), jax.vmap(jaxpr_as_fun(fast), tuple(axes)), *args
    )
    return results, [0] * len(results)


def _differentiate(primals: Sequence[Any], tangents: Sequence[Any], plain: Any, fast: Any) -> Any:
    live = {i: x for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)}
    return jax.jvp(
        lambda varied: plain(*(varied.get(i, x) for i, x in enumerate(primals))),
        [{i: primals[i] for i in live}],
        [live],
    )


_call.def_impl(_run)
_call.to_lojax = _run  # type: ignore[method-assign,assignment]
_call.def_effectful_abstract_eval(lambda *_, plain, fast: (fast.out_avals, fast.effects))
mlir.register_lowering(_call, mlir.lower_fun(_run, multiple_results=True))
batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _differentiate
