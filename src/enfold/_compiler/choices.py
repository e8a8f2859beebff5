"""Telling which backend a program took, and why."""

import contextlib
import contextvars
import logging
from collections.abc import Iterator

_logger = logging.getLogger("enfold")
_made: contextvars.ContextVar[list[tuple[str, str]]] = contextvars.ContextVar("choices")


def report_choice(backend: str, reason: str) -> None:
    """Log a choice."""
    _logger.info("Took the backend %s: %s", backend, reason)
    _made.get([]).append((backend, reason))


def reason_from(error: Exception) -> str:
    """Why XLA runs, after the compiler has raised this."""
    if isinstance(error, NotImplementedError):
        return str(error).replace('backend="native"', "a kernel", 1).partition(". Use backend")[0]
    return f"the compiler failed with {error!r}"


@contextlib.contextmanager
def recorded_choices() -> Iterator[list[tuple[str, str]]]:
    """Collect the backend and the reason for each call that the block traces and lowers."""
    token = _made.set([])
    try:
        yield _made.get()
    finally:
        _made.reset(token)
