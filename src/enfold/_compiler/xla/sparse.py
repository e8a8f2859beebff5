"""Applying a function only where a mask holds, even under `vmap`.

Under `vmap`, `lax.cond` becomes a select, which runs the function for every instance.
This has a batching rule of its own: it finds the masked instances, and in a loop gathers
a chunk of them, maps the function over the chunk, and scatters the results back. Each further
`vmap` adds an axis to the same rule. Derivatives come from the plain select.
"""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from enfold._base import PyTree, Shape, select
from enfold._compiler.reading import arguments_read
from enfold._compiler.settings import Strategy
from enfold._compiler.xla.compaction import compact
from enfold._compiler.xla.substitute import Versions, kept, substitute
from enfold._compiler.xla.tuning import Tier, choose_tiers, estimate_cost

Arrays: TypeAlias = list[jax.Array]

# A copy into a leaf up to this size is cheaper as a select, which fuses, than as a scatter.
_SMALL_LEAF = 16


class _Plan(NamedTuple):
    update: Callable[..., Arrays]  # all arguments -> the new value of each target
    targets: list[int]  # positions among the arguments
    reads: list[int]  # the targets whose old value `update` uses
    tiers: Callable[[int], list[Tier]]  # for a batch size


def apply_sparsely(
    mask: jax.Array,
    fn: Callable[..., PyTree],
    args: tuple[PyTree, ...],
    strategy: Strategy,
    chunk_size: int | None,
    platform: str,
) -> Any:
    """`apply_where`, for the expected `platform`."""
    structure: Any
    leaves, structure = jax.tree.flatten(args)
    # Tracing once makes arguments of all that `fn` closes over, tracers included, and shows which
    # leaves it leaves alone or merely copies.
    traced = jax.make_jaxpr(lambda *xs: jax.tree.leaves(fn(*structure.unflatten(xs))))(*leaves)
    jaxpr = traced.jaxpr
    if not all(type(effect).__name__ == "DebugEffect" for effect in jaxpr.effects):
        # Checks, references and named axes belong to the trace around this one.
        return select(mask, structure.unflatten(jaxpr_as_fun(traced)(*leaves)), args)
    sources = dict(zip(jaxpr.invars, leaves, strict=True))
    results, targets = list(leaves), []
    for i, out in enumerate(jaxpr.outvars):
        is_literal = isinstance(out, Literal)
        copied = jnp.asarray(out.val, out.aval.dtype) if is_literal else sources.get(out)
        if copied is not None and (copied is leaves[i] or copied.size <= _SMALL_LEAF):
            results[i] = select(mask, copied, leaves[i])
        else:
            targets.append(i)
    if not targets:
        return structure.unflatten(results)

    jaxpr = jaxpr.replace(
        constvars=[],
        invars=[*jaxpr.invars, *jaxpr.constvars],
        outvars=[jaxpr.outvars[i] for i in targets],
    )
    jaxpr = dce_jaxpr(jaxpr, [True] * len(targets), instantiate=True)[0]
    update = jax.jit(lambda *xs: jax.core.eval_jaxpr(jaxpr, [], *xs))
    is_read = arguments_read(jaxpr)
    cost = estimate_cost(jaxpr, [leaves[i].size for i in targets])
    plan = _Plan(update, targets, [i for i in targets if is_read[i]], lambda size: [])
    values = [*leaves, *map(jnp.asarray, traced.consts)]

    tiers = functools.partial(choose_tiers, cost=cost, strategy=strategy, chunk_size=chunk_size)
    versions = _versions(plan, list(map(jax.typeof, values)), tiers, platform)
    updated = substitute(versions, mask, *values)
    return structure.unflatten(_put(results, targets, updated))


def _versions(plan: _Plan, types: list[Any], tiers: Any, platform: str) -> Versions:
    """The update of one instance, whose arguments after the mask have these `types`."""

    def for_platform(platform: str) -> Callable[..., Arrays]:
        here = functools.partial(tiers, platform=platform)
        return _batchable(plan._replace(tiers=here), (), [()] * len(types))

    def pruned(used: list[bool]) -> tuple[list[bool], Versions]:
        targets, traced = kept(plan.targets, used), jax.make_jaxpr(plan.update)(*types)
        jaxpr, needed = dce_jaxpr(traced.jaxpr, used, [i in targets for i in range(len(types))])
        moved = {old: new for new, old in enumerate(kept(range(len(types)), needed))}
        smaller = plan._replace(
            update=functools.partial(jax.core.eval_jaxpr, jaxpr, traced.consts),
            targets=[moved[i] for i in targets],
            reads=[moved[i] for i in plan.reads if i in targets],
        )
        return [True, *needed], _versions(smaller, kept(types, needed), tiers, platform)

    def plain(varied: Collection[int]) -> Callable[..., Arrays]:
        return functools.partial(_select, plan, guarded=[i - 1 for i in varied])

    return Versions(plain, for_platform, platform, pruned, tuple(tiers.keywords.items()))


def _put(values: Sequence[Any], positions: Sequence[int], new: Sequence[Any]) -> list[Any]:
    replacements = dict(zip(positions, new, strict=True))
    return [replacements.get(i, value) for i, value in enumerate(values)]


def _select(plan: _Plan, mask: jax.Array, *args: jax.Array, guarded: Sequence[int] = ()) -> Arrays:
    """An update that is thrown away adds nothing to the `guarded` gradients, not even 0 * NaN."""
    held = [jnp.where(mask, args[i], lax.stop_gradient(args[i])) for i in guarded]
    return select(mask, plan.update(*_put(args, guarded, held)), [args[i] for i in plan.targets])


def _batchable(plan: _Plan, shape: Shape, axes: list[tuple[bool, ...]]) -> Callable[..., Arrays]:
    """The update for a batch of `shape`. `axes` says which batch axes each argument has."""

    @jax.custom_batching.custom_vmap
    def run(mask: jax.Array, *args: jax.Array) -> Arrays:
        if shape:
            return _Batch(plan, shape, axes, args).update_where(mask)
        if not plan.tiers(1):
            return _select(plan, mask, *args)
        return lax.cond(mask, plan.update, lambda *xs: [xs[i] for i in plan.targets], *args)

    @run.def_vmap
    def rule(size: int, batched: list[bool], mask: jax.Array, *args: jax.Array) -> Any:
        wider = [(new, *old) for new, old in zip(batched[1:], axes, strict=True)]
        mask = jnp.broadcast_to(mask, (size, *shape))
        results = _batchable(plan, (size, *shape), wider)(mask, *args)
        return results, [True] * len(results)

    return run


class _Batch:
    """One update of a batch. `values` are the targets, which have every batch axis."""

    def __init__(
        self, plan: _Plan, shape: Shape, axes: list[tuple[bool, ...]], args: Sequence[jax.Array]
    ) -> None:
        self.plan, self.shape, self.size, self.args = plan, shape, math.prod(shape), args
        self.values = [_fill_axes(args[i], axes[i], shape) for i in plan.targets]
        self.axes = _put(axes, plan.targets, [(True,) * len(shape)] * len(plan.targets))

    def update_where(self, mask: jax.Array) -> Arrays:
        tiers = self.plan.tiers(self.size) if self.size else []
        if not tiers:
            return self._everywhere(mask, self.values)
        total, find_rows = compact(mask.reshape(self.size))

        def goes_on(tier: Tier, carry: Any) -> jax.Array:
            return total - carry[0] >= tier.least

        def serve(tier: Tier, carry: Any) -> Any:
            served, values = carry
            if tier.chunk >= self.size:
                return served + tier.chunk, self._everywhere(mask, values)
            return served + tier.chunk, self._in_rows(find_rows(served, tier.chunk), values)

        # Even a tier that runs once is a loop: XLA updates a loop's buffers in place.
        carry = jnp.int32(0), self.values
        for tier in tiers:
            carry = lax.while_loop(
                functools.partial(goes_on, tier), functools.partial(serve, tier), carry
            )
        return carry[1]

    def _everywhere(self, mask: jax.Array, values: Arrays) -> Arrays:
        fn: Callable[..., Arrays] = functools.partial(_select, self.plan)
        for level in reversed(range(len(self.shape))):
            fn = jax.vmap(fn, in_axes=(0, *(0 if has[level] else None for has in self.axes)))
        return fn(mask, *_put(self.args, self.plan.targets, values))

    def _in_rows(self, rows: jax.Array, values: Arrays) -> Arrays:
        plan = self.plan
        args = _put(self.args, plan.targets, values)
        # Rows past the last masked one are out of range: reads clip, and writes are dropped.
        where = [rows]
        for size in reversed(self.shape[1:]):
            where[:1] = divmod(where[0], size)

        def gather(i: int) -> jax.Array:
            index = tuple(axis for axis, has in zip(where, self.axes[i], strict=True) if has)
            return args[i].at[index].get(mode="clip") if index else args[i]

        chunk = [gather(i) for i in range(len(args))]
        if plan.reads:
            # XLA copies a whole buffer unless its write provably follows its read. This branch,
            # which is always taken, makes the writes' indices depend on the reads.
            read, where = lax.cond(
                rows[0] < self.size,
                lambda: ([gather(i) for i in plan.reads], where),
                lambda: jax.tree.map(jnp.zeros_like, ([chunk[i] for i in plan.reads], where)),
            )
            chunk = _put(chunk, plan.reads, read)
        in_axes = tuple(0 if any(has) else None for has in self.axes)
        fresh = jax.vmap(plan.update, in_axes=in_axes, axis_size=rows.size)(*chunk)
        index = tuple(where)
        return [old.at[index].set(new, mode="drop") for old, new in zip(values, fresh, strict=True)]


def _fill_axes(value: jax.Array, has: tuple[bool, ...], shape: Shape) -> jax.Array:
    value = jnp.expand_dims(value, [level for level, present in enumerate(has) if not present])
    return jnp.broadcast_to(value, shape + value.shape[len(shape) :])
