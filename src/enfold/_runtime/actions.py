"""Checking a caller's action, before anything is stepped."""

import copy
from typing import Any

import numpy as np

from .spaces import Bounds
from .trees import Tree, map_tree, with_leaves

_FEW = 48  # Python compares so many numbers faster than NumPy does.


class ActionReader:
    """Gives the arrays of an action in order. They may still be the caller's own.

    Of an array that has the space's dtype and the type `unread`, only the shape is checked.
    """

    def __init__(self, bounds: Tree, shape: tuple[int, ...], rows: int, unread: Any = ()) -> None:
        wide = tuple(size * rows for size in shape)
        self._readers = map_tree(lambda leaf: _ArrayReader(leaf, wide, unread), bounds)

    def __call__(self, action: Tree) -> list[Any]:
        if type(readers := self._readers) is _ArrayReader:  # the usual case, with a call less
            return [readers.read(action, "action")]
        return _read(readers, action, "action")

    def copy_of_part(self, key: Any, action: Tree) -> Tree:
        """Check the entry `key` of an action, such as one agent's, and copy it."""
        readers = self._readers[key]
        return with_leaves(readers, map(copy.copy, _read(readers, action, "action")))


def _read(readers: Tree, value: Tree, name: str) -> list[Any]:
    if type(readers) is _ArrayReader:
        return [readers.read(value, name)]
    keys: Any = readers if isinstance(readers, dict) else range(len(readers))
    if isinstance(readers, dict):
        if not hasattr(value, "keys") or set(value.keys()) != set(keys):
            raise ValueError(f"{name} must be a dict with the keys {list(keys)}, got {value!r}.")
    elif not isinstance(value, tuple | list) or len(value) != len(keys):
        raise ValueError(f"{name} must be a tuple of {len(keys)} parts, got {value!r}.")
    return [x for key in keys for x in _read(readers[key], value[key], f"{name}[{key!r}]")]


class _ArrayReader:
    def __init__(self, bounds: Bounds, batch_shape: tuple[int, ...], unread: Any) -> None:
        self.bounds, self.shape, self.unread = bounds, batch_shape + bounds.low.shape, unread
        # Stable-Baselines3 gives binary actions as floats.
        self.kinds = "biu" if bounds.is_discrete and bounds.low.dtype.kind != "b" else "biuf"
        self.always_valid: Any = None  # the least and the greatest number that every element takes
        if bounds.is_discrete and bounds.low.size:
            self.always_valid = int(bounds.low.max()), int(bounds.high.min())

    def read(self, value: Any, name: str) -> Any:
        is_unread = isinstance(value, self.unread) and value.dtype == self.bounds.low.dtype
        array = value if is_unread else np.asarray(value)
        if array.dtype.kind == "V" and np.can_cast(array.dtype, "f4"):  # as bfloat16 can
            array = array.astype("i4" if np.can_cast(array.dtype, "i4") else "f4")
        if (kind := array.dtype.kind) not in self.kinds:
            wanted = "integers" if self.bounds.is_discrete else "numbers"
            raise TypeError(f"{name} must hold {wanted}, got {value!r}.")
        if array.shape != self.shape:
            raise ValueError(
                f"{name} has shape {array.shape}, but the action space has shape {self.shape}. "
                "Make them agree; nothing is broadcast."
            )
        if is_unread or self.always_valid is None:
            return array
        if array.size <= _FEW:
            values = array.ravel().tolist()
            least, most = min(values), max(values)
        else:
            least, most = array.item(array.argmin()), array.item(array.argmax())
        if kind == "f" or least < self.always_valid[0] or most > self.always_valid[1]:
            self._check_each(array, name)
        return array

    def _check_each(self, array: np.ndarray, name: str) -> None:
        wrong = (array < self.bounds.low) | (array > self.bounds.high)
        if array.dtype.kind == "f":
            wrong |= array != np.round(array)
        if np.count_nonzero(wrong):
            raise ValueError(
                f"{name} holds {array[wrong][0]}, which is not in {self.bounds.text}. "
                "Choose an action from the action space."
            )
