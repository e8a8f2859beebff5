"""Scaling the actions of any PettingZoo environment."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from enfold.transforms import bounds


class _Scales:
    """Each agent's advertised space and its function, made when the agent is first seen."""

    def __init__(self, env: Any, factor: Any, name: str) -> None:
        self.env, self.factor, self.name = env, np.array(factor, float), name
        # Refuses a bad factor even if there is no agent yet.
        bounds.scale(bounds.Bounds(*np.zeros((2, *self.factor.shape))), self.factor)
        self.spaces: dict[Any, Box] = {}
        self.functions: dict[Any, Callable[[Any], Any]] = {}
        for agent in getattr(env, "possible_agents", ()):
            self.space(agent)

    def space(self, agent: Any) -> Box:
        if agent not in self.functions:
            inner = self.env.action_space(agent)
            if not isinstance(inner, Box):
                raise TypeError(
                    f"{self.name} needs Box action spaces, but {agent!r} has {inner}. "
                    "Build the environment with continuous actions."
                )
            rule = bounds.scale(bounds.Bounds(inner.low, inner.high), self.factor)
            (low, high), self.functions[agent] = rule
            self.spaces.setdefault(agent, Box(np.array(low), np.array(high), dtype=low.dtype))
        return self.spaces[agent]

    def unscale(self, agent: Any, action: Any) -> Any:
        if action is None:
            return None
        if np.shape(action) != (shape := self.space(agent).shape):
            raise ValueError(
                f"The action of {agent!r} has shape {np.shape(action)}, but its space has shape "
                f"{shape}. Make them agree; nothing is broadcast."
            )
        return np.asarray(self.functions[agent](np.asarray(action)))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "functions": {}}


def _check_kind(env: Any, kind: type, name: str, other_kind: type, other: str) -> None:
    if not isinstance(env, kind):
        remedy = (
            f"Use {other}." if isinstance(env, other_kind) else f"{other} wraps the other kind."
        )
        raise TypeError(
            f"{name} wraps a pettingzoo.{kind.__name__}, got {type(env).__name__}. {remedy}"
        )


class _Scaled:
    env: Any
    _scales: _Scales

    def action_space(self, agent: Any) -> Box:
        """The advertised space.

        Args:
            agent: One of the possible agents.

        Returns:
            Its Box, times `scale`.
        """
        return self._scales.space(agent)

    @property
    def action_spaces(self) -> dict[Any, Box]:
        """The advertised space of each possible agent."""
        return {agent: self.action_space(agent) for agent in self.env.possible_agents}

    def __str__(self) -> str:
        return f"{type(self).__name__}<{self.env}>"


class ScaleActionV1(_Scaled, BaseWrapper):  # type: ignore[misc]
    """Advertise each agent's Box times `scale`, and divide actions by it, in an AEC environment.

    A component inside the advertised space lands inside the inner one; one outside is not
    clipped. An integer Box narrows to the integers that remain, and quotients are rounded.

    Args:
        env: An `AECEnv` whose action spaces are Boxes.
        scale: A finite number other than zero, or an array of those.
    """

    def __init__(self, env: AECEnv, scale: Any) -> None:
        _check_kind(env, AECEnv, "ScaleActionV1", ParallelEnv, "ScaleActionParallelV1")
        super().__init__(env)
        self.scale, self._scales = scale, _Scales(env, scale, "ScaleActionV1")

    def step(self, action: Any) -> None:
        self.env.step(self._scales.unscale(self.env.agent_selection, action))


class ScaleActionParallelV1(_Scaled, BaseParallelWrapper):  # type: ignore[misc]
    """`ScaleActionV1` for a `ParallelEnv`.

    Args:
        env: A `ParallelEnv` whose action spaces are Boxes.
        scale: A finite number other than zero, or an array of those.
    """

    def __init__(self, env: ParallelEnv, scale: Any) -> None:
        _check_kind(env, ParallelEnv, "ScaleActionParallelV1", AECEnv, "ScaleActionV1")
        super().__init__(env)
        self.scale, self._scales = scale, _Scales(env, scale, "ScaleActionParallelV1")

    def step(self, actions: dict[Any, Any]) -> Any:
        return self.env.step({a: self._scales.unscale(a, action) for a, action in actions.items()})
