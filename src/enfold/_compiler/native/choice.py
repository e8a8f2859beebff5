"""How a batch runs on a CPU: what is done once, and whether a kernel or XLA does the rest.

The thresholds are where the two take equal times in `benchmarks/cliffs.py`. On ordinary work a
kernel is some five times as fast as XLA, so XLA wins only where its strengths far outweigh that.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from jax.extend.core import ClosedJaxpr

from enfold._compiler.fingerprints import fingerprint
from enfold._compiler.native.estimates import estimate

EFFECTS = (
    "a kernel has no callbacks, checks or collectives, such as CheckWrapper and jax.debug.print use"
)

_LARGE = 512  # elements of a mean operation; vectors along such arrays are as good as lanes


class Choice(NamedTuple):
    """A backend, and a phrase that says why."""

    backend: Literal["xla", "native"]
    reason: str


def choose(jaxpr: ClosedJaxpr, size: int, shared: Sequence[bool]) -> Choice:
    """The backend for `size` instances, which have the `shared` operands in common."""
    each = estimate(jaxpr, shared)
    if each.refusal:
        return Choice("xla", each.refusal)
    if size > 1 and each.shared > 4 * each.rest:
        return Choice("xla", "most of the work is the same for all instances, and XLA does it once")
    # Under XLA, an environment that the function steps still has its own kernel.
    is_around_kernel = "enfold_instances" in map(str, fingerprint(jaxpr).objects)
    least, ratio = (16, 0.5) if is_around_kernel else (3, 8)
    if (size >= least and each.layers > ratio * each.rest) or each.long_sums > 2 * each.rest:
        return Choice("xla", "the work is mostly products of large matrices, where XLA is faster")
    return Choice("native", "every operation has a native rule")


def should_share(jaxpr: ClosedJaxpr, shared: Sequence[bool]) -> bool:
    """Whether the work on `shared` operands is better done once, outside the kernel."""
    each = estimate(jaxpr, shared)
    return 4 * each.movable > each.total


def wastes_lanes(jaxpr: ClosedJaxpr, size: int, lanes: int) -> bool:
    """Whether so few instances are faster one at a time."""
    if 2 * size >= lanes:
        return False
    each = estimate(jaxpr, [False] * len(jaxpr.in_avals))
    return each.total > _LARGE * each.operations
