"""A `lax.cond` or `lax.switch` that keeps shared values shared under `vmap`.

Where instances take different branches, JAX runs every branch for all, and first gives each
instance a copy of all that the branches read: lookup tables and parameters too. A lookup in one
table then becomes a slower lookup in a table for each instance.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend.core import jaxpr_as_fun

from enfold._compiler.xla.substitute import cpu_only, substitute


def lean_branch(eqn: Any) -> Callable[..., Any] | None:
    """A function to run in place of an equation, if that is a plain branch with no effects."""
    if eqn.primitive.name != "cond" or eqn.effects or eqn.params.keys() != {"branches"}:
        return None
    branch = functools.partial(eqn.primitive.bind, **eqn.params)

    def pick(index: jax.Array, *operands: jax.Array) -> list[jax.Array]:
        results = [jaxpr_as_fun(jaxpr)(*operands) for jaxpr in eqn.params["branches"]]
        return [lax.select_n(index, *options) for options in zip(*results, strict=True)]

    run = jax.custom_batching.custom_vmap(lambda *args: branch(*args))

    @run.def_vmap
    def rule(size: int, batched: list[bool], *args: jax.Array) -> Any:
        in_axes = tuple(0 if has else None for has in batched)
        results = jax.vmap(pick if batched[0] else branch, in_axes)(*args)
        return results, [True] * len(results)

    # JAX's own rule keeps a NaN in a branch that is not taken out of the gradient.
    return functools.partial(substitute, cpu_only("branch", branch, run))
