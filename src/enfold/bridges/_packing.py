"""Bringing a tree of arrays to the host in few transfers.

Each buffer that a compiled call returns costs microseconds, which is more than a small array is
worth. So small arrays travel together, as 32-bit words.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from enfold._base import PyTree, Shape
from enfold.bridges._spaces import numpy_dtype

_MAX_PACKED = 2**14  # elements; a larger array is not worth copying into the shared buffer


@dataclasses.dataclass
class Typed:
    """An array with its dtype on the host. If it has no axes, `scalar` makes it a NumPy scalar."""

    array: jax.Array
    dtype: np.dtype
    scalar: bool


class _Slot(NamedTuple):
    buffer: int
    offset: int  # in bytes
    stored: np.dtype
    shape: Shape
    dtype: np.dtype
    scalar: bool


class Layout(NamedTuple):
    """Where `pack` put each array. With no slots, the buffers are the leaves, and stay in JAX."""

    structure: Any
    slots: tuple[_Slot, ...] | None

    def unpack(self, buffers: list[jax.Array]) -> PyTree:
        """The tree, in new and writable arrays that share no memory."""
        if self.slots is None:
            return self.structure.unflatten(buffers)
        host = [np.asarray(buffer, order="C") for buffer in buffers]
        leaves = []
        for buffer, offset, stored, shape, dtype, scalar in self.slots:
            array = np.ndarray(shape, stored, host[buffer], offset) if not buffer else host[buffer]
            leaves.append(array.astype(dtype)[()] if scalar else array.astype(dtype))
        return self.structure.unflatten(leaves)


def typed_leaves(tree: PyTree) -> tuple[list[Typed], Any]:
    """The leaves of a tree of arrays and `Typed` arrays, each as `Typed`; and its structure."""
    leaves, structure = jax.tree.flatten(tree)
    typed = [x if isinstance(x, Typed) else Typed(x, numpy_dtype(x.dtype), True) for x in leaves]
    return typed, structure


def pack(tree: PyTree, for_host: bool) -> tuple[Layout, list[jax.Array]]:
    """Inside a compiled call, arrange a tree of arrays and `Typed` arrays for `Layout.unpack`."""
    leaves, structure = typed_leaves(tree)
    if not for_host:
        return Layout(structure, None), [leaf.array for leaf in leaves]
    words, alone, slots, offset = [jnp.zeros(0, jnp.int32)], [], [], 0
    for leaf in leaves:
        array = leaf.array
        if array.size > _MAX_PACKED or array.dtype.itemsize > 4:
            alone.append(array)
            place = len(alone), 0, array.dtype
        else:
            if array.dtype.itemsize < 4:
                array = array.astype("f4" if jnp.issubdtype(array.dtype, jnp.floating) else "i4")
            words.append(lax.bitcast_convert_type(array, jnp.int32).ravel())
            place, offset = (0, offset, array.dtype), offset + 4 * array.size
        scalar = leaf.scalar and not array.shape
        slots.append(_Slot(*place, array.shape, leaf.dtype, scalar))
    return Layout(structure, tuple(slots)), [jnp.concatenate(words), *alone]
