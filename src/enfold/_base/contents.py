"""A digest of all that can change what a value computes, so that no cache outlives a change.

It covers arrays, attributes, closures and, for code that is not an installed library's, the
classes, globals and modules that it reads. What cannot be looked into counts by identity.
"""

import functools
import hashlib
import itertools
import site
import sys
import sysconfig
import types
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from enfold._base.keys import is_key
from enfold._base.pickling import dumps, loads
from enfold._base.trees import is_readable

_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.dtype)
_BY_IDENTITY = (types.ModuleType, types.BuiltinFunctionType, np.ufunc)


class ByContents:
    """Holds `value`, and compares by what it contained when it was handed over."""

    def __init__(self, value: Any) -> None:
        reader = _Reader()
        self.value, self.digest = value, reader.digest(value)
        self.opaque = reader.opaque  # kept alive, since their ids are in the digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByContents) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (dumps(self.value),)

    def __repr__(self) -> str:
        return type(self.value).__name__


def _restore(data: bytes) -> ByContents:
    return ByContents(loads(data))


@functools.cache
def is_library(module: str | None) -> bool:
    """Whether a module is enfold's or an installed package's, which nobody edits while it runs."""
    if module is None:  # as for code that `exec` ran
        return False
    if module.partition(".")[0] in ("enfold", "builtins"):
        return True
    file = getattr(sys.modules.get(module), "__file__", None)
    return module in sys.builtin_module_names or (file or "").startswith(_LIBRARIES)


class _Reader:
    def __init__(self) -> None:
        self.opaque: list[Any] = []
        self._seen: dict[int, tuple[Any, bytes]] = {}

    def digest(self, value: Any, depth: int = 0) -> bytes:
        if type(value) in _PLAIN or isinstance(value, np.dtype):
            return _hashed(repr(value).encode())
        if isinstance(value, ByContents):
            return value.digest
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"cycle %d" % depth
            self._seen[id(value)] = value, self._read(value, depth)
        return self._seen[id(value)][1]

    def _read(self, value: Any, depth: int) -> bytes:
        is_array = isinstance(value, jax.Array | np.ndarray | np.generic) and value.dtype != object
        if is_array and is_readable(value):
            data = np.asarray(jax.random.key_data(value) if is_key(value) else value)
            return _hashed(f"{value.dtype}{value.shape}".encode(), data.tobytes())
        parts = None if is_array or depth > 150 else _parts(value)
        kind = value if parts is None or isinstance(value, type) else type(value)
        self.opaque.append(kind)
        return _hashed(b"%d" % id(kind), *(self.digest(part, depth + 1) for part in parts or ()))


def _hashed(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def _parts(value: Any) -> Iterable[Any] | None:
    """What an object is made of, or None if that cannot be told or cannot change."""
    if type(value) in (tuple, list):
        return value
    if type(value) is dict:
        return itertools.chain(*value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, _BY_IDENTITY):
        return None
    if isinstance(value, jax.tree_util.PyTreeDef):
        return value.node_data(), value.children()
    if isinstance(value, type):
        own = [base for base in value.__mro__ if not is_library(base.__module__)]
        return [x for base in own for name, x in vars(base).items() if _is_member(name)]
    if isinstance(value, jax.stages.Wrapped | staticmethod | classmethod):
        return [value.__wrapped__] if hasattr(value, "__wrapped__") else None
    if isinstance(value, property | functools.cached_property):
        return [value.fget if isinstance(value, property) else value.func]
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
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
    except Exception:  # An object's own code may refuse with any error.
        recipe = ""
    if isinstance(recipe, str):
        return None if is_library(type(value).__module__) else [getattr(value, "__dict__", None)]
    return [type(value), *recipe[:3], *(list(items or ()) for items in recipe[3:5])]


def _is_member(name: str) -> bool:
    return name == "__call__" or not name.startswith(("__", "_abc_"))


def _function_parts(function: types.FunctionType) -> list[Any] | None:
    code, scope = function.__code__, function.__globals__
    is_named = "<" not in function.__qualname__ and not function.__closure__
    if is_named and is_library(scope.get("__name__")):
        return None
    names = names_in(code)
    used = [] if is_library(scope.get("__name__")) else [scope[n] for n in names if n in scope]
    for value in used:  # which grows, so that `config.net.size` is followed to its end
        if isinstance(value, types.ModuleType) and not is_library(value.__name__):
            found = (vars(value)[name] for name in names if name in vars(value))
            used += [x for x in found if not any(x is old for old in used)]
    return [
        code,
        function.__closure__,
        function.__defaults__,
        function.__kwdefaults__,
        used,
        vars(function),
    ]


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> list[str]:
    """The globals and attributes that some code mentions."""
    nested = (names_in(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return sorted({*code.co_names}.union(*nested))
