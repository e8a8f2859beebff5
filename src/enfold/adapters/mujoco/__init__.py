"""A MuJoCo model of the user's own, stepped by MJX. Importing this package imports neither."""

import os
from collections.abc import Callable
from typing import Any

from enfold._base import PyTree, needs_package
from enfold.core import Environment


def from_mujoco(
    model: str | os.PathLike[str] | Any,
    *,
    observe: Callable[[Any], PyTree] | None = None,
    reward: Callable[[Any, Any, Any], Any] | None = None,
    terminated: Callable[[Any], Any] | None = None,
    start: Callable[[Any, Any], Any] | None = None,
    substeps: int = 1,
    max_steps: int | None = 1000,
) -> Environment:
    """Make an environment of a MuJoCo model. An action is the model's `ctrl`, within `ctrlrange`.

    The functions are written in JAX, for one instance. Each `data` is an `mjx.Data` whose
    positions, velocities, forces and sensors all belong to the same moment. The model's numbers
    are parameters, in `env.env_params["mjx_model"]`. This needs the extra `mujoco`.

    Args:
        model: The path of a model's file, or a `mujoco.MjModel`.
        observe: From `data` to the observation. By default it is `qpos` and then `qvel`.
        reward: From the `data` before a step, the action and the `data` after it to a number.
            By default it is 0.
        terminated: From `data` to whether the episode is over. By default it never is.
        start: From a key and the `data` of the model's own pose to an episode's first `data`.
        substeps: The number of physics steps in one step.
        max_steps: The time limit, or None.

    Returns:
        One instance, with its time limit and no auto-reset.
    """
    with needs_package("from_mujoco", extra="mujoco"):
        from enfold.adapters.mujoco._adapter import Task, build
    return build(Task(model, observe, reward, terminated, start), substeps, max_steps)
