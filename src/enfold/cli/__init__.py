"""The `enfold` command."""

import contextlib
import os
import sys
from collections.abc import Sequence

import jax

from enfold.cli._arguments import UsageError, parse

__all__ = ["main"]

# What bad input, a missing package or a lack of room raises. Anything else keeps its traceback.
_REFUSALS = (
    ValueError,
    ImportError,
    MemoryError,
    NotImplementedError,
    OSError,
    jax.errors.JaxRuntimeError,
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on `argv`, by default the process's arguments, and return its exit status."""
    try:
        options = vars(parse(argv))
        with contextlib.redirect_stdout(sys.stderr):  # suites print as they load
            result = options.pop("command")(**options)
        print(result, flush=True)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:
        # Python flushes stdout once more on exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _fail("the output was closed before all was written", 141)
    except UsageError as error:
        return _fail(str(error), 2)
    except _REFUSALS as error:
        return _fail(str(error) or type(error).__name__, 1)
    return 0


def _fail(message: str, status: int) -> int:
    with contextlib.suppress(OSError):
        print("enfold:", *message.split(), file=sys.stderr)
    return status
