"""Imports JaxMARL in silence. It prints, after pointing both streams at the process's own."""

import io
import sys

__all__ = ["jaxmarl"]

_streams = {name: getattr(sys, name) for name in ("stdout", "stderr", "__stdout__")}
try:
    vars(sys).update(stdout=io.StringIO(), __stdout__=io.StringIO())
    import jaxmarl
finally:
    vars(sys).update(_streams)
