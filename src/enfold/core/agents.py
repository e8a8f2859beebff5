"""Values and spaces with an entry for each agent."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from enfold._base import PyTree
from enfold.spaces import Space, flatten_space, map_space, namespace
from enfold.spaces.base import ArraySpace

# The fields that hold one entry for each agent wherever they are present.
AGENT_FIELDS = (
    "obs",
    "unnormalized_obs",
    "reward",
    "unnormalized_reward",
    "action_mask",
    "alive",
    "active",
)


def stack_spaces(spaces: Sequence[Space]) -> Space:
    """Like spaces as one, with a leading axis."""

    def stack(*leaves: ArraySpace) -> ArraySpace:
        xp = namespace(leaves)
        return leaves[0].replace(
            low=xp.stack([leaf.low for leaf in leaves]),
            high=xp.stack([leaf.high for leaf in leaves]),
        )

    return map_space(stack, *spaces)


def hull(space: Space) -> Space:
    """The least space that holds each entry on the first axis."""
    return map_space(lambda leaf: leaf.replace(low=leaf.low.min(0), high=leaf.high.max(0)), space)


def row_of(space: Space, i: int) -> Space:
    """The space of one entry on the first axis."""
    return map_space(lambda leaf: leaf.replace(low=leaf.low[i], high=leaf.high[i]), space)


def stack_values(values: Sequence[PyTree]) -> PyTree:
    """Like trees as one, with a leading axis."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *values)


def is_per_agent(value: object, agents: tuple[str, ...]) -> bool:
    """Whether `value` is a dict with exactly one entry for each agent."""
    return isinstance(value, dict) and value.keys() == set(agents)


def are_alike(spaces: Sequence[Space]) -> bool:
    """Whether the spaces agree in structure, kind, shapes and dtypes."""
    layouts = [
        (structure, [(type(leaf), leaf.shape, leaf.dtype) for leaf in leaves])
        for leaves, structure in map(flatten_space, spaces)
    ]
    return all(layout == layouts[0] for layout in layouts)
