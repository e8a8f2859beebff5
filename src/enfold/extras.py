"""Saying what to install when an optional package is missing."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_package(purpose: str, package: str) -> Iterator[None]:
    """Turn a failed import into a message that says what to install: a name, or ".[extra]"."""
    try:
        yield
    except ModuleNotFoundError as error:
        is_extra = package.startswith(".[")
        remedy = f'in the enfold checkout, run: pip install "{package}"'
        raise ModuleNotFoundError(
            f"{purpose} needs the module {error.name}, which is not installed; "
            + (remedy if is_extra else f"run: pip install {package}"),
            name=error.name,
        ) from error
