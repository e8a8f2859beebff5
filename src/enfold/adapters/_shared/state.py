"""An adapter's state."""

from typing import Any

import jax

from enfold._base import Key, PyTree
from enfold.core.state import BaseState


class AdapterState(BaseState):
    """The suite's own state, with what it lacks.

    Attributes:
        suite_state: The state as the suite defines it.
        key: The episode's key; None if the suite's step takes none, or ignores it.
        steps: The episode's step count; None if the suite keeps one, or nothing needs it.
    """

    suite_state: PyTree
    key: Key | None = None
    steps: jax.Array | None = None


def is_suites_own(suite_state: PyTree) -> bool:
    """Whether a state's class is that of a built-in task, whose clock is known to count steps."""
    module = type(suite_state).__module__
    is_base = module == "gymnax.environments.environment"
    return module.startswith(("gymnax.", "jumanji.", "octax.")) and not is_base


def former_count(suite_state: PyTree) -> Any:
    """The field of a user's state that earlier releases took for the step count, or None.

    A state with such a field always has `steps`. So a stored one can be completed from itself.
    """
    if is_suites_own(suite_state):
        return None
    fields = (getattr(suite_state, name, None) for name in ("time", "step_count"))
    return next((x for x in fields if jax.tree_util.all_leaves([x]) and not callable(x)), None)
