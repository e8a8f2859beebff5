"""Setting JAX up for the command line. The library itself changes no setting."""

import contextlib
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import platformdirs

from enfold._compiler.versions import CACHE_IS_FAULTY
from enfold._runtime.limits import cores

_FALSE_ALARM = re.compile(rb"cpu_aot_loader.*Target machine feature \+prefer-")
_MOST_CPU_DEVICES = 64  # on a machine with fewer cores; each device has threads of its own


def choose_devices(asked: int | None, batch_size: int) -> list[Any]:
    """`asked` devices, or by default the most that the batch divides over."""
    if asked and batch_size % asked:
        raise ValueError(
            f"A batch of {batch_size} does not divide over {asked} devices. Make --envs a "
            f"multiple of --devices, such as {asked * math.ceil(batch_size / asked)}."
        )
    if asked or jax.config.values["jax_num_cpu_devices"] < 0:
        with contextlib.suppress(RuntimeError):  # a backend that has started keeps its devices
            count = min(asked or cores(), max(cores(), _MOST_CPU_DEVICES))
            jax.config.update("jax_num_cpu_devices", count)
    devices = jax.local_devices()
    if asked and asked > len(devices):
        raise ValueError(
            f"--devices {asked} is more {devices[0].platform} devices than there can be here. "
            f"Use at most {len(devices)}."
        )
    return devices[: asked or max(n for n in range(1, len(devices) + 1) if not batch_size % n)]


def use_cache() -> None:
    """Keep compiled programs in the user's cache directory, unless they chose a place."""
    if CACHE_IS_FAULTY or jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    with contextlib.suppress(OSError, RuntimeError):  # with no home to write in, do without
        folder = platformdirs.user_cache_path("enfold")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@contextlib.contextmanager
def quiet_cache() -> Iterator[None]:
    """Hold back what native code logs, and pass on all but XLA's false alarm about its cache.

    On some processors XLA takes its own tuning hints, such as prefer-no-gather, for instructions
    that the host lacks, and warns of SIGILL on each program that it loads.
    """
    sys.stderr.flush()
    with (
        tempfile.TemporaryFile() as held,
        open(os.dup(2), "w", 1, errors="backslashreplace") as real,
    ):
        os.dup2(held.fileno(), 2)
        try:  # Python's own lines, such as the progress of a long wait, are shown at once.
            with contextlib.redirect_stderr(real if sys.stderr is sys.__stderr__ else sys.stderr):
                yield
        finally:
            os.dup2(real.fileno(), 2)
            held.seek(0)
            real.buffer.write(b"".join(x for x in held if not _FALSE_ALARM.search(x)))
