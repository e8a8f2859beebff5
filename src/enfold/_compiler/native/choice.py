"""What `backend="auto"` takes for a jaxpr on a CPU."""

import sys
from typing import Literal, NamedTuple

from jax.extend.core import ClosedJaxpr

from enfold._compiler.native import xla
from enfold._compiler.native.emission import check_supported
from enfold._compiler.native.flattening import flatten


class Choice(NamedTuple):
    """A backend, and a phrase that says why."""

    backend: Literal["xla", "native"]
    reason: str


def choose(jaxpr: ClosedJaxpr, size: int) -> Choice:
    """The backend for `size` instances that each run `jaxpr`."""
    try:
        check_supported(flatten(jaxpr))
    except NotImplementedError as error:
        return Choice("xla", str(error))
    return Choice("native", "every operation has a native rule")


def unusable() -> str | None:
    """Why no kernel can run in this process, if that is so."""
    if sys.platform == "win32":
        return "kernels do not run on Windows"
    try:
        xla.interface()
    except (OSError, ValueError) as error:
        return f"this jaxlib's C interface is not the one that kernels know: {error}"
    return None
