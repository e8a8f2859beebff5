"""Which of its arguments a traced function reads."""

from typing import Any

import jax


def arguments_read(jaxpr: Any) -> list[bool]:
    """For each argument, whether an equation or the result uses it."""
    used = {id(var) for eqn in jaxpr.eqns for var in eqn.invars} | set(map(id, jaxpr.outvars))
    return [id(var) in used for var in jaxpr.invars]


def reads_first_argument(traced: jax.stages.Traced) -> bool:
    """Whether the first leaf among the arguments is used."""
    return arguments_read(traced.jaxpr.jaxpr)[0]
