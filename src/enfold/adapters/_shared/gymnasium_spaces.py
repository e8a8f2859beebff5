"""Gymnasium's spaces and values as enfold's."""

import collections
from typing import Any

import numpy as np
from gymnasium import spaces

from enfold.adapters._shared.spaces import box
from enfold.spaces import Discrete, PyTreeSpace, Space

_LEAST_POSITIVE = [float(np.finfo(dtype).tiny) for dtype in (np.float32, np.float64)]


def from_gymnasium(space: spaces.Space) -> Space:
    """A Gymnasium space, in JAX's dtypes. A dict keeps its order."""
    if isinstance(space, spaces.Dict):
        kind = dict if list(space) == sorted(space) else collections.OrderedDict
        return PyTreeSpace(kind((name, from_gymnasium(part)) for name, part in space.items()))
    if isinstance(space, spaces.Tuple):
        return PyTreeSpace(tuple(map(from_gymnasium, space)))
    if isinstance(space, spaces.MultiBinary):
        return Discrete(2, dtype=np.int8, shape=space.shape)
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
        if space.dtype.kind == "f":  # type: ignore[union-attr]
            # For no bounds, envpool declares the least positive float and the greatest.
            is_open = np.isin(low, _LEAST_POSITIVE) & (high >= np.finfo(np.float32).max)
            low, high = np.where(is_open, -np.inf, low), np.where(is_open, np.inf, high)
        return box(low, high, space.shape, space.dtype)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Discrete(space.n if isinstance(space, spaces.Discrete) else space.nvec, space.start)
    raise TypeError(
        f"The space {space} has no fixed shape, which JAX needs. Wrap the environment so that it "
        "has only Box, Discrete, MultiDiscrete, MultiBinary, Dict and Tuple spaces."
    )


def arrange(space: Any, value: Any, to_host: bool) -> Any:
    """A batch of values in the containers of `from_gymnasium` or, for the host, in its dtypes."""
    if isinstance(space, spaces.Dict):
        kind = dict if to_host or list(space) == sorted(space) else collections.OrderedDict
        return kind((name, arrange(part, value[name], to_host)) for name, part in space.items())
    if isinstance(space, spaces.Tuple):
        return tuple(arrange(part, x, to_host) for part, x in zip(space, value, strict=True))
    return np.array(value, space.dtype) if to_host else np.asarray(value)
