"""Showing a hook the state that ended an episode, where a reset beneath it has replaced that."""

from typing import Any, ClassVar

from enfold._engine.agents import Whole
from enfold.core import Environment, Info, State, WrapperHooks, wrappers_of
from enfold.struct import copy_with

_EXTRA = "_env_state"


class _Probe(WrapperHooks):
    """Sends the environment's state up the stack in the Info. It has no state of its own."""

    per_agent: ClassVar[bool] = False

    def on_env_state(self, env_state: State, info: Info) -> Info:
        return info.update(**{_EXTRA: Whole(env_state)})


def with_probe(env: Any) -> Environment:
    """An auto-resetting stack with a probe just beneath the reset; itself, if it has one."""
    if any(isinstance(layer, _Probe) for layer in wrappers_of(env)):
        return env
    return copy_with(
        env, env=with_probe(env.env) if env.env.traits.auto_resets else _Probe(env.env)
    )


def read_probe(wrapper: WrapperHooks, info: Info, remove: bool) -> tuple[State, Info]:
    """The state that the probe sent, and the Info."""
    if (sent := info.get(_EXTRA)) is None:
        raise ValueError(
            f"A wrapper beneath {type(wrapper).__name__} drops the Info's extras, so the state "
            f"cannot reach it. Put {type(wrapper).__name__} inside the auto-reset."
        )
    return sent.value, info.without(_EXTRA) if remove else info
