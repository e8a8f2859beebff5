"""MuJoCo Playground: control, locomotion and manipulation on MJX."""

import contextlib
import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np
from mujoco_playground import MjxEnv, dm_control_suite, locomotion, manipulation, registry, wrapper
from mujoco_playground._src import mjx_env
from mujoco_playground._src.manipulation.aloha.handover import HandOver
from mujoco_playground._src.manipulation.franka_emika_panda.pick_cartesian import (
    PandaPickCubeCartesian,
)

from enfold._base import Key, PyTree, is_default
from enfold.adapters._shared.base import AdapterState, created
from enfold.adapters._shared.options import check_suite_env, refuse_hidden_reset
from enfold.adapters._shared.physics import PhysicsAdapter, draw_scene
from enfold.adapters.brax import TRAINING_WRAPPERS
from enfold.core import Environment, Info
from enfold.struct import assign

__all__ = ["PlaygroundAdapter", "create", "list_envs", "randomize"]


class PlaygroundAdapter(PhysicsAdapter):
    """A `mujoco_playground.MjxEnv`. Its metrics are `info.suite`.

    Args:
        env_params: The physical model, as `mjx_model`.
        max_steps: The time limit; by default, the config's `episode_length` over `action_repeat`.
        action_repeat: Playground's steps in one of enfold's; by default, the config's.
    """

    def __post_init__(self) -> None:
        env = self.suite_env
        check_suite_env(env, MjxEnv, 'PlaygroundAdapter(registry.load("CheetahRun"))')
        own = wrapper.BraxAutoResetWrapper, wrapper.BraxDomainRandomizationVmapWrapper
        refuse_hidden_reset(env, (*own, *TRAINING_WRAPPERS))
        if self.action_repeat is None:
            assign(self, action_repeat=env.unwrapped._config.get("action_repeat", 1))
        super().__post_init__()

    def _limit_in_task(self) -> str | None:
        is_clocked = isinstance(self.suite_env.unwrapped, HandOver | PandaPickCubeCartesian)
        return "drives the task's own step counter" if is_clocked else None

    def _param_names(self) -> Iterable[str]:
        return ("mjx_model",)

    def _own_limit(self) -> int | None:
        length = self.suite_env.unwrapped._config.get("episode_length")
        return None if length is None else self._steps_in(length)

    def suite_step(self, key: Key, state: PyTree, action: jax.Array) -> tuple[PyTree, Info]:
        if not isinstance(self.suite_env, HandOver):
            return super().suite_step(key, state, action)
        # Its last entry is the share of the time that has passed, which it zeroes at an end.
        config = self.suite_env._config
        steps = state.info["_steps"] + self.action_repeat * config.action_repeat
        state, info = super().suite_step(key, state, action)
        return state, info.update(obs=info.obs.at[-1].set(steps / config.episode_length))

    def render(self, state: AdapterState) -> np.ndarray:
        return draw_scene(self.suite_env, self.suite_env.mj_model, state.suite_state)


def list_envs() -> list[str]:
    """The names that Playground registers. Its robots' assets are downloaded on first use."""
    return list(registry.ALL_ENVS)


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: Mapping[str, Any] | None = None,
    menagerie: str | os.PathLike[str] | None = None,
) -> PlaygroundAdapter:
    """Build an environment. `env_kwargs` override its config, with dots for nested keys.

    `menagerie` is a folder with MuJoCo Menagerie's robots. By default Playground clones its own.
    """
    env_id, config = f"mujoco_playground::{name}", registry.get_default_config(name)
    overrides = ({"impl": "jax"} if "impl" in config else {}) | dict(env_kwargs or {})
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
    folder = mjx_env.MENAGERIE_PATH if menagerie is None else Path(menagerie).expanduser().resolve()
    if menagerie is not None and not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}. Name a copy of mujoco_menagerie.")
    env = PlaygroundAdapter(_load(name, config, folder), env_params, max_steps, id=env_id)
    factory = (dm_control_suite._envs | locomotion._envs | manipulation._envs)[name]
    return created(env, name, config.to_dict(), str(folder), factory=factory)


def _load(name: str, config: Any, folder: Any) -> MjxEnv:
    """Playground reads the folder from a global, and clones into it if there is none."""
    usual, mjx_env.MENAGERIE_PATH = mjx_env.MENAGERIE_PATH, type(mjx_env.MENAGERIE_PATH)(folder)
    try:
        return registry.load(name, config)
    except (subprocess.CalledProcessError, OSError, ValueError) as error:
        if name in dm_control_suite.ALL_ENVS or (
            isinstance(error, ValueError) and "file" not in str(error)
        ):
            raise
        raise FileNotFoundError(
            f"mujoco_playground::{name} needs the robot assets of MuJoCo Menagerie, which are not "
            f"in {folder} ({error}). Run it once with git and network access, or pass menagerie= "
            f"with the folder of commit {mjx_env.MENAGERIE_COMMIT_SHA} of mujoco_menagerie."
        ) from error
    finally:
        mjx_env.MENAGERIE_PATH = usual


def randomize(key: Key, env: Environment) -> Environment:
    """Playground's own domain randomisation of a robot, as in `RandomizeWrapper(env, randomize)`.

    Args:
        key: The episode's key.
        env: A robot from `create`, with or without wrappers.

    Returns:
        The environment with the episode's masses, frictions and so on.
    """
    task: Any = env.unwrapped
    with contextlib.redirect_stdout(None):
        draw = registry.get_domain_randomizer(str(task.id).partition("::")[2])
    if draw is None:
        raise ValueError(
            f"Playground has no domain randomisation for {task!r}. Give RandomizeWrapper a "
            'function of your own that changes env.env_params["mjx_model"].'
        )
    model = task.env_params["mjx_model"]
    drawn = jax.tree.map(lambda a, b: a if b is a else b[0], model, draw(model, key[None])[0])
    return env.replace(env_params={**task.env_params, "mjx_model": drawn})
