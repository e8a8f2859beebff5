"""The numbers in a vector environment's info, in shapes and dtypes that never change."""

import copy
from typing import Any

import jax
import numpy as np
from gymnasium.vector import VectorEnv

from enfold._base import PyTree, default_float

_BOOKKEEPING = ("final_obs", "final_info", "env_id", "players")
_EXACT_IN_FLOAT = 2**24


def layout_of(info: dict[str, Any]) -> dict[str, PyTree]:
    """One instance's shape and dtype, for each array of numbers in a vector info."""
    found: dict[str, PyTree] = {}
    for name, value in info.items():
        if str(name).startswith("_") or name in _BOOKKEEPING:
            continue
        if isinstance(value, dict):
            found[name] = layout_of(value)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            # Python's int becomes int64, and an entry that is 0 now may be 0.5 later.
            is_number = value.dtype == np.int64 and np.all(abs(value) <= _EXACT_IN_FLOAT)
            dtype = default_float() if is_number else jax.dtypes.canonicalize_dtype(value.dtype)
            found[name] = jax.ShapeDtypeStruct(value.shape[1:], dtype)
    return found


def fill(layout: PyTree, value: Any, size: int) -> PyTree:
    """Copies of the entries that `layout` names; zeros for one that this step's info lacks."""
    if isinstance(layout, dict):
        return {name: fill(part, (value or {}).get(name), size) for name, part in layout.items()}
    return np.zeros((size, *layout.shape), layout.dtype) if value is None else np.array(value)


def with_rows(tree: PyTree, rows: np.ndarray, values: PyTree) -> PyTree:
    """A copy of a batch, with some rows replaced, in dtypes that hold both."""

    def put(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        result = np.array(old, np.result_type(old, new))
        result[rows] = new
        return result

    return jax.tree.map(put, tree, values)


def merged(info: dict[str, Any], final: dict[str, Any], ended: np.ndarray) -> dict[str, Any]:
    """An info whose rows are those of `final` where an episode ended."""
    result = dict(final)
    for name, value in info.items():
        if isinstance(value, dict):
            result[name] = merged(value, final.get(name, {}), ended)
        elif name in final:
            result[name] = with_rows(value, ended, final[name][ended])
    return {**info, **result}


def add_info(env: VectorEnv, infos: dict[str, Any], info: dict[str, Any], index: int) -> Any:
    """In place of Gymnasium's `_add_info`, which gathers the instances' infos.

    That casts all to the first instance's dtype, and keeps the last observation by reference
    while the instance resets.
    """
    for name, value in info.items():
        gathered = infos.get(name)
        if isinstance(gathered, np.ndarray) and isinstance(
            value, float | int | np.number | np.ndarray
        ):
            infos[name] = gathered.astype(np.result_type(gathered, np.asarray(value)), copy=False)
    if "final_obs" in info:
        info = {**info, "final_obs": copy.deepcopy(info["final_obs"])}
    return type(env)._add_info(env, infos, info, index)
