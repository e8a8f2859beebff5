"""Refusing a stack that cannot be right, with the order to write."""

from typing import Any

from enfold.core.environment import Environment
from enfold.core.lifting import layers
from enfold.struct import summarize


def check_order(wrapper: Any) -> None:
    """Refuse a wrapper that controls episodes around an auto-reset or shared state."""
    name = type(wrapper).__name__
    if not isinstance(wrapper.env, Environment):
        raise TypeError(
            f"{name} takes an enfold Environment first, got {summarize(wrapper.env)}. Make one "
            "with enfold.create, or put a suite's own environment in its adapter."
        )
    blockers = [x for x in layers(wrapper.env) if x._resets or x._couples_instances]
    if not (wrapper.controls_episodes and blockers):
        return
    if wrapper._resets and (other := next((x for x in blockers if x._resets), None)):
        raise ValueError(
            f"{name} would wrap {type(other).__name__}, which already resets. Keep one."
        )
    blocker = blockers[-1]
    clash = "has already started the next episode" if blocker._resets else "shares state"
    why = "controls episodes" if wrapper._is_driven else "overrides init, reset or step"
    hint = "" if wrapper._is_driven else " A wrapper that is written as hooks fits anywhere."
    raise ValueError(
        f"{name} {why}, so it cannot wrap {type(blocker).__name__}, which {clash}. "
        f"Write {order_beneath(wrapper, blocker)}.{hint}"
    )


def order_beneath(wrapper: Any, blocker: Any) -> str:
    """The stack as source text, with `wrapper` moved just inside `blocker`."""
    stack = list(layers(wrapper.env))
    stack.insert(1 + next(i for i, layer in enumerate(stack) if layer is blocker), wrapper)
    return "".join(f"{type(layer).__name__}(" for layer in stack) + "env" + ")" * len(stack)
