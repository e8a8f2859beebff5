"""An adapter's state, and filling in the count that earlier releases did not store."""

from typing import Any

import jax
import jax.numpy as jnp

from enfold._base import Key, PyTree, is_key
from enfold.struct import FrozenPyTreeNode, assign


class AdapterState(FrozenPyTreeNode):
    """The suite's own state, with what it lacks.

    Attributes:
        suite_state: The state as the suite defines it.
        key: The episode's key; None if the suite's step takes none, or ignores it.
        steps: The episode's step count; None if the suite keeps one, or nothing needs it.
    """

    suite_state: PyTree
    key: Key | None = None
    steps: jax.Array | None = None

    def __post_init__(self) -> None:
        if self.steps is None and (count := former_count(self.suite_state)) is not None:
            assign(self, steps=jnp.asarray(count).astype(jnp.int32))

    def __setstate__(self, values: dict[str, Any]) -> None:
        super().__setstate__(values)
        self.__post_init__()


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


def count_sources(labelled: PyTree) -> dict[Any, Any]:
    """In a tree with a label for each leaf: for each `steps`, the leaf that can stand in for it."""
    nodes = jax.tree.leaves(labelled, is_leaf=lambda node: isinstance(node, AdapterState))
    pairs = ((x.steps, former_count(x.suite_state)) for x in nodes if isinstance(x, AdapterState))
    return {steps: source for steps, source in pairs if source is not None}


def with_counts(shapes: PyTree, stored: list[jax.Array]) -> list[jax.Array]:
    """A list that begins with a state's leaves, keys as bits, with the counts that it may lack."""
    leaves, structure = jax.tree.flatten(shapes)
    dtypes = [jnp.uint32 if is_key(x) else x.dtype for x in leaves]
    if dtypes == [x.dtype for x in stored[: len(leaves)]]:
        return stored
    stored = list(stored)
    for place, source in count_sources(jax.tree.unflatten(structure, range(len(leaves)))).items():
        stored.insert(place, jnp.array(stored[source], jnp.int32))
    return stored
