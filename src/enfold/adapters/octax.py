"""octax: CHIP-8 arcade games, emulated in JAX."""

import pkgutil
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from octax import environments
from octax.env import OctaxEnv

from enfold._base import Key, PyTree
from enfold.adapters._shared.attributes import AttributeAdapter, bind
from enfold.adapters._shared.base import AdapterState, created
from enfold.adapters._shared.options import check_suite_env
from enfold.core import Info
from enfold.spaces import Discrete, Space

__all__ = ["OctaxAdapter", "create", "list_envs"]


class OctaxAdapter(AttributeAdapter):
    """An `OctaxEnv`. It observes the last frames' screens, and `info.suite` has the score.

    Args:
        env_params: None: octax's settings are arguments of the constructor.
        max_steps: The time limit, or None. By default it is the game's own.
    """

    def __post_init__(self) -> None:
        check_suite_env(self.suite_env, OctaxEnv, 'OctaxAdapter(create_environment("brix")[0])')
        super().__post_init__()

    def _own_limit(self) -> int:
        return self.suite_env.max_num_steps_per_episodes

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {**super().metadata, "render_fps": self.suite_env.fps / self.suite_env.frame_skip}

    @property
    def action_space(self) -> Space:
        return Discrete(self.suite_env.num_actions)

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        state, obs, _ = bind(self.suite_env, {}).reset(key)
        return state, Info(obs, 0, False)

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        state, obs, reward, terminated, _, extras = bind(self.suite_env, {}).step(state, action)
        return state, Info(obs, reward, terminated, suite=extras)

    def step_count(self, state: PyTree) -> jax.Array:
        return state.time

    def render(self, state: AdapterState) -> np.ndarray:
        return np.asarray(
            bind(self.suite_env, {"render_mode": "rgb_array"}).render(state.suite_state), np.uint8
        )


def list_envs() -> list[str]:
    """octax's games; those with levels, once for each."""
    games = [module.name for module in pkgutil.iter_modules(environments.__path__)]
    roms = sorted(
        rom.stem for rom in Path(environments.get_rom_path("Tank.ch8")).parent.glob("*.ch8")
    )
    levels = {game: [rom for rom in roms if re.fullmatch(rf"{game}\d+", rom)] for game in games}
    return [name for game in games for name in levels[game] or [game]]


def create(
    name: str, env_kwargs: Mapping[str, Any] | None = None, max_steps: Any = "default"
) -> OctaxAdapter:
    """Build a game; `env_kwargs` go to `create_environment`."""
    game = environments.create_environment(name, **(env_kwargs or {}))[0]
    return created(OctaxAdapter(game, max_steps=max_steps, id=f"octax::{name}"), name, env_kwargs)
