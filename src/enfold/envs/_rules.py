"""What the built-in environments share: checks of their parameters, and the time limit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import check_count, is_traced, summarize


def check_parameters(
    env: Any, positive: tuple[str, ...] = (), finite: tuple[str, ...] = ()
) -> None:
    """Validate `max_steps` and the named fields, each a number or an array, unless traced."""
    if env.max_steps is not None:
        check_count("max_steps", env.max_steps, traceable=True)
    for name in positive + finite:
        value, least = getattr(env, name), 0 if name in positive else -np.inf
        if is_traced(value):
            continue
        is_numeric = isinstance(value, int | float | np.number | np.ndarray | jax.Array)
        if not (is_numeric and np.all((least < np.asarray(value)) & np.isfinite(value))):
            raise ValueError(
                f"{type(env).__name__}'s {name} must be a {'positive ' * (name in positive)}"
                f"finite number, or an array of them, got {summarize(value)}."
            )


def out_of_time(time: jax.Array, max_steps: Any, terminated: Any = False) -> Any:
    """The `truncated` flag. A termination on the last allowed step is not a truncation."""
    return False if max_steps is None else (time >= max_steps) & jnp.logical_not(terminated)
