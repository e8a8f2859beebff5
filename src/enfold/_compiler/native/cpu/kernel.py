"""A kernel for a jaxpr: compiled once, and then kept in memory and beside JAX's own cache."""

import contextlib
import functools
import gc
import hashlib
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import llvmlite
from jax.extend.core import ClosedJaxpr

from enfold._base.files import replacing
from enfold._compiler.native.cpu.machine import Target, compile_text, host
from enfold._compiler.native.frontend.flattening import flatten
from enfold._compiler.native.ir.program import describe
from enfold._compiler.native.options import options
from enfold._compiler.native.pipeline import write_source

# A file holds the digest of its name and of the rest; the scratch bytes and the lanes; the code.
_NUMBERS = struct.Struct("<2Q")
_DIGEST = hashlib.sha256().digest_size


class Kernel(NamedTuple):
    """An object file with the function that `batch.py` describes, for a batch of any size.

    Attributes:
        name: Differs between kernels that may differ.
        scratch: The bytes of scratch space that each thread needs.
        lanes: The instances that run side by side. A range is fastest if it is a multiple of this.
    """

    name: str
    scratch: int
    lanes: int
    code: bytes


_kernels: dict[str, Kernel] = {}


def compile_kernel(
    jaxpr: ClosedJaxpr, repeats: Sequence[int], reused: dict[int, int], target: Target | None = None
) -> Kernel:
    """Compile what one instance does.

    Args:
        jaxpr: What one instance does.
        repeats: For each operand, how many neighbours share a row: usually 1, or 0 if all do.
            A kernel with several lanes takes any number above 1 as 1.
        reused: For an operand, the result that is written over it.
        target: The processor, if not this one.
    """
    region, target, chosen = flatten(jaxpr), target or host(), options()
    settings = list(repeats), sorted(reused.items()), target, chosen.lanes, sorted(chosen.without)
    recipe = f"{_compiler()}\n{settings}\n{describe(region)}"
    name = "enfold_" + hashlib.sha256(recipe.encode()).hexdigest()[:32]
    if (kernel := None if chosen.dump else _kernels.get(name) or _read(name)) is None:
        with _without_collections():
            text, scratch, lanes = write_source(region, repeats, reused, target.lanes, chosen, name)
        _write(
            kernel := Kernel(name, scratch, lanes[0], compile_text(text, target, min(lanes) > 1))
        )
    return _kernels.setdefault(name, kernel)


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """The garbage collector would look at every instruction many times, and double the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@functools.cache
def _compiler() -> str:
    """Differs between versions of the compiler."""
    folder = Path(__file__).parents[1]
    source = b"".join(file.read_bytes() for file in sorted(folder.rglob("*.py")))
    return f"{hashlib.sha256(source).hexdigest()} {llvmlite.__version__}"


def _path(name: str) -> Path | None:
    folder = jax.config.values["jax_compilation_cache_dir"]
    is_on = (
        folder and jax.config.values["jax_enable_compilation_cache"] and "://" not in str(folder)
    )
    return Path(folder, "kernels", name) if is_on else None


def _digest(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def _read(name: str) -> Kernel | None:
    """The kernel on disk, unless it is missing or damaged."""
    with contextlib.suppress(OSError):
        data = path.read_bytes() if (path := _path(name)) else b""
        if data[:_DIGEST] == _digest(name, rest := data[_DIGEST:]):
            scratch, lanes = _NUMBERS.unpack_from(rest)
            return Kernel(name, scratch, lanes, rest[_NUMBERS.size :])
    return None


def _write(kernel: Kernel) -> None:
    """A folder that cannot be written only makes the next run slower."""
    if path := _path(kernel.name):
        data = _NUMBERS.pack(kernel.scratch, kernel.lanes) + kernel.code
        with contextlib.suppress(OSError), replacing(path) as draft:
            draft.write_bytes(_digest(kernel.name, data) + data)
