"""Checking a caller's action, before anything is stepped."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import PyTree, Shape
from enfold.bridges._trees import plain
from enfold.spaces import Discrete, Space, flatten_space


class ActionReader:
    """Reads an action of the converted space as the leaves of one of `space`."""

    def __init__(self, space: Space, batch_shape: Shape) -> None:
        leaves, self.structure = flatten_space(space)
        self._positions = plain(self.structure.unflatten(range(len(leaves))))
        self._readers = [_ArrayReader(leaf, batch_shape) for leaf in leaves]

    def __call__(self, action: PyTree) -> list[Any]:
        leaves: list[Any] = [None] * len(self._readers)
        self._collect(self._positions, action, "action", leaves)
        return leaves

    def _collect(self, positions: PyTree, value: PyTree, name: str, leaves: list[Any]) -> None:
        if isinstance(positions, int):
            leaves[positions] = self._readers[positions](value, name)
            return
        keys: Any = positions if isinstance(positions, dict) else range(len(positions))
        if isinstance(positions, dict):
            if not hasattr(value, "keys") or set(value.keys()) != set(keys):
                raise ValueError(
                    f"{name} must be a dict with the keys {list(keys)}, got {value!r}."
                )
        elif not isinstance(value, tuple | list) or len(value) != len(keys):
            raise ValueError(f"{name} must be a tuple of {len(keys)} parts, got {value!r}.")
        for key in keys:
            self._collect(positions[key], value[key], f"{name}[{key!r}]", leaves)


class _ArrayReader:
    def __init__(self, space: Any, batch_shape: Shape) -> None:
        self.space, self.shape, self.dtype = space, batch_shape + space.shape, space.dtype
        self.discrete = isinstance(space, Discrete)
        self.low, self.high = np.array(space.low), np.array(space.high)
        # Stable-Baselines3 gives binary actions as floats.
        self.kinds = "biu" if self.discrete and self.dtype != np.bool_ else "biuf"

    def __call__(self, value: Any, name: str) -> Any:
        on_device = type(value) is not np.ndarray and isinstance(value, jax.Array)
        array = value if on_device else np.asarray(value)
        if array.dtype.kind == "V" and jnp.issubdtype(array.dtype, jnp.number):  # as bfloat16 is
            array = array.astype("f4" if jnp.issubdtype(array.dtype, jnp.floating) else "i4")
        if array.dtype.kind not in self.kinds:
            wanted = "integers" if self.discrete else "numbers"
            raise TypeError(f"{name} must hold {wanted}, got {value!r}.")
        if array.shape != self.shape:
            raise ValueError(
                f"{name} has shape {array.shape}, but the action space has shape {self.shape}. "
                "Make them agree; nothing is broadcast."
            )
        if on_device:  # Reading its values would wait for the device.
            return array
        if self.discrete:
            wrong = (array < self.low) | (array > self.high)
            if array.dtype.kind == "f":
                wrong |= array != np.round(array)
            if np.count_nonzero(wrong):
                raise ValueError(
                    f"{name} holds {array[wrong][0]}, which is not in {self.space}. "
                    "Choose an action from the action space."
                )
        # Always a copy, since JAX may still be reading it when the caller writes to theirs.
        return array.astype(self.dtype)
