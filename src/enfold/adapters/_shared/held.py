"""The holder of a suite's object, which knows whether one trace of it is good for ever."""

import functools
import operator
import types
from typing import Any

import jax

from enfold._base.contents import ByValue, is_fixed
from enfold._base.pickling import dumps, loads
from enfold.adapters._shared.options import layers


class Held:
    """A suite's object. It is equal only to itself, unless it has a `recipe`.

    A recipe is all that `create` built the object from. Objects with equal recipes are equal, and
    count as unchanging, until somebody sets an attribute of one.
    """

    def __init__(self, value: Any, recipe: Any = None) -> None:
        self.value, self._recipe = value, None if recipe is None else ByValue(recipe)
        self._attributes = [] if recipe is None else [(x, dict(vars(x))) for x in layers(value)]

    @property
    def is_fixed(self) -> bool:
        """Whether the object is still what its recipe gives."""
        return self._recipe is not None and all(
            len(vars(layer)) == len(then)
            and all(map(operator.is_, vars(layer).values(), then.values()))
            for layer, then in self._attributes
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Held):
            return NotImplemented
        is_alike = self._recipe == other._recipe and self.is_fixed and other.is_fixed
        return is_alike or self.value is other.value

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __reduce__(self) -> tuple[Any, ...]:
        recipe = self._recipe.value if self._recipe and self.is_fixed else None
        return restore, (dumps(self.value), dumps(recipe))

    def __repr__(self) -> str:
        return type(self.value).__name__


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
