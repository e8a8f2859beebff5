"""MuJoCo Playground: control, locomotion and manipulation on MJX."""

import subprocess
from collections.abc import Iterable, Mapping
from typing import Any

import mujoco
import numpy as np
from mujoco_playground import MjxEnv, registry
from mujoco_playground._src import mjx_env

from enfold._base import is_default
from enfold.adapters._base import AdapterState, refuse_no_limit
from enfold.adapters._mujoco import PhysicsAdapter, draw_scene
from enfold.adapters._options import check_suite_env
from enfold.struct import assign

__all__ = ["PlaygroundAdapter", "create", "list_envs"]

# Classes that read `episode_length` themselves.
_CLOCKED = ("HandOver", "PandaPickCubeCartesian")


class PlaygroundAdapter(PhysicsAdapter):
    """A `mujoco_playground.MjxEnv`. Its metrics are `info.suite`.

    Args:
        suite_env: The environment.
        env_params: The physical model, as `mjx_model`.
        max_steps: The time limit; by default, the config's `episode_length` over `action_repeat`.
        action_repeat: Playground's steps in one of enfold's; by default, the config's.
        id: The name that `create` knows, if there is one.
        is_timeout: Which of the suite's ends are timeouts, as for `enfold.adapt`.
    """

    def __post_init__(self) -> None:
        env = self.suite_env
        check_suite_env(env, MjxEnv, 'PlaygroundAdapter(registry.load("CheetahRun"))')
        if self.action_repeat is None:
            assign(self, action_repeat=env.unwrapped._config.get("action_repeat", 1))
        super().__post_init__()
        if self.max_steps is None and type(env.unwrapped).__name__ in _CLOCKED:
            refuse_no_limit(self._name, "drives the task's own step counter")

    def _param_names(self) -> Iterable[str]:
        return ("mjx_model",)

    def _own_limit(self) -> int | None:
        length = self.suite_env.unwrapped._config.get("episode_length")
        return None if length is None else self._steps_in(length)

    def render(self, state: AdapterState) -> np.ndarray:
        return draw_scene(self.suite_env, self.suite_env.mj_model, state.suite_state)


def list_envs() -> list[str]:
    """The names that Playground registers. Its robots' assets are downloaded on first use.

    Returns:
        Names for `create`.
    """
    return list(registry.ALL_ENVS)


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: Mapping[str, Any] | None = None,
) -> PlaygroundAdapter:
    """Build an environment. `env_kwargs` override its config, with dots for nested keys.

    Args:
        name: One of `list_envs()`.
        env_kwargs: Arguments for the environment's constructor.
        max_steps: The time limit, or None. By default it is the environment's own.
        env_params: As for `PlaygroundAdapter`.

    Returns:
        The adapter.
    """
    env_id, config = f"mujoco_playground::{name}", registry.get_default_config(name)
    overrides = {"impl": "jax", **(env_kwargs or {})}
    if not is_default(max_steps) and max_steps is not None:
        repeat = overrides.get("action_repeat", config.action_repeat)
        overrides["episode_length"] = int(max_steps) * repeat
    try:
        config.lock().update_from_flattened_dict(overrides)
    except KeyError as error:
        raise ValueError(
            f"env_kwargs do not fit the config of {env_id}, which has {', '.join(config)}: {error}"
        ) from error
    if name.startswith("Reacher") and not hasattr(mujoco.MjSpec, "find_body"):
        # Playground compares versions as text, takes 3.10 for older than 3.3, and calls this.
        mujoco.MjSpec.find_body = mujoco.MjSpec.body
    try:
        env = registry.load(name, config)
    except (subprocess.CalledProcessError, OSError) as error:
        if mjx_env.MENAGERIE_PATH.exists():
            raise
        raise FileNotFoundError(
            f"{env_id} needs the robot assets of MuJoCo Menagerie, and Playground could not "
            f"download them ({error}). Run it once with git and network access, or put commit "
            f"{mjx_env.MENAGERIE_COMMIT_SHA} of mujoco_menagerie at {mjx_env.MENAGERIE_PATH}."
        ) from error
    return PlaygroundAdapter(env, env_params, max_steps, id=env_id)
