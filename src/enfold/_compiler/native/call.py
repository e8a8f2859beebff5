"""An operation for what one instance does. Each `vmap` round it adds an axis to its batch.

Only when the program is lowered does the whole batch become a kernel's call, or `jax.vmap`. By
then the size is known, and the results that nobody reads are gone.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Literal, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.interpreters.partial_eval import dce_jaxpr

from enfold._base import PyTree, Shape, is_traced, size_of
from enfold._compiler.choices import reason_from, report_choice
from enfold._compiler.native.batches import Batch, run_fastest, run_plainly
from enfold._compiler.native.choice import EFFECTS
from enfold._compiler.native.derivatives import tangents_of, transpose_of
from enfold._compiler.progress import waiting
from enfold._compiler.settings import Backend
from enfold._compiler.versions import batched_type, check_as, zero_tangent
from enfold._compiler.xla.substitute import add_dead_code_rule, jvp_of, kept

_BUILT_IN = 2**16  # bytes; a larger constant is an operand, and no part of the kernel
# Elements of shared operands. A kernel gives each instance's gradient of them, and XLA their sum.
_MOST_SHARED = 2**12

_call = Primitive("enfold_instances")
_call.multiple_results = True


def call_instance(
    backend: Backend,
    required: bool,
    rule_out: Callable[[str], None],
    fn: Callable[..., PyTree],
    *args: PyTree,
) -> PyTree:
    """`fn(*args)`. The first results take the place of the first arguments, if they are alike."""
    leaves = jax.tree.leaves(args)
    try:
        with waiting("tracing"):
            traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
            results = None if traced.effects else _bind(backend, required, traced, leaves)
    except Exception as error:
        if backend == "native" and required:
            raise
        traced, reason = None, reason_from(error)
    if traced is None:  # `fn` may need values that are known, or else it raises its own error here.
        report_choice("xla", reason)
        return fn(*args)
    if results is None:
        rule_out(EFFECTS)
        results = _as_arrays(traced.jaxpr, jaxpr_as_fun(traced)(*leaves))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def split_constants(traced: ClosedJaxpr) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """By variable, the constants that are built into a kernel, and those that are its operands."""
    consts = dict(zip(traced.jaxpr.constvars, traced.consts, strict=True))
    fixed = {v: x for v, x in consts.items() if not is_traced(x) and size_of(x) <= _BUILT_IN}
    return fixed, {v: x for v, x in consts.items() if v not in fixed}


def _bind(backend: Backend, required: bool, traced: ClosedJaxpr, leaves: list[Any]) -> list[Any]:
    jaxpr, (fixed, passed) = traced.jaxpr, split_constants(traced)
    values = dict(zip(jaxpr.invars, leaves, strict=True)) | passed
    places: dict[Any, int | None] = {}  # What is only passed on stays outside the call.
    for i, out in enumerate(jaxpr.outvars):
        if not isinstance(out, Literal) and out not in values and out not in places:
            is_alike = i < len(leaves) and _layout(jaxpr.invars[i]) == _layout(out)
            places[out] = i if is_alike else None
    one = jaxpr.replace(constvars=list(fixed), invars=list(values), outvars=list(places))
    batch = Batch(backend, required, (), ((),) * len(values), tuple(places.values()))
    results = _bind_needed(list(values.values()), ClosedJaxpr(one, list(fixed.values())), batch)
    values |= zip(places, results, strict=True)
    return _as_arrays(jaxpr, [None if isinstance(x, Literal) else values[x] for x in jaxpr.outvars])


def _as_arrays(jaxpr: Any, results: Sequence[Any]) -> list[jax.Array]:
    """A jaxpr's results, with its literals and constants as JAX's arrays too."""

    def read(out: Any, result: Any) -> jax.Array:
        aval = out.aval
        if isinstance(out, Literal):
            return jnp.asarray(out.val, None if aval.weak_type else aval.dtype)
        return jnp.asarray(result)

    return list(map(read, jaxpr.outvars, results))


def _bind_needed(operands: Sequence[Any], jaxpr: ClosedJaxpr, batch: Batch) -> Sequence[Any]:
    needed, params = _pruned([True] * len(batch.places), jaxpr, batch)
    return _call.bind(*kept(operands, needed), **params) if batch.places else []


def _layout(var: Any) -> tuple[Shape, Any]:
    return var.aval.shape, var.aval.dtype


def _pruned(used: list[bool], jaxpr: ClosedJaxpr, batch: Batch) -> tuple[list[bool], Any]:
    """The operands that the `used` results need, and the call's parameters for those alone."""
    inner, consts = jaxpr.jaxpr, list(jaxpr.consts)
    inner = inner.replace(constvars=[], invars=[*inner.constvars, *inner.invars])
    inner, needed = dce_jaxpr(inner, used)
    consts, needed = kept(consts, needed[: len(consts)]), needed[len(consts) :]
    inner = inner.replace(constvars=inner.invars[: len(consts)], invars=inner.invars[len(consts) :])
    moved = {old: new for new, old in enumerate(kept(range(len(needed)), needed))}
    places = tuple(map(moved.get, kept(batch.places, used)))
    batch = batch._replace(axes=tuple(kept(batch.axes, needed)), places=places)
    return needed, {"jaxpr": ClosedJaxpr(inner, consts), "batch": batch}


def _without_unused(used: list[bool], jaxpr: ClosedJaxpr, batch: Batch) -> Any:
    return None if all(used) else _pruned(used, jaxpr, batch)


def _lower(context: Any, *operands: Any, jaxpr: ClosedJaxpr, batch: Batch) -> Any:
    module, reason = context.module_context, None
    if module.lowering_parameters.for_export:
        reason = "an exported program runs in processes that lack this one's kernels"
    elif tuple(context.platforms or module.platforms) != ("cpu",):
        reason = "the program is for another device"
    elif batch.backend == "auto" and getattr(module.axis_context, "num_devices", 1) > 1:
        reason = "XLA divides the program among devices, and each would run the whole kernel"
    elif not all(batch.shape):
        reason = "the batch is empty"
    if reason:
        report_choice("xla", reason)
    run = functools.partial(run_plainly if reason else run_fastest, jaxpr=jaxpr, batch=batch)
    with waiting("reading the program"):
        return mlir.lower_fun(run, multiple_results=True)(context, *operands)


def _result_types(*operands: Any, jaxpr: ClosedJaxpr, batch: Batch) -> list[Any]:
    return [batched_type(aval, batch.shape) for aval in jaxpr.out_avals]


def _add_axis(
    operands: Sequence[Any], axes: Sequence[Any], jaxpr: ClosedJaxpr, batch: Batch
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


def _differentiate(primals: Any, tangents: Any, jaxpr: ClosedJaxpr, batch: Batch) -> Any:
    varied = [not isinstance(x, ad.Zero) for x in tangents]
    own = kept(zip(jaxpr.in_avals, batch.axes, strict=True), varied)
    if sum(x.size for x, has in own if not all(has)) > _MOST_SHARED:
        report_choice("xla", "the derivative is by large arrays that the instances share")
        return jvp_of(functools.partial(run_plainly, jaxpr=jaxpr, batch=batch), primals, tangents)
    with waiting("tracing a derivative"):
        linear, has_tangent = tangents_of(jaxpr, varied)
    results = _call.bind(*primals, jaxpr=jaxpr, batch=batch)
    axes = *batch.axes, *kept(batch.axes, varied)
    found = iter(_bind_derived([*primals, *kept(tangents, varied)], axes, linear, batch))
    pairs = zip(results, has_tangent, strict=True)
    return results, [next(found) if has else zero_tangent(x) for x, has in pairs]


def _transpose(cotangents: Any, *operands: Any, jaxpr: ClosedJaxpr, batch: Batch) -> list[Any]:
    given = [not isinstance(x, ad.Zero) for x in cotangents]
    needed, params = _pruned(given, jaxpr, batch)
    places = kept(range(len(operands)), needed)
    linear = [ad.is_undefined_primal(operands[i]) for i in places]
    if not any(linear):
        return [None] * len(operands)
    with waiting("tracing a derivative"):
        backward = transpose_of(params["jaxpr"], linear)
    others = kept(places, [not x for x in linear])
    axes = *(batch.axes[i] for i in others), *[(True,) * len(batch.shape)] * sum(given)
    values = [*(operands[i] for i in others), *kept(cotangents, given)]
    sums = {
        i: x.sum([level for level, present in enumerate(batch.axes[i]) if not present])
        for i, x in zip(
            kept(places, linear), _bind_derived(values, axes, backward, batch), strict=True
        )
    }
    return list(map(sums.get, range(len(operands))))


def _bind_derived(operands: list[Any], axes: Any, jaxpr: ClosedJaxpr, like: Batch) -> Sequence[Any]:
    batch = like._replace(required=False, axes=axes, places=(None,) * len(jaxpr.out_avals))
    return _bind_needed(operands, jaxpr, batch)


_call.def_impl(run_plainly)  # Outside jit, compiling a kernel would take longer than the call.
_call.to_lojax = run_plainly  # type: ignore[method-assign,assignment]
_call.def_abstract_eval(_result_types)
mlir.register_lowering(_call, _lower)
batching.primitive_batchers[_call] = _add_axis
ad.primitive_jvps[_call] = _differentiate
ad.primitive_transposes[_call] = _transpose
check_as(_call, run_plainly)
add_dead_code_rule(_call, _without_unused)
