"""Saving and loading any pytree, as a safetensors file.

Each array is a tensor named by its path, such as `state/inner_state/time`. The
metadata has `enfold_format`, and `leaves`: JSON with an entry for each leaf, guarded by `crc32`.
An entry is `{"value": ...}` for a Python scalar. For an array it has `dtype`, `shape`, `crc32`,
and `weak` or `key_impl` where they apply. Formats 1 and 2 differ only in that a file of format 1
may lack arrays that enfold added to its states later.
"""

import json
import os
import zlib
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from enfold._base import PyTree, is_key, is_traced, needs_package
from enfold._base.files import replacing
from enfold.core.state import HostState, find_states

T = TypeVar("T")

_FORMAT = "2"
_SCALARS = (bool, int, float, str)
_NUMPY = (np.ndarray, np.generic)

# For each earlier format, what to fill in for the arrays that a file lacks. `_stored.py` adds them.
EARLIER_FORMATS: dict[str, Callable[[PyTree, Collection[str]], dict[str, str | None]]] = {}


class CheckpointError(ValueError):
    """A file is damaged, is not a checkpoint, or does not match `like`."""


def save(path: str | os.PathLike[str], state: PyTree) -> None:
    """Write a pytree of arrays, keys and Python scalars to `path`.

    The file is replaced only once the new one is whole and on disk, so a save that fails or is
    killed leaves the earlier one. Missing folders are made. Sharded arrays are gathered; if they
    span hosts, every process must call this, and each writes the whole file.

    Args:
        path: The file to write.
        state: The pytree.

    Example:
        >>> enfold.save("run.safetensors", {"update": 7})
        >>> enfold.load("run.safetensors", like={"update": 0})
        {'update': 7}
    """
    with needs_package("save", extra="checkpoint"):
        from safetensors import SafetensorError
        from safetensors.numpy import save_file

    entries, tensors = {}, {}
    for name, leaf in _by_name(state).items():
        if type(leaf) in _SCALARS:
            entries[name] = {"value": leaf}
        else:
            entries[name], tensors[name] = _encode(name, leaf)
    leaves = json.dumps(entries)
    metadata = {"enfold_format": _FORMAT, "leaves": leaves, "crc32": _checksum(leaves.encode())}
    try:
        with replacing(path) as draft:
            save_file(tensors, draft, metadata)
    except SafetensorError as error:
        raise OSError(f"Cannot save {path}, so it is left as it was: {error}") from error


def load(path: str | os.PathLike[str], like: T) -> T:
    """Read what `save` wrote, into the structure of `like`. No code in the file is run.

    Args:
        path: The file.
        like: A pytree with the same leaves, shapes and dtypes, such as a fresh state or its
            `jax.eval_shape`. It supplies classes, static fields and shardings, and no values.

    Returns:
        The stored values, in the structure of `like`.

    Raises:
        CheckpointError: Naming the file, and the leaf where there is one.
    """
    with needs_package("load", extra="checkpoint"):
        from safetensors import SafetensorError, safe_open

    if find_states(like, HostState):
        raise CheckpointError(
            f"Cannot load {path}: the state of an environment on the host is not in the file. Save "
            "the policy and the statistics without it, and start the environment anew."
        )
    wanted, path = _by_name(like), os.path.expanduser(path)
    with open(path, "rb"):  # for Python's own errors, which name the path
        pass
    try:
        with safe_open(path, framework="numpy") as file:
            leaves = _read(file, like, wanted)
    except SafetensorError as error:
        raise CheckpointError(
            f"Cannot load {path}: the file is incomplete, damaged or not a checkpoint ({error}). "
            "Use another copy of a file that enfold.save wrote."
        ) from error
    except CheckpointError as error:
        raise CheckpointError(f"Cannot load {path}: {error}") from None
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _read(file: Any, like: PyTree, wanted: dict[str, Any]) -> list[Any]:
    metadata = file.metadata() or {}
    entries, filled = _entries(metadata), {}
    if absent := EARLIER_FORMATS.get(metadata["enfold_format"]):
        names = jax.tree.unflatten(jax.tree.structure(like), list(wanted))
        filled = absent(names, entries.keys())
    _check_match(entries, {name: x for name, x in wanted.items() if name not in filled})

    def read(name: str) -> Any:
        leaf = wanted[name]
        if name not in filled:
            return _decode(file, name, entries[name], leaf)
        value = np.asarray(read(source)) if (source := filled[name]) else 0
        return _placed(np.full(leaf.shape, value, leaf.dtype), leaf)

    return list(map(read, wanted))


def _by_name(tree: PyTree) -> dict[str, Any]:
    """The leaves by their fields, keys and indices alone, so containers may change their type."""
    leaves = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        parts = (jax.tree_util.keystr((part,), simple=True) for part in path)
        name = "/".join(["state", *(p.replace("%", "%25").replace("/", "%2F") for p in parts)])
        if name in leaves:
            raise ValueError(
                f"Two leaves have the path {name}. Give them keys that differ as text."
            )
        leaves[name] = leaf
    return leaves


def _checksum(data: Any) -> str:
    return f"{zlib.crc32(data):08x}"


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _is_native(dtype: np.dtype) -> bool:
    """Whether a tensor has this dtype in the file. Any other is stored as its bytes."""
    return dtype.kind in "biu" or dtype.name in ("bfloat16", "float16", "float32", "float64")


def _encode(name: str, leaf: Any) -> tuple[dict[str, Any], np.ndarray]:
    if is_traced(leaf):
        raise TypeError(f"Cannot save {name}, which is traced. Call save outside jit and vmap.")
    if not (is_key(leaf) or (isinstance(leaf, (jax.Array, *_NUMPY)) and _is_numeric(leaf.dtype))):
        raise TypeError(
            f"Cannot save {name}, which is {_describe(leaf)}. Leaves must be numeric arrays, keys, "
            "or Python's bool, int, float or str; make anything else a static field."
        )
    entry: dict[str, Any] = {"dtype": leaf.dtype.name, "shape": leaf.shape}
    if is_key(leaf):
        entry["key_impl"], leaf = str(jax.random.key_impl(leaf)), jax.random.key_data(leaf)
    elif getattr(leaf, "weak_type", False):
        entry["weak"] = True
    if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
        leaf = multihost_utils.process_allgather(leaf, tiled=True)
    array = np.asarray(leaf, leaf.dtype.newbyteorder("="), order="C")
    entry["crc32"] = _checksum(_bytes(array))
    return entry, array if _is_native(array.dtype) else _bytes(array)


def _is_numeric(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.number) or jnp.issubdtype(dtype, jnp.bool_)


def _entries(metadata: dict[str, str]) -> dict[str, dict[str, Any]]:
    version, leaves = metadata.get("enfold_format"), metadata.get("leaves", "")
    if version is None:
        raise CheckpointError("enfold.save did not write it. Read it with safetensors itself.")
    if version not in (*EARLIER_FORMATS, _FORMAT):
        raise CheckpointError(
            f"it has format {version}, and this enfold reads up to {_FORMAT}. Upgrade enfold."
        )
    if metadata.get("crc32") != _checksum(leaves.encode()):
        raise CheckpointError("its index of arrays is damaged. Load another copy of the file.")
    return json.loads(leaves)


def _check_match(entries: dict[str, dict[str, Any]], wanted: dict[str, Any]) -> None:
    remedy = "Pass as `like` a state with the saved one's wrappers, batch size and x64 setting."
    odd = [f"`like` has {name}, which the file lacks" for name in wanted if name not in entries][:1]
    odd += [f"the file has {x}, which `like` lacks" for x in entries if x not in wanted][:1]
    if odd:
        raise CheckpointError(f"{', and '.join(odd)}. {remedy}")
    for name, leaf in wanted.items():
        entry = entries[name]
        is_scalar = "value" in entry
        stored = _describe(entry["value"]) if is_scalar else f"{entry['dtype']}{entry['shape']}"
        # A counter that starts as a Python number is an array once it has been through jit.
        loose = is_scalar or type(leaf) in _SCALARS
        if stored != _describe(leaf) and not (loose and _kind(stored) == _kind(_describe(leaf))):
            raise CheckpointError(
                f"the file has {name} as {stored}, but `like` expects {_describe(leaf)}. {remedy}"
            )


def _describe(leaf: Any) -> str:
    if hasattr(leaf, "dtype") and hasattr(leaf, "shape"):
        return f"{leaf.dtype.name}{list(leaf.shape)}"
    return f"a Python {type(leaf).__name__}"


def _kind(description: str) -> str:
    """The Python type that a scalar of this description stands for."""
    is_scalar = description.endswith("[]") or description.startswith("a Python")
    kinds = (kind for kind in ("bool", "int", "float") if is_scalar and kind in description)
    return next(kinds, description)


def _decode(file: Any, name: str, entry: dict[str, Any], like: Any) -> Any:
    if "value" in entry:
        return entry["value"]
    array = file.get_tensor(name)
    if "key_impl" not in entry and not _is_native(dtype := jnp.dtype(entry["dtype"])):
        array = array.view(dtype).reshape(entry["shape"])
    intact = "key_impl" in entry or _describe(array) == f"{entry['dtype']}{entry['shape']}"
    if not intact or _checksum(_bytes(array)) != entry["crc32"]:
        raise CheckpointError(f"the data of {name} is damaged. Load another copy of the file.")

    fits_jax = jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype
    if isinstance(like, _NUMPY) or not fits_jax:
        return array if isinstance(like, np.ndarray) else array[()]
    if "key_impl" in entry:
        array = jax.random.wrap_key_data(array, impl=entry["key_impl"])
    elif entry.get("weak"):
        # Weak types decide later promotions, and only an update in place keeps one.
        weak = jnp.full(array.shape, np.zeros((), array.dtype).item())
        array = weak.at[...].set(array) if weak.dtype == array.dtype else array
    return _placed(array, like)


def _placed(array: Any, like: Any) -> jax.Array:
    # An array that was free to move between devices stays so.
    sharding = getattr(like, "sharding", None) if getattr(like, "committed", True) else None
    if sharding is not None and not sharding.is_fully_addressable:
        return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])
    return jax.device_put(array, sharding)
