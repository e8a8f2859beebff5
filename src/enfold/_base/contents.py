"""Comparing values by their data, and telling which ones hold no code of a user's."""

import functools
import types
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from enfold._base.digests import array_digest
from enfold._base.trees import is_readable, is_traced

_PLAIN = (type(None), bool, int, float, complex, str)
_ARRAYS = (jax.Array, np.ndarray, np.generic)


class ByValue:
    """Holds `value`, and compares by the data that it contained when it was handed over.

    It looks into arrays, pytrees and the attributes of objects without a hash, and reads no code.
    """

    def __init__(self, value: Any) -> None:
        self.value, self._data = value, _data(value, ())
        self._hash = hash(self._data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByValue) and self._data == other._data

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.value,)

    def __repr__(self) -> str:
        return type(self.value).__name__


def _data(value: Any, outer: tuple[int, ...]) -> Any:
    """`outer` has the ids of the objects that hold this one, which may be among them."""
    if type(value) in _PLAIN:
        return repr(value)
    if isinstance(value, _ARRAYS) and value.dtype != object and is_readable(value):
        return array_digest(value)
    if id(value) in outer:
        return outer.index(id(value))
    if (parts := _pieces(value)) is not None:
        return type(value), *(_data(part, (*outer, id(value))) for part in parts)
    try:
        hash(value)
    except TypeError:
        return types.MethodType(id, value)  # A method compares its object by identity.
    return type(value), value


def _pieces(value: Any) -> Iterable[Any] | None:
    if type(value) in (tuple, list):
        return value
    if type(value) is dict:
        return value.items()
    if isinstance(value, jax.tree_util.PyTreeDef):
        return value.node_data(), *value.children()
    if not jax.tree_util.all_leaves([value]):
        return jax.tree.flatten(value)
    try:
        hash(value)
    except TypeError:
        return [vars(value)] if getattr(value, "__dict__", None) and not is_traced(value) else None
    return None


def is_ours(definition: Any) -> bool:
    """Whether a class or a function is part of enfold."""
    return str(definition.__module__).partition(".")[0] == "enfold"


@functools.singledispatch
def is_fixed(value: Any) -> bool:
    """Whether a value is only data and enfold's own code, so that one trace of it stays right."""
    if type(value) is types.FunctionType:
        return is_ours(value) and not value.__closure__
    if type(value) in (tuple, list, dict):
        return all(map(is_fixed, value.values() if type(value) is dict else value))
    return isinstance(value, (*_PLAIN, *_ARRAYS, np.dtype, jax.sharding.Mesh))


class SetsShapes:
    """Marks a pytree whose leaves may set shapes, so that `call_compiled` keeps their values."""
