"""`jax.vmap` as one call of a kernel, which is compiled when the program around it is."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Literal, Primitive
from jax.interpreters import batching, mlir
from jax.interpreters.partial_eval import dce_jaxpr

from enfold._base import PyTree, is_traced, size_of
from enfold._compiler.native.lowering import call_kernel
from enfold._compiler.substitute import cpu_only, substitute

_BUILT_IN = 2**16  # bytes; a larger constant is an operand, and no part of the kernel

_call = Primitive("enfold_native")
_call.multiple_results = True


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Instance:
    """What one instance does, and for an operand, the result that may be written over it."""

    jaxpr: ClosedJaxpr
    reused: dict[int, int]

    def __repr__(self) -> str:
        return "instance"


def map_natively(fn: Callable[..., PyTree], size: int, *args: PyTree) -> PyTree:
    """`jax.vmap(fn)(*args)`. The first results take the place of the first arguments, if alike."""
    leaves = jax.tree.leaves(args)
    rows: list[Any] = []  # Taken from vmap, their types are those that the plain path has.
    jax.eval_shape(jax.vmap(lambda xs: rows.extend(map(jax.typeof, xs)), axis_size=size), leaves)
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(
        *jax.tree.unflatten(jax.tree.structure(args), rows)
    )
    jaxpr = traced.jaxpr

    consts = dict(zip(jaxpr.constvars, traced.consts, strict=True))
    shared = {v: x for v, x in consts.items() if is_traced(x) or size_of(x) > _BUILT_IN}
    fixed = {v: x for v, x in consts.items() if v not in shared}
    names = [id(out) if isinstance(out, Literal) else out for out in jaxpr.outvars]
    distinct = dict(zip(names, jaxpr.outvars, strict=True))
    places = {name: place for place, name in enumerate(distinct)}
    jaxpr = jaxpr.replace(
        constvars=[], invars=[*fixed, *jaxpr.invars, *shared], outvars=list(distinct.values())
    )
    jaxpr = dce_jaxpr(jaxpr, [True] * len(distinct), instantiate=True)[0]
    one = functools.partial(jax.core.eval_jaxpr, jaxpr, [], *fixed.values())

    over: dict[int, int] = {}
    for i, (row, name) in enumerate(zip(rows, names, strict=False)):
        if (row.shape, row.dtype) == (distinct[name].aval.shape, distinct[name].aval.dtype):
            over.setdefault(places[name], i)
    split = len(fixed)
    closed = jaxpr.replace(constvars=jaxpr.invars[:split], invars=jaxpr.invars[split:])
    instance = _Instance(ClosedJaxpr(closed, list(fixed.values())), {i: o for o, i in over.items()})

    def fast(*xs: jax.Array) -> list[jax.Array]:
        operands = [*xs[: len(rows)], *(x[None] for x in xs[len(rows) :])]
        return _call.bind(*operands, instance=instance, size=size)

    plain = jax.vmap(one, (0,) * len(rows) + (None,) * len(shared), axis_size=size)
    results = substitute(cpu_only("native", plain, fast), *leaves, *shared.values())
    return jax.tree.unflatten(jax.tree.structure(shapes), [results[places[name]] for name in names])


def _result_types(*operands: Any, instance: _Instance, size: int) -> list[Any]:
    return [
        aval.update(shape=(size, *aval.shape), sharding=aval.sharding.update(spec=jax.P()))
        for aval in instance.jaxpr.out_avals
    ]


def _call_kernel(*operands: jax.Array, instance: _Instance, size: int) -> list[jax.Array]:
    return call_kernel(instance.jaxpr, instance.reused, size, operands)


def _batch(operands: Sequence[Any], axes: Sequence[Any], instance: _Instance, size: int) -> Any:
    """A further axis makes a larger batch. What all instances share stays shared."""
    count = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)

    def merge(i: int, x: jax.Array, axis: int | None) -> jax.Array:
        if axis is None and len(x) == 1 and i not in instance.reused:
            return x
        x = jnp.broadcast_to(x, (count, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        return x.reshape(count * x.shape[1], *x.shape[2:])

    merged = map(merge, range(len(axes)), operands, axes)
    results = _call.bind(*merged, instance=instance, size=count * size)
    return [x.reshape(count, size, *x.shape[1:]) for x in results], [0] * len(results)


_call.def_impl(jax.jit(_call.bind, static_argnames=("instance", "size")))
_call.def_abstract_eval(_result_types)
mlir.register_lowering(_call, mlir.lower_fun(_call_kernel, multiple_results=True))
batching.primitive_batchers[_call] = _batch
