"""A suite's object as a static value: hashable, picklable, and equal to one that is built alike."""

import functools
import hashlib
import pickle
import types
from typing import Any

import jax
import numpy as np

from enfold._base.keys import is_key
from enfold._base.trees import is_traced

_PLAIN = (type(None), bool, int, str, bytes, np.dtype)
_BY_IDENTITY = (type, types.ModuleType, types.BuiltinFunctionType, np.ufunc)


class ByContents:
    """Holds `value`, and compares by what it contained when it was handed over."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._contents = _contents(value, {})
        self._hash = hash(self._contents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByContents) and self._contents == other._contents

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # Suites keep closures in their objects, which plain pickle refuses.

        return _restore, (cloudpickle.dumps(self.value),)

    def __repr__(self) -> str:
        return type(self.value).__name__


def _restore(data: bytes) -> ByContents:
    return ByContents(pickle.loads(data))


class _Identity:
    """Stands for an object that cannot be looked into, and keeps it alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def _contents(value: Any, ancestors: dict[int, int]) -> object:
    """All that could change what `value` computes, as nested tuples."""
    if isinstance(value, _PLAIN):
        return type(value), value
    if isinstance(value, float):
        return type(value), value.hex()
    if isinstance(value, jax.Array | np.ndarray | np.generic) and value.dtype != object:
        return _array_contents(value)
    if isinstance(value, _BY_IDENTITY) or _is_named_function(value):
        return _Identity(value)
    if id(value) in ancestors:
        return "cycle", ancestors[id(value)]
    parts = _parts(value)
    if parts is None:
        return _Identity(value)
    ancestors = {**ancestors, id(value): len(ancestors)}
    return type(value), tuple(_contents(part, ancestors) for part in parts)


def _array_contents(array: Any) -> object:
    if is_traced(array):
        raise TypeError(
            "The suite's environment object holds a traced value. Build it outside jit and vmap, "
            "and vary its numbers with env.replace(env_params=...)."
        )
    data = np.asarray(jax.random.key_data(array) if is_key(array) else array)
    return array.dtype, array.shape, hashlib.sha256(data.tobytes()).digest()


def _is_named_function(value: Any) -> bool:
    """Whether a function is made once, on import, and not anew for each object."""
    return (
        isinstance(value, types.FunctionType)
        and "<" not in value.__qualname__
        and not value.__closure__
    )


def _parts(value: Any) -> Any:
    """What an object is made of, or None if that cannot be told."""
    if isinstance(value, jax.stages.Wrapped) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if type(value) in (tuple, list):
        return value
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, types.FunctionType):
        used = {n: value.__globals__[n] for n in _names(value.__code__) if n in value.__globals__}
        return value.__code__, value.__closure__, value.__defaults__, value.__kwdefaults__, used
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_argcount
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    try:
        if isinstance(value, types.CellType):
            return [value.cell_contents]
        recipe = value.__reduce_ex__(4)
    except (TypeError, ValueError, RuntimeError, NotImplementedError):
        return None
    if isinstance(recipe, str):
        return None
    return [*recipe[:3], *(list(items or ()) for items in recipe[3:5])]


def _names(code: types.CodeType) -> list[str]:
    nested = (_names(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return sorted({*code.co_names}.union(*nested))
