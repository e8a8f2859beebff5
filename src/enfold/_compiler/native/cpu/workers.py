"""Running LLVM in other processes.

There it compiles several texts at once, which llvmlite's lock forbids in one process. And where
LLVM gives up, which it does by ending its process, the caller gets an exception.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import llvmlite

from enfold._compiler.native.cpu.machine import Target
from enfold._runtime.limits import cores

_LONG = 2**20  # characters; after such a text a worker ends, and so gives its memory back


class _Worker:
    def __init__(self) -> None:
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        program, packages = (
            Path(__file__).with_name("worker.py"),
            Path(llvmlite.__file__).parents[1],
        )
        self.process: Any = subprocess.Popen(
            [sys.executable, "-S", program, packages],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
        )

    def compile(self, *request: Any) -> bytes:
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise RuntimeError(f"LLVM failed: {self.close()}") from None

    def close(self) -> str:
        """End the process, and give its last words."""
        self.process.kill()
        with contextlib.suppress(OSError), self.process:
            pass
        with self.errors:
            self.errors.seek(0)
            return self.errors.read().decode(errors="replace").strip()[-500:] or "it was killed"


_idle: list[_Worker] = []
_busy: set[_Worker] = set()
_free = threading.Semaphore(cores())


def start_compiling(text: str, target: Target, *options: Any) -> Future[bytes]:
    """`machine.compile_text`, as soon as a core is free."""
    future: Future[bytes] = Future()

    def run() -> None:
        try:
            with _free:
                future.set_result(_compile(text, tuple(target), *options))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # A program that ends does not wait for it.
    return future


def _compile(text: str, *settings: Any) -> bytes:
    _busy.add(worker := _take())
    try:
        code = worker.compile(text, *settings)
    finally:
        _busy.discard(worker)
    if len(text) > _LONG or _idle:
        worker.close()
    else:
        _idle.append(worker)
    return code


def _take() -> _Worker:
    with contextlib.suppress(IndexError):
        if (worker := _idle.pop()).process.poll() is None:
            return worker
        worker.close()  # Ctrl-C reaches an idle worker too.
    return _Worker()


@atexit.register
def _end_all() -> None:
    for worker in list(_busy):
        worker.process.kill()
    while _idle:
        _idle.pop().close()


def _disown() -> None:
    """The workers of a forked process's parent are not its own."""
    _idle.clear()
    _busy.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
