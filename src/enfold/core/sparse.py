"""Applying a function only where a mask holds, even under `vmap`.

Under `vmap`, `lax.cond` becomes a select, which runs the function for every instance.
`apply_where` has a batching rule of its own: it finds the masked instances, and in a loop gathers
a chunk of them, maps the function over the chunk, and scatters the results back. Each further
`vmap` adds an axis to the same rule. Derivatives come from the plain select.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Literal

from enfold.arrays import Shape, select
from enfold.core.compaction import compact
from enfold.core.tuning import Strategy, choose_tiers, measure_work
from enfold.struct import PyTree

# A leaf up to this size is cheaper to select, which fuses, than to scatter.
_SMALL_LEAF = 16


class _Plan(NamedTuple):
    update: Callable[..., list[jax.Array]]  # all arguments -> the new value of each target
    targets: tuple[int, ...]  # positions among the arguments
    tiers: Callable[[int], tuple[int, ...]]  # batch size -> chunk sizes, largest first


def apply_where(
    mask: jax.Array,
    fn: Callable[..., PyTree],
    args: tuple[PyTree, ...],
    strategy: Strategy = "auto",
    chunk_size: int | None = None,
) -> Any:
    """Return `fn(*args)` if the scalar `mask` holds, else `args`; both have the same structure."""
    leaves, structure = jax.tree.flatten(args)
    # Tracing once makes arguments of all that `fn` closes over, tracers included, and shows which
    # leaves it leaves alone or merely copies.
    traced = jax.make_jaxpr(lambda *xs: jax.tree.leaves(fn(*structure.unflatten(xs))))(*leaves)
    jaxpr, count = traced.jaxpr, len(leaves)
    sources = dict(zip(jaxpr.invars, leaves, strict=True))
    results, targets = list(leaves), []
    for i, out in enumerate(jaxpr.outvars):
        copied = (
            jnp.asarray(out.val, out.aval.dtype) if isinstance(out, Literal) else sources.get(out)
        )
        if copied is not None and (copied is leaves[i] or copied.size <= _SMALL_LEAF):
            results[i] = select(mask, copied, leaves[i])
        else:
            targets.append(i)

    @jax.jit
    def update(*xs: jax.Array) -> list[jax.Array]:
        outputs = jax.core.eval_jaxpr(jaxpr, xs[count:], *xs[:count])
        return [outputs[i] for i in targets]

    work = measure_work(jaxpr)
    tiers = functools.partial(choose_tiers, work=work, strategy=strategy, chunk_size=chunk_size)
    plan = _Plan(update, tuple(targets), tiers)
    if targets:
        arguments = [*leaves, *map(jnp.asarray, traced.consts)]
        for i, value in zip(targets, _differentiable(plan)(mask, *arguments), strict=True):
            results[i] = value
    return structure.unflatten(results)


def _select(plan: _Plan, mask: jax.Array, *args: jax.Array) -> list[jax.Array]:
    return select(mask, plan.update(*args), [args[i] for i in plan.targets])


def _differentiable(plan: _Plan) -> Callable[..., list[jax.Array]]:
    @jax.custom_jvp
    def run(mask: jax.Array, *args: jax.Array) -> list[jax.Array]:
        return _batchable(plan, (), [()] * len(args))(mask, *args)

    def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
        live = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

        def of_live(*values: jax.Array) -> list[jax.Array]:
            given = dict(zip(live, values, strict=True))
            return _select(plan, *(given.get(i, x) for i, x in enumerate(primals)))

        return jax.jvp(of_live, [primals[i] for i in live], [tangents[i] for i in live])

    run.defjvp(rule, symbolic_zeros=True)
    return run


def _batchable(
    plan: _Plan, shape: Shape, axes: list[tuple[bool, ...]]
) -> Callable[..., list[jax.Array]]:
    """The update for a batch of `shape`. `axes` says which batch axes each argument has."""

    @jax.custom_batching.custom_vmap
    def run(mask: jax.Array, *args: jax.Array) -> list[jax.Array]:
        return _execute(plan, shape, axes, mask, args)

    @run.def_vmap
    def rule(size: int, batched: list[bool], mask: jax.Array, *args: jax.Array) -> Any:
        wider = [(new, *old) for new, old in zip(batched[1:], axes, strict=True)]
        mask = jnp.broadcast_to(mask, (size, *shape))
        results = _batchable(plan, (size, *shape), wider)(mask, *args)
        return results, [True] * len(results)

    return run


def _execute(
    plan: _Plan, shape: Shape, axes: list[tuple[bool, ...]], mask: jax.Array, args: Sequence[Any]
) -> list[jax.Array]:
    if not shape:
        if not plan.tiers(1):
            return _select(plan, mask, *args)
        return lax.cond(mask, plan.update, lambda *xs: [xs[i] for i in plan.targets], *args)

    size, rank = math.prod(shape), len(shape)
    values = [_fill_axes(args[i], axes[i], shape) for i in plan.targets]
    axes = [(True,) * rank if i in plan.targets else has for i, has in enumerate(axes)]

    def arguments(values: list[jax.Array]) -> list[Any]:
        current = dict(zip(plan.targets, values, strict=True))
        return [current.get(i, arg) for i, arg in enumerate(args)]

    def everywhere(values: list[jax.Array]) -> list[jax.Array]:
        fn: Callable[..., list[jax.Array]] = functools.partial(_select, plan)
        for level in reversed(range(rank)):
            fn = jax.vmap(fn, in_axes=(0, *(0 if has[level] else None for has in axes)))
        return fn(mask, *arguments(values))

    def in_chunk(rows: jax.Array, values: list[jax.Array]) -> list[jax.Array]:
        # Rows past the last masked one are out of range: reads clip, and writes are dropped.
        where = tuple(
            rows // math.prod(shape[level + 1 :]) % (shape[level] if level else size + 1)
            for level in range(rank)
        )
        chunk = [
            arg.at[tuple(w for w, h in zip(where, has, strict=True) if h)].get(mode="clip")
            if any(has)
            else arg
            for arg, has in zip(arguments(values), axes, strict=True)
        ]
        in_axes = tuple(0 if any(has) else None for has in axes)
        fresh = jax.vmap(plan.update, in_axes=in_axes, axis_size=rows.size)(*chunk)
        return [v.at[where].set(new, mode="drop") for v, new in zip(values, fresh, strict=True)]

    tiers = plan.tiers(size)
    if not tiers:
        return everywhere(values)
    total, find_rows = compact(mask.reshape(size))
    served = jnp.int32(0)
    for chunk, smaller in zip(tiers, (*tiers[1:], 0), strict=True):
        # A larger chunk pays once it is half full; the smallest takes what is left.
        least = chunk // 2 if smaller else 0

        def body(carry: Any, chunk: int = chunk) -> Any:
            served, values = carry
            if chunk >= size:
                return served + chunk, everywhere(values)
            return served + chunk, in_chunk(find_rows(served, chunk), values)

        served, values = lax.while_loop(
            lambda carry, least=least: total - carry[0] > least, body, (served, values)
        )
    return values


def _fill_axes(value: jax.Array, has: tuple[bool, ...], shape: Shape) -> jax.Array:
    value = jnp.expand_dims(value, [level for level, present in enumerate(has) if not present])
    return jnp.broadcast_to(value, shape + value.shape[len(shape) :])
