"""Rescaling the actions of any Gymnasium environment."""

from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from enfold.transforms.bounds import Bounds, rescale


class RescaleAction(gymnasium.ActionWrapper, gymnasium.utils.RecordConstructorArgs):
    """Take actions in `Box(min_action, max_action)`, and map them affinely onto the inner Box.

    An action outside that Box raises `ValueError`. The result never leaves the inner bounds.

    Args:
        env: An environment whose action space is a Box with finite bounds.
        min_action: A scalar, or an array that broadcasts to the action's shape.
        max_action: The same, and greater than `min_action` everywhere.
    """

    def __init__(self, env: gymnasium.Env, min_action: Any, max_action: Any) -> None:
        if not isinstance(env, gymnasium.Env):
            raise TypeError(
                f"RescaleAction wraps a gymnasium.Env, got {type(env).__name__}. "
                "For an enfold environment, use RescaleActionWrapper."
            )
        inner = env.action_space
        if not isinstance(inner, Box):
            raise TypeError(f"RescaleAction needs a Box action space, got {inner}.")
        gymnasium.utils.RecordConstructorArgs.__init__(
            self, min_action=min_action, max_action=max_action
        )
        gymnasium.ActionWrapper.__init__(self, env)
        self._arguments = Bounds(inner.low, inner.high), np.array(min_action), np.array(max_action)
        outer, self._rescale = rescale(*self._arguments)
        if outer.low.dtype.kind != "f" and not (
            np.all(outer.low == min_action) and np.all(outer.high == max_action)
        ):
            raise ValueError(
                f"The actions are {inner.dtype}, which cannot hold the bounds {min_action} and "
                f"{max_action}. Give whole numbers within its range."
            )
        self.action_space = Box(np.array(outer.low), np.array(outer.high), dtype=outer.low.dtype)

    @property
    def min_action(self) -> np.ndarray:
        """The least action, in the action's shape."""
        return cast(Box, self.action_space).low

    @property
    def max_action(self) -> np.ndarray:
        """The greatest action, in the action's shape."""
        return cast(Box, self.action_space).high

    def action(self, action: Any) -> np.ndarray:
        space: Any = self.action_space
        array = np.asarray(action)
        if array.shape == space.shape and array.dtype.kind in "biuf":
            # In the space's precision, so that a float64 0.7 is inside a float32 bound of 0.7.
            with np.errstate(over="ignore"):
                array = array.astype(space.dtype) if space.low.dtype.kind == "f" else array
            if np.all((array >= space.low) & (array <= space.high)):
                return np.asarray(self._rescale(array))
        raise ValueError(
            f"The action {action!r} is not in {space}. Give it that shape, and clip it first."
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_rescale"}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        self._rescale = rescale(*self._arguments)[1]
