"""What the compiler has made before, in memory and on disk. JAX's cache settings apply to it."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import llvmlite
import platformdirs

from enfold._base.files import replacing
from enfold._compiler.fingerprints import fingerprint

_PREFIX = "enfold_"
_MOST_BYTES, _MOST_FILES = 2**30, 4096
_DIGEST = hashlib.sha256().digest_size  # A file starts with that of its name and of the rest.
_SETTINGS = ("jax_enable_x64", "jax_threefry_partitionable")

_memory: dict[str, bytes] = {}


def name_for(jaxpr: Any, *settings: Any) -> str:
    """The name of what this compiler makes of a jaxpr, or of None, with these settings."""
    program = jaxpr and (fingerprint(jaxpr).text, *map(jax.config.values.get, _SETTINGS))
    recipe = f"{_compiler()}\n{settings}\n{program}"
    return _PREFIX + hashlib.sha256(recipe.encode()).hexdigest()[:32]


def remembered(name: str, make: Callable[[], bytes]) -> bytes:
    """What was kept under a name, or else what `make` gives, which is then kept."""
    return keep(name, make()) if (data := find(name)) is None else data


def find(name: str) -> bytes | None:
    """What was kept under a name, unless it is missing or damaged."""
    with contextlib.suppress(OSError):
        if name not in _memory and (folder := _folder()):
            data = (folder / name).read_bytes()
            if data[:_DIGEST] == _digest(name, data[_DIGEST:]):
                _memory[name] = data[_DIGEST:]
                (folder / name).touch()
    return _memory.get(name)


def keep(name: str, data: bytes) -> bytes:
    """Keep the data, and return it. A folder that cannot be written only slows the next run."""
    _memory[name] = data
    with contextlib.suppress(OSError):
        if folder := _folder():
            with replacing(folder / name) as draft:
                draft.write_bytes(_digest(name, data) + data)
            _trim(folder)
    return data


@functools.cache
def _compiler() -> str:
    """Differs between versions of the compiler."""
    files = sorted(x for x in Path(__file__).parents[2].rglob("*") if x.suffix in (".py", ".ll"))
    source = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    return f"{source} {llvmlite.__version__} {jax.__version__} {jax.lib.__version__}"


def _digest(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def _limit() -> int:
    limit = jax.config.values["jax_compilation_cache_max_size"]
    return _MOST_BYTES if limit < 0 else limit


def _folder() -> Path | None:
    if not (jax.config.values["jax_enable_compilation_cache"] and _limit()):
        return None
    chosen = str(jax.config.values["jax_compilation_cache_dir"] or "").removeprefix("file://")
    if chosen and "://" not in chosen:
        return Path(os.path.expanduser(chosen), "kernels")
    folder = Path(os.path.expanduser(platformdirs.user_cache_dir("enfold")), "kernels")
    if not folder.is_absolute():  # The user has no home.
        return None
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    # The files are code that will run, so nobody else may have written them.
    status = folder.stat()
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


def _trim(folder: Path) -> None:
    """Delete the files that were used longest ago, until the rest are within the limits."""
    files = [(x.stat(), x) for x in folder.glob(f"{_PREFIX}*")]
    total = 0
    for count, (status, file) in enumerate(sorted(files, key=lambda x: -x[0].st_mtime_ns)):
        total += status.st_size
        if total > _limit() or count >= _MOST_FILES:
            file.unlink(missing_ok=True)
