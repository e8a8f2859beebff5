"""What `backend="auto"` takes for a jaxpr on a CPU."""

import sys
from typing import Literal, NamedTuple

from jax.extend.core import ClosedJaxpr

from enfold._compiler.native.kernel import _loop_over_instances
from enfold._compiler.native.program import flatten


class Choice(NamedTuple):
    """A backend, and a phrase that says why."""

    backend: Literal["xla", "native"]
    reason: str


def choose(jaxpr: ClosedJaxpr, size: int) -> Choice:
    """The backend for `size` instances that each run `jaxpr`."""
    try:
        region = flatten(jaxpr)
        _loop_over_instances(region, size, [size] * len(region.inputs), {})
    except NotImplementedError as error:
        return Choice("xla", str(error))
    return Choice("native", "every operation has a native rule")


def unusable() -> str | None:
    """Why no kernel can run in this process, if that is so."""
    return "kernels do not run on Windows" if sys.platform == "win32" else None
