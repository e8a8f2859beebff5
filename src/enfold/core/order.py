"""Refusing a stack that cannot be right, with the order to write."""

from typing import Any

from enfold.core.environment import Environment
from enfold.core.lifting import layers
from enfold.struct import summarize


def check_order(wrapper: Any) -> None:
    """Refuse a wrapper around a layer that it declares it cannot wrap."""
    name = type(wrapper).__name__
    if not isinstance(wrapper.env, Environment):
        raise TypeError(
            f"{name} takes an enfold Environment first, got {summarize(wrapper.env)}. Make one "
            "with enfold.create, or put a suite's own environment in its adapter."
        )
    blockers = [layer for layer in layers(wrapper.env) if wrapper._clash(layer)]
    if not blockers:
        return
    mutual = [layer for layer in blockers if layer._clash(wrapper)]
    blocker = (mutual or blockers)[-1]
    if order := _valid_order(list(layers(wrapper))):
        remedy = f"Write {''.join(f'{type(x).__name__}(' for x in order)}env{')' * len(order)}."
    else:
        remedy = "No order holds both, so keep one."
        if any(layer._resets and layer._adds_batch for layer in (wrapper, blocker)):
            remedy += " VmapWrapper(AutoResetWrapper(env), ...) can stand in for the pool."
    if not wrapper._is_driven:
        remedy += " A wrapper that is written as hooks fits anywhere."
    raise ValueError(
        f"{name} cannot wrap {type(blocker).__name__}: {wrapper._clash(blocker)}. {remedy}"
    )


def _valid_order(stack: list[Any]) -> list[Any] | None:
    """The layers, outermost first and moved no more than they must; None if no order is valid."""
    order = []
    while stack:
        for i, layer in enumerate(stack):
            rest = stack[:i] + stack[i + 1 :]
            if not any(map(layer._clash, rest)):
                break
        else:
            return None
        order.append(layer)
        stack = rest
    return order
