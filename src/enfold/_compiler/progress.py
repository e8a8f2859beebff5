"""Work that may take long: a terminal shows it, and the garbage collector leaves it alone."""

import contextlib
import gc
import sys
import threading
import time
from collections.abc import Iterator

_DELAY, _TICK = 2.0, 0.5  # seconds

_stages: list[str] = []
_shown = threading.Lock()  # held by the outermost wait


@contextlib.contextmanager
def waiting(stage: str) -> Iterator[None]:
    """If the block takes long, a terminal shows "enfold: `stage`" and the time, until it ends."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():  # It would look at each equation many times, and double the time.
            gc.disable()
            stack.callback(gc.enable)
        _stages.append(stage)
        stack.callback(_stages.remove, stage)
        if getattr(sys.stderr, "isatty", bool)() and _shown.acquire(blocking=False):
            stack.callback(_shown.release)
            over = threading.Event()
            (thread := threading.Thread(target=_show, args=(over,), daemon=True)).start()
            stack.callback(thread.join)
            stack.callback(over.set)
        yield


def _show(over: threading.Event) -> None:
    start = time.monotonic()
    if over.wait(_DELAY):
        return
    from tqdm import tqdm  # It keeps this line clear of a program's own bars.

    with tqdm(bar_format="{desc}", leave=False) as line:
        while not over.is_set():
            line.set_description_str(f"enfold: {_stages[-1]}, {time.monotonic() - start:.0f} s")
            over.wait(_TICK)
