"""An operation for what one instance does. Each `vmap` round it adds an axis to its batch.

Only when the program is lowered does the whole batch become a kernel's call, or `jax.vmap`. By
then the size is known, and the results that nobody reads are gone.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Literal, Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir
from jax.interpreters.partial_eval import dce_jaxpr

from enfold._base import PyTree, Shape, is_traced, size_of
from enfold._compiler.choices import report_choice
from enfold._compiler.native import choice
from enfold._compiler.native.cpu.lowering import call_kernel
from enfold._compiler.settings import Backend
from enfold._compiler.versions import batched_type
from enfold._compiler.xla.substitute import add_dead_code_rule, kept, show_plain

_BUILT_IN = 2**16  # bytes; a larger constant is an operand, and no part of the kernel
_EFFECTS = (
    "a kernel has no callbacks, checks or collectives, such as CheckWrapper and jax.debug.print use"
)

_call = Primitive("enfold_instances")
_call.multiple_results = True


class _Batch(NamedTuple):
    """How a jaxpr is called."""

    backend: Backend
    required: bool  # whether "native" raises on what it cannot compile
    shape: Shape
    axes: tuple[tuple[bool, ...], ...]  # for each operand, which of the batch's axes it has
    places: tuple[int | None, ...]  # for each result, the operand that it may be written over


def call_instance(
    backend: Backend,
    required: bool,
    rule_out: Callable[[str], None],
    fn: Callable[..., PyTree],
    *args: PyTree,
) -> PyTree:
    """`fn(*args)`. The first results take the place of the first arguments, if they are alike."""
    leaves = jax.tree.leaves(args)
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    jaxpr, structure = traced.jaxpr, jax.tree.structure(shapes)
    if jaxpr.effects:
        rule_out(_EFFECTS)
        return jax.tree.unflatten(structure, jaxpr_as_fun(traced)(*leaves))

    fixed, passed = split_constants(traced)
    values = dict(zip(jaxpr.invars, leaves, strict=True)) | passed
    places: dict[Any, int | None] = {}  # What is only passed on stays outside the call.
    for i, out in enumerate(jaxpr.outvars):
        if not isinstance(out, Literal) and out not in values and out not in places:
            is_alike = i < len(leaves) and _layout(jaxpr.invars[i]) == _layout(out)
            places[out] = i if is_alike else None
    one = jaxpr.replace(constvars=[], invars=[*fixed, *values], outvars=list(places))
    batch = _Batch(backend, required, (), ((),) * len(values), tuple(places.values()))
    needed, params = _pruned(one, list(fixed.values()), batch, [True] * len(places))
    operands = kept(list(values.values()), needed)
    values |= zip(places, _call.bind(*operands, **params) if places else (), strict=True)

    def read(out: Any) -> jax.Array:
        aval = out.aval
        if isinstance(out, Literal):
            return jnp.asarray(out.val, None if aval.weak_type else aval.dtype)
        return jnp.asarray(values[out])

    return jax.tree.unflatten(structure, map(read, jaxpr.outvars))


def split_constants(traced: ClosedJaxpr) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """By variable, the constants that are built into a kernel, and those that are its operands."""
    consts = dict(zip(traced.jaxpr.constvars, traced.consts, strict=True))
    fixed = {v: x for v, x in consts.items() if not is_traced(x) and size_of(x) <= _BUILT_IN}
    return fixed, {v: x for v, x in consts.items() if v not in fixed}


def choose_for(backend: Backend, fn: Callable[..., PyTree], size: int, *args: PyTree) -> Any:
    """The backend and the reason, where `size` instances each call `fn(*args)`."""
    jaxpr = jax.make_jaxpr(fn)(*args)
    return ("xla", _EFFECTS) if jaxpr.effects else _choose(backend, jaxpr, size)


def _choose(backend: Backend, jaxpr: ClosedJaxpr, size: int) -> tuple[str, str]:
    return choice.choose(jaxpr, size) if backend == "auto" else (backend, "it was asked for")


def _layout(var: Any) -> tuple[Shape, Any]:
    return var.aval.shape, var.aval.dtype


def _pruned(jaxpr: Any, consts: list[Any], batch: _Batch, used: list[bool]) -> tuple[Any, Any]:
    """The operands that the `used` results need, and the call's parameters for those alone.

    `jaxpr` takes the `consts` as its first arguments.
    """
    jaxpr, needed = dce_jaxpr(jaxpr, used)
    consts, needed = kept(consts, needed[: len(consts)]), needed[len(consts) :]
    jaxpr = jaxpr.replace(constvars=jaxpr.invars[: len(consts)], invars=jaxpr.invars[len(consts) :])
    moved = {old: new for new, old in enumerate(kept(range(len(needed)), needed))}
    places = tuple(map(moved.get, kept(batch.places, used)))
    batch = batch._replace(axes=tuple(kept(batch.axes, needed)), places=places)
    return needed, {"jaxpr": ClosedJaxpr(jaxpr, consts), "batch": batch}


def _without_unused(used: list[bool], jaxpr: ClosedJaxpr, batch: _Batch) -> Any:
    if all(used):
        return None
    inner = jaxpr.jaxpr
    opened = inner.replace(constvars=[], invars=[*inner.constvars, *inner.invars])
    return _pruned(opened, list(jaxpr.consts), batch, used)


def run_plainly(*operands: jax.Array, jaxpr: ClosedJaxpr, batch: _Batch) -> list[jax.Array]:
    """What the operation equals."""
    fn = jaxpr_as_fun(jaxpr)
    for level, size in reversed(list(enumerate(batch.shape))):
        fn = jax.vmap(fn, tuple(0 if has[level] else None for has in batch.axes), axis_size=size)
    return list(fn(*operands))


def _run_kernel(*operands: jax.Array, jaxpr: ClosedJaxpr, batch: _Batch) -> list[jax.Array]:
    def rows(x: jax.Array, has: tuple[bool, ...]) -> jax.Array:
        """Neighbours can share a row, so only the axes before the operand's last are filled in."""
        depth = max((level + 1 for level, present in enumerate(has) if present), default=0)
        x = jnp.expand_dims(x, [level for level in range(depth) if not has[level]])
        x = jnp.broadcast_to(x, batch.shape[:depth] + x.shape[depth:])
        return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:])

    size, operands = math.prod(batch.shape), tuple(map(rows, operands, batch.axes))
    places = enumerate(batch.places)
    reused = {i: result for result, i in places if i is not None and len(operands[i]) == size}
    results = call_kernel(jaxpr, reused, size, operands)
    return [x.reshape(batch.shape + x.shape[1:]) for x in results]


def _run_fastest(*operands: jax.Array, jaxpr: ClosedJaxpr, batch: _Batch) -> list[jax.Array]:
    backend, reason = _choose(batch.backend, jaxpr, math.prod(batch.shape))
    try:
        run = _run_kernel if backend == "native" else run_plainly
        results = run(*operands, jaxpr=jaxpr, batch=batch)
    except NotImplementedError as error:
        if batch.required and batch.backend == "native":
            raise
        backend, reason = "xla", str(error)
        results = run_plainly(*operands, jaxpr=jaxpr, batch=batch)
    report_choice(backend, reason)
    return results


def _lower(context: Any, *operands: Any, jaxpr: ClosedJaxpr, batch: _Batch) -> Any:
    on_cpu = tuple(context.platforms or context.module_context.platforms) == ("cpu",)
    run = _run_fastest if on_cpu and all(batch.shape) else run_plainly
    bound = functools.partial(run, jaxpr=jaxpr, batch=batch)
    return mlir.lower_fun(bound, multiple_results=True)(context, *operands)


def _result_types(*operands: Any, jaxpr: ClosedJaxpr, batch: _Batch) -> list[Any]:
    return [batched_type(aval, batch.shape) for aval in jaxpr.out_avals]


def _add_axis(
    operands: Sequence[Any], axes: Sequence[Any], jaxpr: ClosedJaxpr, batch: _Batch
) -> Any:
    if any(any(jax.typeof(x).sharding.spec) for x in operands):
        report_choice("xla", "the batch is sharded over explicit axes")
        results = jax.vmap(functools.partial(run_plainly, jaxpr=jaxpr, batch=batch), tuple(axes))
        return results(*operands), [0] * len(batch.places)
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    wider = tuple((axis is not None, *has) for axis, has in zip(axes, batch.axes, strict=True))
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    batch = batch._replace(shape=(size, *batch.shape), axes=wider)
    return _call.bind(*moved, jaxpr=jaxpr, batch=batch), [0] * len(batch.places)


_call.def_impl(run_plainly)  # Outside jit, compiling a kernel would take longer than the call.
_call.to_lojax = run_plainly  # type: ignore[method-assign,assignment]
_call.def_abstract_eval(_result_types)
mlir.register_lowering(_call, _lower)
batching.primitive_batchers[_call] = _add_axis
show_plain(_call, run_plainly)
add_dead_code_rule(_call, _without_unused)
