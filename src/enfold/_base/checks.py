"""Checks on arguments."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base.trees import is_traced, summarize


def is_default(max_steps: Any) -> bool:
    """Whether `max_steps` asks for the suite's own limit."""
    return isinstance(max_steps, str) and max_steps == "default"


def check_count(name: str, value: Any, *, traceable: bool = False) -> None:
    """Refuse anything but a positive integer. A `traceable` one may be an array or a tracer."""
    if traceable and is_traced(value):
        return
    if traceable and isinstance(value, jax.Array | np.ndarray):
        valid = jnp.issubdtype(value.dtype, jnp.integer) and bool(np.all(np.asarray(value) > 0))
    else:
        is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        valid = is_integer and 0 < value < 2**31
    if not valid:
        raise ValueError(f"{name} must be a positive integer below 2**31, got {summarize(value)}.")
