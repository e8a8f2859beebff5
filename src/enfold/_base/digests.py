"""Digests of arrays. An array that cannot change is read once."""

import hashlib
import weakref
from typing import Any

import jax
import numpy as np

from enfold._base.keys import is_key

_known: dict[int, tuple[bytes, weakref.ref[Any]]] = {}


def array_digest(array: Any) -> bytes:
    """The digest of an array's dtype, shape and values."""
    known = _known.pop(place := id(array), None)
    if not _is_fixed(array):
        return _read(array)
    _known[place] = known = known or (
        _read(array),
        weakref.ref(array, lambda _, forget=_known.pop: forget(place, None)),  # type: ignore[misc]
    )
    return known[0]


def _is_fixed(array: Any) -> bool:
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        return not isinstance(array.base, np.ndarray) or _is_fixed(array.base)
    return isinstance(array, jax.Array)


def _read(array: Any) -> bytes:
    with jax.ensure_compile_time_eval():  # In a trace, even a known key's data would be traced.
        data = np.asarray(jax.random.key_data(array) if is_key(array) else array)
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + data.tobytes()).digest()
