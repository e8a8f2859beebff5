"""NumPy on the outside of a vector environment that works in JAX."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import jax
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from enfold._base import is_key
from enfold.bridges._trees import children


class JaxToNumpy(VectorWrapper):
    """Give any JAX-based `VectorEnv` NumPy actions and options, and get NumPy results.

    Only arrays are converted, at any depth; containers keep their types and other values pass as
    they are. Each result is a writable copy. `reset_mask` stays NumPy, as Gymnasium requires.

    Args:
        env: A vector environment that takes and gives JAX arrays.
    """

    def __init__(self, env: VectorEnv) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(
                f"JaxToNumpy wraps a gymnasium.vector.VectorEnv, got {type(env).__name__}. "
                "Make one from an enfold environment with to_vector_env."
            )
        super().__init__(env)
        self.metadata = {**env.metadata, "jax": False}

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if options is not None:
            options = {
                name: _convert(_to_numpy if name == "reset_mask" else _to_jax, value)
                for name, value in options.items()
            }
        return _convert(_to_numpy, self.env.reset(seed=seed, options=options))

    def step(self, actions: Any) -> Any:
        return _convert(_to_numpy, self.env.step(_convert(_to_jax, actions)))

    def render(self) -> Any:
        return _convert(_to_numpy, self.env.render())


def _to_numpy(array: Any) -> Any:
    if isinstance(array, np.generic):
        return array
    return np.array(jax.random.key_data(array) if is_key(array) else array)


def _to_jax(array: Any) -> Any:
    if isinstance(array, jax.Array) or array.dtype.kind in "SUMm":
        return array
    # A copy, since JAX may share the memory of what it is given.
    cast = np.array(array).astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if array.dtype.kind in "iu" and cast.dtype != array.dtype and np.any(cast != array):
        raise ValueError(
            f"The {array.dtype} values {array} do not fit JAX's {cast.dtype}. "
            "Turn on jax_enable_x64, or pass them as Python integers."
        )
    return jax.device_put(cast)


def _convert(fn: Callable[[Any], Any], value: Any) -> Any:
    """Map `fn` over the arrays. Unlike `jax.tree.map`, keep dict order and enter object arrays."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        entries = (_convert(fn, entry) for entry in value.flat)
        return np.fromiter(entries, object, value.size).reshape(value.shape)
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return fn(value)
    if isinstance(value, Mapping):
        converted = {name: _convert(fn, entry) for name, entry in value.items()}
        if not isinstance(value, dict):
            return type(value)(converted)  # type: ignore[call-arg]
        result: MutableMapping[Any, Any] = copy.copy(value)
        result.update(converted)
        return result
    if not jax.tree_util.all_leaves([value]):
        parts, structure = children(value)
        return structure.unflatten(_convert(fn, part) for _, part in parts)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, _convert(fn, getattr(value, field.name)))
    return value
