"""Operations that are written with simpler ones, in JAX, and so need no rule of their own.

An expansion takes its primitive's operands and parameters. The larger families have a file each.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun

from enfold._compiler.native.frontend import functions, linalg, pooling, sampling, sorting, sums
from enfold._compiler.native.ir.code import refusal


def expansion_of(eqn: Any) -> Callable[..., Any] | None:
    """The function to trace in place of an equation, if there is one."""
    name = eqn.primitive.name
    if name == "reshape" and eqn.params["dimensions"] is not None:
        return _permute_and_reshape
    if name == "while" and eqn.params["cond_jaxpr"].out_avals[0].shape:
        return _while_any
    if name == "broadcast_in_dim" and not _is_sorted(eqn.params["broadcast_dimensions"]):
        return _permute_and_broadcast
    if name in ("random_bits", "random_split"):
        return sampling.expansion_of_draw(eqn)
    if name in ("create_token", "after_all"):  # A token is no array, so no later stage takes it.
        raise refusal(f"the operation {name}")
    return _EXPANSIONS.get(name)


def _permute_and_reshape(x: Array, new_sizes: Any, dimensions: Any) -> Array:
    return lax.transpose(x, dimensions).reshape(new_sizes)


def _is_sorted(axes: Sequence[int]) -> bool:
    return len(axes) < 2 or list(axes) == sorted(axes)


def _permute_and_broadcast(x: Array, shape: Any, broadcast_dimensions: Any) -> Array:
    """So no later stage meets a broadcast that changes the order of axes."""
    in_order = lax.transpose(x, np.argsort(broadcast_dimensions).tolist())
    return lax.broadcast_in_dim(in_order, shape, sorted(broadcast_dimensions))


def _while_any(
    *args: Array, cond_nconsts: int, body_nconsts: int, cond_jaxpr: Any, body_jaxpr: Any
) -> Any:
    """What `vmap` makes of a loop: it goes on while any row does, and the others stand still."""
    count = cond_nconsts + body_nconsts

    def goes_on(carry: list[Array]) -> Array:
        return jaxpr_as_fun(cond_jaxpr)(*args[:cond_nconsts], *carry)[0]

    def step(carry: list[Array]) -> list[Array]:
        mask, news = goes_on(carry), jaxpr_as_fun(body_jaxpr)(*args[cond_nconsts:count], *carry)
        masks = (lax.broadcast_in_dim(mask, x.shape, range(mask.ndim)) for x in carry)
        return list(map(lax.select, masks, news, carry))

    return lax.while_loop(lambda carry: goes_on(carry).any(), step, list(args[count:]))


def _arg_best(best: Callable[..., Array], x: Array, axes: Any, index_dtype: Any) -> Array:
    """The first of the best, or the first NaN."""
    is_best = (x == best(x, axes, keepdims=True)) | (x != x)
    places = lax.broadcasted_iota(np.int32, x.shape, axes[0])
    return jnp.where(is_best, places, x.shape[axes[0]] - 1).min(axes).astype(index_dtype)


def _tile(x: Array, reps: Sequence[int]) -> Array:
    shape = [n for pair in zip(reps, x.shape, strict=True) for n in pair]
    repeated = lax.broadcast_in_dim(x, shape, range(1, len(shape), 2))
    return repeated.reshape([n * size for n, size in zip(reps, x.shape, strict=True)])


def _split(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    edges = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return [lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in edges]


def _collective(name: str, *arrays: Array, axes: Any) -> list[Array]:
    """A `vmap` inside the step has replaced the name of its axis with a number."""
    if not all(isinstance(axis, int) for axis in axes):
        raise refusal(f"the operation p{name} over an axis outside the step")
    return [getattr(lax, f"reduce_{name}")(x, axes) for x in arrays]


_EXPANSIONS: dict[str, Callable[..., Any]] = {
    "argmax": functools.partial(_arg_best, jnp.max),
    "argmin": functools.partial(_arg_best, jnp.min),
    "tile": _tile,
    "split": _split,
    "stack": lambda *xs, axis: lax.concatenate([lax.expand_dims(x, [axis]) for x in xs], axis),
    "unstack": lambda x, axis: [lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])],
    **dict.fromkeys(("empty", "empty2"), lambda dtype, shape=(): jnp.zeros(shape, dtype)),
    **{f"p{name}": functools.partial(_collective, name) for name in ("sum", "max", "min")},
    **functions.EXPANSIONS,
    **linalg.EXPANSIONS,
    **pooling.EXPANSIONS,
    **sampling.EXPANSIONS,
    **sorting.EXPANSIONS,
    **sums.EXPANSIONS,
}
