"""Applying a rule on bounds to the leaves of a space."""

from collections.abc import Callable
from typing import Any, TypeAlias

from enfold._base import PyTree, summarize
from enfold.spaces import Continuous, Space, as_space, flatten_space
from enfold.transforms.bounds import Bounds, Rule

SpaceRule: TypeAlias = tuple[Space, Callable[[PyTree], PyTree]]


def on_leaves(
    rule: Callable[..., Rule], space: Space, *settings: PyTree, continuous_only: bool = False
) -> SpaceRule:
    """Apply `rule(bounds, *settings)` to each leaf.

    A setting serves all leaves, unless it has the structure of the space's elements.
    """
    leaves, structure = flatten_space(space)
    if continuous_only and not any(isinstance(leaf, Continuous) for leaf in leaves):
        raise ValueError(
            f"Cannot {rule.__name__} {space}: it has no Continuous part. Leave the wrapper out."
        )
    spaces, functions = [], []
    for leaf, *own in zip(leaves, *(_spread(s, structure) for s in settings), strict=True):
        if continuous_only and not isinstance(leaf, Continuous):
            spaces.append(leaf)
            functions.append(lambda x: x)
            continue
        bounds, function = rule(Bounds(leaf.low, leaf.high), *own)
        spaces.append(leaf.replace(low=bounds.low, high=bounds.high))
        functions.append(function)

    def apply(value: PyTree) -> PyTree:
        parts = zip(functions, structure.flatten_up_to(value), strict=True)
        return structure.unflatten([function(part) for function, part in parts])

    return as_space(structure.unflatten(spaces)), apply


def _spread(setting: PyTree, structure: Any) -> list[Any]:
    try:
        parts = structure.flatten_up_to(setting)
    except (ValueError, TypeError):
        parts = [setting] * structure.num_leaves
    if any(isinstance(part, dict) for part in parts):
        raise ValueError(
            f"The setting {summarize(setting)} does not match the space, {structure}. "
            "Give one entry for each part, or one value for all."
        )
    return parts
