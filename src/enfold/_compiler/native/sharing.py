"""Taking out of an instance's jaxpr the heavy work whose operands all instances share."""

from collections.abc import Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from enfold._compiler.versions import split_jaxpr

_SMALL = 32  # elements; an instance repeats work on fewer, so that its constants can be folded
_MOVES = ("broadcast_in_dim", "reshape", "squeeze", "slice", "transpose", "convert_element_type")


def split_shared(jaxpr: ClosedJaxpr, shared: Sequence[bool]) -> tuple[ClosedJaxpr, ClosedJaxpr]:
    """What is done once with the `shared` operands, and what is left for each instance.

    The second takes all of the jaxpr's operands, and then the first one's results.
    """
    inner, count = jaxpr.jaxpr, len(jaxpr.consts)
    opened = inner.replace(constvars=[], invars=[*inner.constvars, *inner.invars])
    once, each, passed = split_jaxpr(opened, [True] * count + list(shared), _is_heavy)
    each, needed = dce_jaxpr(
        each, [True] * len(each.outvars), [False] * passed + [True] * len(opened.invars)
    )
    once = dce_jaxpr(once, [False] * (len(once.outvars) - passed) + needed[:passed], True)[0]
    passed = len(once.outvars)
    each = each.replace(invars=[*each.invars[passed:], *each.invars[:passed]])

    def close(x: Any) -> ClosedJaxpr:
        x = x.replace(constvars=x.invars[:count], invars=x.invars[count:])
        return ClosedJaxpr(x, jaxpr.consts)

    return close(once), close(each)


def _is_heavy(primitive: Any, *types: Any, **params: Any) -> bool:
    return primitive.name not in _MOVES and any(x.size >= _SMALL for x in types)
