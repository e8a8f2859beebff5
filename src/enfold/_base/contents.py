"""A digest of all that can change what a value computes, so that no cache outlives a change.

It covers arrays, attributes, closures and, for code that is not an installed library's, the
classes, globals and modules that it reads. What cannot be looked into counts by identity.
"""

import dis
import functools
import itertools
import site
import sys
import sysconfig
import types
from collections.abc import Hashable, Iterable
from typing import Any

import jax
import numpy as np

from enfold._base.digests import array_digest, hashed
from enfold._base.pickling import dumps, loads
from enfold._base.trees import is_readable, is_traced

_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_PLAIN = (type(None), bool, int, float, complex, str)
_ARRAYS = (jax.Array, np.ndarray, np.generic)
_WRAP_CODE = (type(jax.jit(abs)), staticmethod, classmethod)
_CODE = (*_WRAP_CODE, types.FunctionType)
_ATTRIBUTES: dict[Any, tuple[str, ...]] = {
    types.CodeType: ("co_code", "co_consts", "co_names", "co_varnames", "co_argcount"),
    types.CellType: ("cell_contents",),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
    _WRAP_CODE: ("__wrapped__",),
}


class ByContents:
    """Holds `value`, and compares by what it contained when it was handed over."""

    def __init__(self, value: Any) -> None:
        reader = _Reader()
        self.value, self.digest = value, hashed(reader.digest(value), *reader.read_modules())
        self.opaque = reader.opaque  # kept alive, since their ids are in the digest
        self.has_own_code = bool(reader.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByContents) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reread, (dumps(self.value),)

    def __repr__(self) -> str:
        return type(self.value).__name__


def _reread(data: bytes) -> ByContents:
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
        self.names: set[str] = set()  # those that the user's own code defines or mentions
        self._seen: dict[int, tuple[Any, bytes]] = {}

    def digest(self, value: Any, depth: int = 0) -> bytes:
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"cycle %d" % depth
            try:
                self._seen[id(value)] = value, self._read(value, depth)
            except Exception:  # An object's own code may refuse with any error.
                is_own = not is_library(type(value).__module__) and type(value).__dictoffset__
                parts = [type(value), vars(value)] if is_own else []
                self._seen[id(value)] = value, self._join(value, parts, depth)
        return self._seen[id(value)][1]

    def read_modules(self, known: int = 0) -> list[bytes]:
        """What the user's modules hold under the names mentioned, which may lead on to more."""
        modules = [vars(x) for x in self.opaque if type(x) is types.ModuleType]
        own = [x for x in modules if not is_library(x.get("__name__"))]
        digests = [self.digest(x[name]) for x in own for name in sorted(self.names & x.keys())]
        return digests if len(digests) == known else self.read_modules(len(digests))

    def _read(self, value: Any, depth: int) -> bytes:
        if type(value) in _PLAIN or isinstance(value, np.dtype):
            return hashed(repr(value).encode())
        if type(value) is bytes:
            return hashed(b"b'", value)
        if isinstance(value, ByContents):
            return self.digest(value.value, depth) if value.has_own_code else value.digest
        is_array = isinstance(value, jax.Array | np.ndarray | np.generic) and value.dtype != object
        if is_array and is_readable(value):
            return array_digest(value)
        parts = None if is_array or depth > 150 else _parts(value, self.names)
        kind = value if parts is None or isinstance(value, type) else type(value)
        return self._join(kind, parts or (), depth)

    def _join(self, kind: Any, parts: Iterable[Any], depth: int) -> bytes:
        self.opaque.append(kind)
        return hashed(b"%d" % id(kind), *(self.digest(part, depth + 1) for part in parts))


def _parts(value: Any, names: set[str]) -> Iterable[Any] | None:
    """What an object is made of, or None if that cannot change. Adds to the user's `names`."""
    if type(value) in (tuple, list):
        return value
    if type(value) in (dict, types.MappingProxyType):
        return itertools.chain(*value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, types.ModuleType | types.BuiltinFunctionType | np.ufunc):
        return None
    if isinstance(value, jax.tree_util.PyTreeDef):
        return value.node_data(), value.children()
    if isinstance(value, type):
        own = [base for base in value.__mro__ if not is_library(base.__module__)]
        names.update(base.__name__ for base in own)
        members = (x for base in own for x in vars(base).items())
        return [x for n, x in members if type(x) in _CODE or not n.startswith(("__", "_abc_"))]
    if isinstance(value, types.FunctionType):
        return _function_parts(value, names)
    if attributes := next((x for kind, x in _ATTRIBUTES.items() if isinstance(value, kind)), ()):
        return [getattr(value, name) for name in attributes]
    if isinstance(recipe := value.__reduce_ex__(4), str):
        return None if is_library(type(value).__module__) else [type(value), vars(value)]
    return [type(value), *recipe[:3], *(list(items or ()) for items in recipe[3:5])]


def _function_parts(fn: types.FunctionType, names: set[str]) -> list[Any] | None:
    code, scope, used = fn.__code__, fn.__globals__, []
    if not is_library(scope.get("__name__")):
        names.update([code.co_name, *names_in(code)])
        used = [scope.get(name) for name in names_in(code, "LOAD_GLOBAL", "LOAD_NAME")]
        used += map(sys.modules.get, names_in(code, "IMPORT_NAME"))
    elif "<" not in fn.__qualname__ and not fn.__closure__:
        return None
    return [code, fn.__closure__, fn.__defaults__, fn.__kwdefaults__, used, vars(fn)]


@functools.lru_cache(maxsize=8192)
def names_in(code: types.CodeType, *operations: str) -> list[str]:
    """The globals and attributes that some code mentions; or those that `operations` take."""
    given = (x.argval for x in dis.get_instructions(code) if x.opname in operations)
    nested = (names_in(x, *operations) for x in code.co_consts if isinstance(x, types.CodeType))
    return sorted(set(given if operations else code.co_names).union(*nested))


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


def _data(value: Any, outer: tuple[int, ...]) -> Hashable:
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
