"""Calling a kernel on NumPy arrays, without the GIL, and on as many cores as its work repays."""

import ctypes
import dataclasses
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from .limits import cores

# From object files and a symbol to its address.
Loader: TypeAlias = Callable[[Sequence[bytes], str], int]

_WORK_FOR_A_THREAD = 100e-6  # seconds; less does not repay waking it
_RANGES_FOR_A_THREAD = 3  # The others take over those of a thread that is late.
_Function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 2)


@dataclasses.dataclass
class Code:
    """Object files with `void instances(void **arrays, void *scratch, start, stop)`.

    Each thread needs `scratch` bytes, and `lanes` instances run side by side.
    """

    files: tuple[bytes, ...]
    scratch: int
    lanes: int


class Call:
    """A kernel, bound to the arrays of a batch: its operands, then its results."""

    def __init__(self, code: Code, load: Loader, arrays: Sequence[np.ndarray], size: int) -> None:
        self._code, self._size, self._arrays = code, size, arrays
        self._function = _linked(load, code.files)
        self._table = (ctypes.c_void_p * len(arrays))(*[x.ctypes.data for x in arrays])
        self._spaces = [ctypes.create_string_buffer(code.scratch)]
        # ctypes passes its own types on as they are.
        self._whole = self._table, self._spaces[0], ctypes.c_int64(0), ctypes.c_int64(size)
        self._seconds = 0.0  # what the last call would have taken on one thread

    def run(self) -> None:
        """Run every instance."""
        if self._seconds >= 2 * _WORK_FOR_A_THREAD and (threads := self._threads()) > 1:
            self._share(threads)
            return
        start = time.perf_counter()
        self._function(*self._whole)
        self._seconds = time.perf_counter() - start

    def run_where(self, mask: np.ndarray) -> None:
        """Run some instances, and leave the rows of the others alone."""
        edges = np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2).tolist():
            self._function(self._table, self._spaces[0], start, stop)

    def _threads(self) -> int:
        blocks = -(-self._size // self._code.lanes)
        return min(int(self._seconds / _WORK_FOR_A_THREAD), blocks, cores())

    def _share(self, threads: int) -> None:
        """Each range is a multiple of the lanes, so the number of threads changes no result."""
        lanes = self._code.lanes
        length = lanes * -(-self._size // (lanes * threads * _RANGES_FOR_A_THREAD))
        starts = iter(range(0, self._size, length))
        while len(self._spaces) < threads:
            self._spaces.append(ctypes.create_string_buffer(self._code.scratch))
        locks = [threading.Lock() for _ in range(threads)]
        jobs = [
            functools.partial(self._work, starts, length, *own)
            for own in zip(locks, self._spaces, strict=False)
        ]
        try:
            for job in jobs[1:]:
                _helpers(os.getpid(), cores() - 1).put(job)
            jobs[0]()
        finally:  # This waits for the threads that have begun. The others will find no work.
            for job in jobs:
                job()

    def _work(self, starts: Iterator[int], length: int, lock: Any, space: Any) -> None:
        with lock:
            for start in starts:
                stop, began = min(start + length, self._size), time.thread_time()
                self._function(self._table, space, start, stop)
                self._seconds = (time.thread_time() - began) * self._size / (stop - start)


@functools.cache
def _linked(load: Loader, files: tuple[bytes, ...]) -> Callable[..., None]:
    return _Function(load(files, "instances"))


@functools.cache
def _helpers(process: int, count: int) -> queue.SimpleQueue[Callable[[], None]]:
    """Where so many threads wait for jobs. A forked process has none of its parent's threads."""
    jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get()()

    for _ in range(count):
        threading.Thread(target=serve, name="enfold", daemon=True).start()
    return jobs
