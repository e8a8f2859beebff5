"""The holder of a suite's object, which knows whether one trace of it is good for ever."""

import functools
import operator
import types
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np

from enfold._base.contents import ByValue, is_fixed
from enfold._base.pickling import dumps, loads

_OPAQUE = (type, types.ModuleType, types.FunctionType, jax.stages.Wrapped, jax.Array)


class Held:
    """A suite's object. It is equal only to itself, unless it has a `recipe`.

    A recipe is all that `create` built the object from. Objects with equal recipes are equal, and
    count as unchanging, until `_watch` sees a change in one.
    """

    def __init__(self, value: Any, recipe: Any = None) -> None:
        self.value, self._recipe = value, None if recipe is None else ByValue(recipe)
        self._unchanged = [] if recipe is None else _watch(value)

    @property
    def is_fixed(self) -> bool:
        """Whether the object is still what its recipe gives."""
        return self._recipe is not None and all(check() for check in self._unchanged)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Held):
            return NotImplemented
        return self.value is other.value or (
            self._recipe == other._recipe and self.is_fixed and other.is_fixed
        )

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __reduce__(self) -> tuple[Any, ...]:
        recipe = self._recipe.value if self._recipe and self.is_fixed else None
        return restore, (dumps(self.value), dumps(recipe))

    def __repr__(self) -> str:
        return type(self.value).__name__


def _watch(root: Any) -> list[Callable[[], bool]]:
    """For each dict, list and array in an object, at any depth: whether it is as it is now.

    A frozen dataclass in it counts as unchanging. Reading a robot's meshes would outlast its step.
    """
    checks: list[Callable[[], bool]] = []
    parts, seen = [vars(root)], set()
    for part in parts:
        is_frozen = getattr(getattr(type(part), "__dataclass_params__", None), "frozen", False)
        if is_frozen or id(part) in seen or isinstance(part, _OPAQUE):
            continue
        seen.add(id(part))
        if isinstance(part, np.ndarray):
            checks.append(functools.partial(_has_bytes, part, part.tobytes()))
        elif isinstance(part, dict | list | tuple):
            parts += (items := list(live := part.values() if isinstance(part, dict) else part))
            checks.append(functools.partial(_has_items, live, items))
        elif hasattr(part, "__dict__"):
            parts.append(vars(part))
    return checks


def _has_bytes(array: np.ndarray, data: bytes) -> bool:
    return array.tobytes() == data


def _has_items(live: Collection[Any], items: list[Any]) -> bool:
    return len(live) == len(items) and all(map(operator.is_, live, items))


def restore(value: bytes, recipe: bytes | None = None) -> Held:
    """The holder that was pickled."""
    return Held(loads(value), recipe and loads(recipe))


def package_of(value: Any) -> str:
    """The package that defines a class or a function, or else the value's class."""
    owner = value if isinstance(value, type | types.FunctionType) else type(value)
    return (owner.__module__ or "").partition(".")[0]


def has_only_code_of(package: str, tree: Any) -> bool:
    """Whether a tree holds nothing but data, and objects and functions of one package."""

    def is_known(leaf: Any) -> bool:
        if isinstance(leaf, functools.partial):
            return has_only_code_of(package, (leaf.func, leaf.args, leaf.keywords))
        if package_of(leaf) != package:
            return bool(is_fixed(leaf))
        cells = getattr(leaf, "__closure__", None) or ()
        return has_only_code_of(
            package, [x.cell_contents for x in cells if x.cell_contents is not leaf]
        )

    return all(map(is_known, jax.tree.leaves(tree)))
