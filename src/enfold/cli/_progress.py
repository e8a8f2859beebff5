"""Progress on stderr: one line that is redrawn on a terminal, and a line now and then in a log."""

import shutil
import sys
import time
from datetime import timedelta
from typing import Self

_LOG_SECONDS = 10.0


class Progress:
    """Reports on `total` steps. On leaving the context, a terminal's line is cleared."""

    def __init__(self, total: int) -> None:
        self._total, self._on_terminal = total, sys.stderr.isatty()
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.announce("")

    def announce(self, text: str) -> None:
        """Say what is going on. A log is spared this, so that an error is its only line."""
        if self._on_terminal:
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{text[:width]:<{width}}\r", end="", file=sys.stderr, flush=True)

    def update(self, done: int, seconds: float) -> None:
        """Report that `done` steps took `seconds`."""
        left = timedelta(seconds=round(seconds * (self._total - done) / done))
        text = f"{100 * done // self._total:3}%  step {done:,} of {self._total:,}, {left} left"
        if self._on_terminal:
            self.announce(f"[{'#' * (20 * done // self._total):<20}] {text}")
        elif done == self._total or time.monotonic() - self._last_line >= _LOG_SECONDS:
            print(text, file=sys.stderr, flush=True)
            self._last_line = time.monotonic()
