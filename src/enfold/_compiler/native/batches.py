"""Running one instance's jaxpr for a batch: in a kernel, or as `jax.vmap` does."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from enfold._base import Shape
from enfold._compiler.choices import reason_from, report_choice
from enfold._compiler.native import choice
from enfold._compiler.native.cpu.lowering import call_kernel
from enfold._compiler.native.sharing import split_shared
from enfold._compiler.settings import Backend
from enfold._compiler.xla.substitute import kept


class Batch(NamedTuple):
    """How a jaxpr is called."""

    backend: Backend
    required: bool  # whether "native" raises on what it cannot compile
    shape: Shape
    axes: tuple[tuple[bool, ...], ...]  # for each operand, which of the batch's axes it has
    places: tuple[int | None, ...]  # for each result, the operand that it may be written over


def run_plainly(*operands: jax.Array, jaxpr: ClosedJaxpr, batch: Batch) -> list[jax.Array]:
    """The batch as `jax.vmap` runs it."""
    fn = jaxpr_as_fun(jaxpr)
    for level, size in reversed(list(enumerate(batch.shape))):
        fn = jax.vmap(fn, tuple(0 if has[level] else None for has in batch.axes), axis_size=size)
    return list(fn(*operands))


def run_fastest(*operands: jax.Array, jaxpr: ClosedJaxpr, batch: Batch) -> list[jax.Array]:
    """The batch on its backend, and on XLA after any failure of the compiler."""
    try:
        given, each, wider = _with_shared_work_done(operands, jaxpr, batch)
        backend, reason = _choose(each, wider)
        results = _run_kernel(given, each, wider) if backend == "native" else None
    except Exception as error:
        if batch.required and batch.backend == "native":
            raise
        backend, reason, results = "xla", reason_from(error), None
    report_choice(backend, reason)
    return run_plainly(*operands, jaxpr=jaxpr, batch=batch) if results is None else results


def _sharing(batch: Batch, depth: int) -> tuple[int, list[bool]]:
    """How many instances differ only on the axes from `depth` on, and the operands they share."""
    size = math.prod(batch.shape[depth:])
    return size, [size > 1 and not any(has[depth:]) for has in batch.axes]


def _choose(jaxpr: ClosedJaxpr, batch: Batch) -> choice.Choice:
    if batch.backend == "native":
        return choice.Choice("native", "it was asked for")
    depths = range(len(batch.shape) or 1)
    choices = [choice.choose(jaxpr, *_sharing(batch, depth)) for depth in depths]
    return next((x for x in choices if x.backend == "xla"), choices[0])


def _with_shared_work_done(
    operands: Sequence[jax.Array], jaxpr: ClosedJaxpr, batch: Batch
) -> tuple[Sequence[jax.Array], ClosedJaxpr, Batch]:
    """XLA does what is the same for all instances, and then what neighbours have in common."""
    for depth in range(len(batch.shape)):
        size, shared = _sharing(batch, depth)
        if size > 1 and choice.should_share(jaxpr, shared):
            once, jaxpr = split_shared(jaxpr, shared)
            axes = tuple(has[:depth] for has in kept(batch.axes, shared))
            outer = batch._replace(shape=batch.shape[:depth], axes=axes)
            done = run_plainly(*kept(operands, shared), jaxpr=once, batch=outer)
            has = tuple(level < depth for level in range(len(batch.shape)))
            operands = [*operands, *done]
            batch = batch._replace(axes=batch.axes + (has,) * len(done))
    return operands, jaxpr, batch


def _run_kernel(operands: Sequence[jax.Array], jaxpr: ClosedJaxpr, batch: Batch) -> list[jax.Array]:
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
