"""The `enfold` command."""

import contextlib
import os
import sys
from collections.abc import Sequence

from enfold.cli import _machine
from enfold.cli._arguments import UsageError, parse
from enfold.cli._target import OwnCodeError, showing_own_lines

__all__ = ["main"]

# What bad input, a missing package or a lack of room raises. Anything else keeps its traceback.
_REFUSALS = (ValueError, TypeError, ImportError, MemoryError, OSError, RuntimeError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on `argv`, by default the process's arguments, and return its exit status."""
    try:
        options = vars(parse(argv))
        _machine.use_cache()
        with (
            _machine.quiet_cache(),
            contextlib.redirect_stdout(sys.stderr),  # Suites print as they load.
            showing_own_lines(options.get("env_id")),
        ):
            result = options.pop("command")(**options)
        _write(result)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:
        return _fail("the output was closed before all was written", 141)
    except UsageError as error:
        return _fail(str(error), 2)
    except OwnCodeError as error:
        print("enfold:", error, file=sys.stderr)
        return 1
    except _REFUSALS as error:
        return _fail(str(error) or type(error).__name__, 1)
    return 0


def _write(text: str) -> None:
    try:
        encoding = sys.stdout.encoding or "utf-8"  # It may lack a letter of a user's name.
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError:
        # Python flushes stdout once more on exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _fail(message: str, status: int) -> int:
    with contextlib.suppress(OSError):
        print("enfold:", *message.split(), file=sys.stderr)
    return status
