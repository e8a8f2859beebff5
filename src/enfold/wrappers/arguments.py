"""Checks on the arguments that several wrappers take."""

from typing import Any

import jax
import numpy as np

from enfold._base import PyTree, is_traced, summarize
from enfold.core import Info
from enfold.spaces import BatchedSpace, Space, namespace


def check_function(name: str, value: Any) -> None:
    """Refuse what cannot be called."""
    if not callable(value):
        raise TypeError(f"{name} must be a function, got {summarize(value)}.")


def check_space(name: str, value: Any) -> None:
    """Refuse anything but the space of one instance."""
    if not isinstance(value, Space):
        raise TypeError(f"{name} must be an enfold Space, got {summarize(value)}.")
    if isinstance(value, BatchedSpace):
        raise ValueError(f"{name} is for one instance, got {value}. Pass its .unbatched.")


def check_range(name: str, setting: PyTree, most: float, expected: str) -> None:
    """Refuse a setting with anything but finite numbers from 0 to `most`, unless traced."""
    leaves = jax.tree.leaves(setting) or [None]
    arrays = [np.asarray(leaf) for leaf in leaves if not is_traced(leaf)]
    if not all(
        x.dtype.kind in "iufV" and np.all(np.isfinite(x) & (x >= 0) & (x <= most)) for x in arrays
    ):
        raise ValueError(f"{name} must be {expected}, got {summarize(setting)}.")


def as_arrays(setting: PyTree) -> PyTree:
    """Make each list in a setting one array, so that it is one leaf."""
    return jax.tree.map(
        lambda part: namespace(part).asarray(part) if isinstance(part, list) else part,
        setting,
        is_leaf=lambda part: isinstance(part, list),
    )


def value_and_info(fn: Any, with_info: bool, value: PyTree, info: Info) -> tuple[PyTree, Info]:
    """Call a Map wrapper's function, in the form that `with_info` selects."""
    if not with_info:
        return fn(value), info
    result = fn(value, info)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Info)):
        raise TypeError("With with_info=True, fn(value, info) must return (value, info).")
    return result
