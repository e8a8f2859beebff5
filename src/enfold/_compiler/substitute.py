"""An operation that runs a fast program, and shows JAX's own tools the plain one that it equals.

`grad` and `checkify` get the plain program, and a device gets the one that suits it.
`jax.custom_jvp` will not do: under `grad` of `vmap` it differentiates first and batches after,
which fails on a `lax.cond` or a `custom_vjp`. This operation keeps the order that the user wrote.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jax._src import checkify
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

Function: TypeAlias = Callable[..., Any]

_call = Primitive("enfold_substitute")
_call.multiple_results = True


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Versions:
    """Equal functions from arrays to a list of arrays. None may close over tracers.

    Attributes:
        name: What they do.
        plain: The one for JAX's tools.
        for_platform: Gives the fastest on "cpu", "cuda" and so on.
        platform: The one that is expected, whose version is traced at once.
    """

    name: str
    plain: Function
    for_platform: Callable[[str], Function]
    platform: str

    def __repr__(self) -> str:
        return self.name


def cpu_only(name: str, plain: Function, fast: Function) -> Versions:
    """Versions of which any other device gets the plain one."""
    return Versions(name, plain, lambda platform: fast if platform == "cpu" else plain, "cpu")


def substitute(versions: Versions, *args: jax.Array) -> list[jax.Array]:
    """Call the version that suits the device, or the transformation."""
    return _bind(versions, versions.for_platform(versions.platform), args)


def _bind(versions: Versions, fast: Function, args: Sequence[Any]) -> list[jax.Array]:
    return list(_call.bind(*args, versions=versions, fast=jax.make_jaxpr(fast)(*args)))


def _run(*args: jax.Array, versions: Versions, fast: ClosedJaxpr) -> Any:
    return jaxpr_as_fun(fast)(*args)


def _lower(context: Any, *args: Any, versions: Versions, fast: ClosedJaxpr) -> Any:
    platform, *others = context.platforms or context.module_context.platforms
    if others:
        function = versions.plain
    elif (platform == "cpu") == (versions.platform == "cpu"):
        function = jaxpr_as_fun(fast)
    else:
        function = versions.for_platform(platform)
    return mlir.lower_fun(function, multiple_results=True)(context, *args)


def _batch(args: Sequence[Any], axes: Sequence[Any], versions: Versions, fast: ClosedJaxpr) -> Any:
    def mapped(function: Function) -> Function:
        return jax.vmap(function, tuple(axes))

    batched = dataclasses.replace(
        versions,
        plain=mapped(versions.plain),
        for_platform=lambda platform: mapped(versions.for_platform(platform)),
    )
    results = _bind(batched, mapped(jaxpr_as_fun(fast)), args)
    return results, [0] * len(results)


def _differentiate(
    primals: Sequence[Any], tangents: Sequence[Any], versions: Versions, fast: Any
) -> Any:
    live = {i: x for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)}
    return jax.jvp(
        lambda varied: versions.plain(*(varied.get(i, x) for i, x in enumerate(primals))),
        [{i: primals[i] for i in live}],
        [live],
    )


def _check(*args: Any, versions: Versions, fast: ClosedJaxpr) -> Any:
    start = len(args) - len(fast.in_avals)
    *context, error, enabled = args[:start]  # From JAX 0.11 on, there is a context.
    plain = jax.make_jaxpr(versions.plain)(*args[start:])
    return checkify.checkify_jaxpr(*context, plain, enabled, error, *args[start:])  # type: ignore[call-arg]


_call.def_impl(_run)
_call.to_lojax = _run  # type: ignore[method-assign,assignment]
_call.def_effectful_abstract_eval(lambda *_, versions, fast: (fast.out_avals, fast.effects))
mlir.register_lowering(_call, _lower)
batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _differentiate
checkify.error_checks[_call] = _check
