"""An operation that runs a fast program, and shows JAX's own tools the plain one that it equals.

`grad` and `checkify` get the plain program, and a device gets the one that suits it.
`jax.custom_jvp` will not do: under `grad` of `vmap` it differentiates first and batches after,
which fails on a `lax.cond` or a `custom_vjp`. This operation keeps the order that the user wrote.
"""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import jax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.interpreters.partial_eval import dce_rules

from enfold._compiler.versions import check_as

Function: TypeAlias = Callable[..., Any]

_call = Primitive("enfold_substitute")
_call.multiple_results = True


@dataclasses.dataclass(frozen=True, repr=False)
class Versions:
    """Equal functions from arrays to a list of arrays. None may close over tracers.

    Attributes:
        plain: Gives the one for JAX's tools, from the places of the arguments that have tangents.
        for_platform: Gives the fastest on "cpu", "cuda" and so on.
        platform: The one that is expected, whose version is traced at once.
        pruned: Given which results are used, gives the arguments that they need, and the versions
            from those to them. If it is None, the call stays whole.
        settings: What tells these versions from others whose traces look the same.
    """

    plain: Callable[[Collection[int]], Function] = dataclasses.field(compare=False)
    for_platform: Callable[[str], Function] = dataclasses.field(compare=False)
    platform: str
    pruned: Callable[..., Any] | None = dataclasses.field(default=None, compare=False)
    settings: Hashable = None

    def __repr__(self) -> str:
        return "reset"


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
        function = versions.plain(())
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
        plain=lambda varied: mapped(versions.plain(varied)),
        for_platform=lambda platform: mapped(versions.for_platform(platform)),
        pruned=None,
    )
    results = _bind(batched, mapped(jaxpr_as_fun(fast)), args)
    return results, [0] * len(results)


def _without_unused(used: list[bool], versions: Versions, fast: ClosedJaxpr) -> Any:
    if versions.pruned is None:
        return None
    needed, versions = versions.pruned(used)
    if all(used) and all(needed):
        return None
    traced = jax.make_jaxpr(versions.for_platform(versions.platform))(*kept(fast.in_avals, needed))
    return needed, {"versions": versions, "fast": traced}


def kept(values: Iterable[Any], flags: Iterable[bool]) -> list[Any]:
    """The values whose flags hold."""
    return list(itertools.compress(values, flags))


def add_dead_code_rule(primitive: Primitive, prune: Function) -> None:
    """`prune(used, **params)` gives the operands that are needed and new parameters, or None."""

    def rule(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
        eqn = rest[-1]  # A newer JAX passes more before it.
        if not (any(used) or eqn.effects):
            return [False] * len(eqn.invars), None
        pruned = None if eqn.effects else prune(used, **eqn.params)
        if pruned is None:
            return [True] * len(eqn.invars), eqn
        needed, params = pruned
        invars, outvars = kept(eqn.invars, needed), kept(eqn.outvars, used)
        return needed, eqn.replace(invars=invars, outvars=outvars, params=params)

    dce_rules[primitive] = rule


def jvp_of(
    fn: Function, primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """`jax.jvp` for a rule, some of whose tangents are symbolic zeros."""
    live = {i: x for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)}
    return jax.jvp(
        lambda varied: fn(*(varied.get(i, x) for i, x in enumerate(primals))),
        [{i: primals[i] for i in live}],
        [live],
    )


def _differentiate(primals: Any, tangents: Any, versions: Versions, fast: ClosedJaxpr) -> Any:
    varied = [i for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)]
    return jvp_of(versions.plain(varied), primals, tangents)


_call.def_impl(_run)
_call.to_lojax = _run  # type: ignore[method-assign,assignment]
_call.def_effectful_abstract_eval(lambda *_, versions, fast: (fast.out_avals, fast.effects))
mlir.register_lowering(_call, _lower)
batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _differentiate
check_as(_call, lambda *args, versions, fast: versions.plain(())(*args))
add_dead_code_rule(_call, _without_unused)
