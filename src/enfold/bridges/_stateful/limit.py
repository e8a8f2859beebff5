"""Gymnasium's `max_episode_steps`: a time limit that adds nothing to the infos."""

from typing import Any

import jax

from enfold._base import PyTree
from enfold.core import Environment, Info
from enfold.wrappers.episodes import TruncationWrapper, beneath_auto_reset


class TimeLimit(TruncationWrapper):
    def on_start(self, state: None, info: Info) -> tuple[jax.Array, Info]:
        return super().on_start(state, info)[0], info

    def on_step(self, state: jax.Array, action: PyTree, info: Info) -> tuple[jax.Array, Info]:
        steps, limited = super().on_step(state, action, info)
        return steps, info.update(truncated=limited.truncated)


def with_limit(env: Environment, max_steps: Any) -> Environment:
    """The stack with that limit, beneath its auto-reset if it has one."""
    if not env.traits.auto_resets:
        return TimeLimit(env, max_steps)
    return beneath_auto_reset(env, lambda inner: TimeLimit(inner, max_steps))
