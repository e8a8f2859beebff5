"""Saying what to install when an optional package is missing."""

import contextlib
from collections.abc import Iterator


def install_extra(extra: str) -> str:
    """The remedy for a missing extra of enfold's."""
    return f'in the enfold checkout, run: pip install ".[{extra}]"'


@contextlib.contextmanager
def needs_package(purpose: str, package: str = "", *, extra: str = "") -> Iterator[None]:
    """Turn a failed import into a message that says which package or extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = install_extra(extra) if extra else f"run: pip install {package}"
        raise ModuleNotFoundError(
            f"{purpose} needs the module {error.name}, which is not installed; {remedy}",
            name=error.name,
        ) from error
