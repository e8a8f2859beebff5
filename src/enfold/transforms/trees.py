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

    def on_bounds(leaf: Any, *own: Any) -> SpaceRule:
        bounds, function = rule(Bounds(leaf.low, leaf.high), *own)
        return leaf.replace(low=bounds.low, high=bounds.high), function

    return on_kind(
        Continuous if continuous_only else Space, on_bounds, space, rule.__name__, *settings
    )


def on_kind(
    kind: type[Space], rule: Callable[..., SpaceRule], space: Space, verb: str, *settings: PyTree
) -> SpaceRule:
    """Apply `rule(leaf, *settings)` to each leaf of one kind, and leave the others as they are.

    A setting serves all leaves, unless it has the structure of the space's elements.
    """
    leaves, structure = flatten_space(space)
    if kind is not Space and not any(isinstance(leaf, kind) for leaf in leaves):
        raise ValueError(
            f"Cannot {verb} {space}: it has no {kind.__name__} part. Leave the wrapper out."
        )
    rules = [
        rule(leaf, *own) if isinstance(leaf, kind) else (leaf, lambda x: x)
        for leaf, *own in zip(leaves, *(_spread(s, structure) for s in settings), strict=True)
    ]

    def apply(value: PyTree) -> PyTree:
        parts = zip(rules, structure.flatten_up_to(value), strict=True)
        return structure.unflatten([function(part) for (_, function), part in parts])

    return as_space(structure.unflatten(new for new, _ in rules)), apply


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
