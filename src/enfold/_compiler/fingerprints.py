"""Telling that two jaxprs do the same, without comparing them."""

import enum
import hashlib
import re
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from enfold._base import is_key
from enfold._base.digests import array_digest

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
# Of a call with custom rules, only these say what it computes. The rest are new in every trace.
_BODIES = ("call", "call_jaxpr", "fun_jaxpr", "jaxpr")
_HAVE_RULES = ("custom_jvp", "custom_vjp", "custom_vmap", "remat")


class Fingerprint(NamedTuple):
    """Equal for jaxprs that compute the same, though they may have other derivatives or callbacks.

    Attributes:
        digest: Of the equations and the constants.
        objects: The primitives, and the parameters that only `==` can compare, such as shardings.
    """

    digest: str
    objects: tuple[Hashable, ...]

    @property
    def text(self) -> str:
        """What another process knows it by. There, a function or an object has only its name."""
        return re.sub(r" at 0x\w+", "", f"{self.digest} {self.objects}")


def fingerprint(jaxpr: Any) -> Fingerprint:
    """That of a jaxpr, with its constants as they are now."""
    digest, objects = _outline(jaxpr)
    arrays = b"".join(array_digest(x.value) for x in objects if isinstance(x, _Array))
    others = tuple(x for x in objects if not isinstance(x, _Array))
    return Fingerprint(f"{digest} {hashlib.sha256(arrays).hexdigest()}", others)


def callback_of(eqn: Any) -> Any:
    """The function that an equation calls for its effect, or None. No fingerprint covers it."""
    return eqn.params.get("callback") if eqn.effects else None


class _Itself:
    """Compares by identity, and keeps its value alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class _Array(_Itself):
    """A constant. Its owner may write to it, so no outline holds its values."""


# A function under `jit` gives the same jaxpr to every trace that calls it, so it is read once.
_outlines: weakref.WeakKeyDictionary[Any, Fingerprint] = weakref.WeakKeyDictionary()


def _outline(jaxpr: Any) -> Fingerprint:
    if (known := _outlines.get(jaxpr)) is None:
        known = _outlines[jaxpr] = _Writer().outline(jaxpr)
    return known


class _Writer:
    """Writes a jaxpr as text, in which a number stands for each variable and for each object."""

    def __init__(self) -> None:
        self.variables: dict[Any, str] = {}
        self.objects: dict[Hashable, int] = {}
        self.texts: dict[int, str] = {}  # by the id of a type or a context, which the jaxpr holds

    def outline(self, closed: Any) -> Fingerprint:
        jaxpr = getattr(closed, "jaxpr", closed)
        lines = [self.define(jaxpr.constvars), self.define(jaxpr.invars)]
        lines += [self.number(_Array(x)) for x in getattr(closed, "consts", ())]
        for eqn in jaxpr.eqns:
            name, params = eqn.primitive.name, eqn.params
            if name.startswith(_HAVE_RULES) and (bodies := params.keys() & _BODIES):
                params = {key: params[key] for key in bodies}
            elif callback_of(eqn):
                params = params | {"callback": None}
            call = f"{name}{self.number(eqn.primitive)}{self.show(params)}{self.text(eqn.ctx)}"
            lines.append(f"{call}({self.read(eqn.invars)}) {self.define(eqn.outvars)}")
        lines.append(self.read(jaxpr.outvars))
        return Fingerprint(hashlib.sha256("\n".join(lines).encode()).hexdigest(), (*self.objects,))

    def number(self, value: Any) -> str:
        return f"#{self.objects.setdefault(value, len(self.objects))}"

    def text(self, value: Any) -> str:
        return self.texts.get(id(value)) or self.texts.setdefault(id(value), repr(value))

    def define(self, variables: Any) -> str:
        for var in variables:
            self.variables[var] = str(len(self.variables))
        return ",".join([self.text(var.aval) for var in variables])

    def read(self, atoms: Any) -> str:
        return ",".join(
            [self.literal(x) if hasattr(x, "val") else self.variables[x] for x in atoms]
        )

    def literal(self, atom: Any) -> str:
        if atom.aval.shape or is_key(atom.val):
            return self.text(atom.aval) + self.number(_Array(atom.val))
        return self.text(atom.aval) + np.asarray(atom.val, atom.aval.dtype).tobytes().hex()

    def show(self, value: Any) -> str:
        if type(value) in _PLAIN or isinstance(value, np.dtype | np.generic | enum.Enum):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self.show, value))})"
        if isinstance(value, dict):
            return f"{{{','.join([f'{x!r}:{self.show(value[x])}' for x in sorted(value)])}}}"
        if hasattr(value, "eqns"):
            digest, objects = _outline(value)
            return digest + "".join(map(self.number, objects))
        if isinstance(value, np.ndarray | jax.Array):
            return self.number(_Array(value))
        try:
            return self.number((type(value), value))
        except TypeError:  # It has no hash.
            return self.number(_Itself(value))
