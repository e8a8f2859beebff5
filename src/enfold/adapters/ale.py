"""The Arcade Learning Environment: Atari games, stepped by its own C++ threads on the host."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from ale_py import roms
from ale_py.vector_env import AtariVectorEnv

from enfold._base import PyTree, check_count, is_default
from enfold.adapters._atari import AtariEngine
from enfold.adapters._base import NO_LIMIT
from enfold.adapters._engines import with_rows
from enfold.core import Environment
from enfold.wrappers.host import on_host

__all__ = ["create", "list_envs"]


class _AleEngine(AtariEngine):
    def __init__(
        self,
        env: AtariVectorEnv,
        max_steps: int | None = None,
        clips: bool = False,
        flags_lives: bool = False,
    ) -> None:
        super().__init__(env, None, max_steps)
        self._clips, self._flags_lives = clips, flags_lives
        kinds = dict.fromkeys(["lives", "frame_number", "episode_frame_number"], "int32")
        kinds |= {"life_lost": "bool", "game_over": "bool", "raw_reward": "float32"}
        self.extras = {
            "suite": {name: jax.ShapeDtypeStruct((), np.dtype(x)) for name, x in kinds.items()}
        }

    def seed(self, seeds: np.ndarray) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seeds.astype(np.int32))

    def describe(
        self, reward: np.ndarray, terminated: np.ndarray, info: dict[str, Any], probe: bool = False
    ) -> dict[str, Any]:
        only_a_life = (info["lives"] > 0) & (info["lives"] < self.lives)
        return self.with_lives(info, reward, terminated & ~only_a_life, probe)

    def step(self, action: PyTree) -> tuple[dict[str, PyTree], dict[str, PyTree]]:
        fields, self._shown = super().step(action)
        return fields | {
            "reward": np.clip(fields["reward"], -1, 1)
        } if self._clips else fields, self._shown

    def restart(
        self, ended: np.ndarray, fields: dict[str, PyTree], action: Any, last: dict[str, PyTree]
    ) -> dict[str, PyTree]:
        if self._flags_lives:  # The game goes on after a lost life.
            ended = fields["truncated"] | fields["suite"]["game_over"]
        if not ended.any():
            return last
        obs, info = self.env.reset(options={"reset_mask": ended})
        self.lives[ended] = info["lives"][ended]
        return with_rows(last, ended, {"obs": obs[ended]})

    def reset(self, seeds: np.ndarray) -> dict[str, PyTree]:
        self._shown = super().reset(seeds)
        return self._shown

    def render(self, index: int) -> np.ndarray:
        frame = self._shown["obs"][index, -1]  # ALE's vector environment has no other picture.
        return frame if frame.ndim == 3 else np.repeat(frame[..., None], 3, axis=-1)


def adapt(env: AtariVectorEnv) -> Environment:
    """An `AtariVectorEnv` that steps all its instances at once."""
    _check_synchronous(env)
    return on_host(_AleEngine(env))


def _check_synchronous(env: AtariVectorEnv) -> None:
    if env.batch_size != env.num_envs:
        raise ValueError("This AtariVectorEnv is asynchronous. Give it num_envs but no batch_size.")


def list_envs() -> list[str]:
    """The names of ALE's games.

    Returns:
        Names for `create`.
    """
    return list(roms.get_all_rom_ids())


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    batch_size: int = 1,
) -> Environment:
    """Build a batch of one game; `env_kwargs` go to `AtariVectorEnv`.

    Args:
        name: One of `list_envs()`.
        env_kwargs: Arguments for the environment's constructor.
        max_steps: The time limit, or None. By default it is the environment's own.
        batch_size: The number of instances.

    Returns:
        The environment.
    """
    check_count("batch_size", batch_size)
    options = dict(env_kwargs or {})
    skip, clips = options.get("frameskip", 4), options.get("reward_clipping", True)
    if not is_default(max_steps):
        options["max_num_frames_per_episode"] = (
            NO_LIMIT if max_steps is None else int(max_steps) * skip
        )
    # Clipping here keeps the raw score, and resetting from here keeps the last step's lives.
    env = AtariVectorEnv(
        name, batch_size, **options | {"reward_clipping": False, "autoreset_mode": "NextStep"}
    )
    _check_synchronous(env)
    limit = -(-options.get("max_num_frames_per_episode", 108_000) // skip)
    flags_lives = options.get("life_loss_info", False) and not options.get("episodic_life")
    return on_host(_AleEngine(env, limit, clips, flags_lives), f"ale::{name}")
