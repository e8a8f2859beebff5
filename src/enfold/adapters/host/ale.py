"""ALE's vector environment as an `Engine`."""

from typing import Any

import jax
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from enfold._base import PyTree
from enfold.adapters.host.atari import WITH_LIVES, AtariEngine
from enfold.adapters.host.infos import with_rows


class AleEngine(AtariEngine):
    """With `flags_lives`, it ends an episode at a lost life, and the game goes on."""

    def __init__(self, env: AtariVectorEnv, max_steps: int, clips: bool, flags_lives: bool) -> None:
        super().__init__(env, None, max_steps)
        self._clips, self._flags_lives = clips, flags_lives
        counts = ("lives", "frame_number", "episode_frame_number")
        self.extras["suite"] = dict.fromkeys(counts, jax.ShapeDtypeStruct((), "int32")) | WITH_LIVES

    def seed(self, seeds: np.ndarray) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seeds.astype(np.int32))

    def advance(self, action: Any) -> tuple[Any, ...]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        only_a_life = (info["lives"] > 0) & (info["lives"] < self.lives)
        self._restarts = terminated | truncated
        game_over = terminated if self._flags_lives else terminated & ~only_a_life
        if self._flags_lives:
            terminated = terminated | only_a_life
        return obs, reward, terminated, truncated, self.with_lives(info, reward, game_over)

    def step(self, action: PyTree) -> tuple[dict[str, PyTree], dict[str, PyTree]]:
        fields, self._shown = super().step(action)
        if self._clips:
            fields["reward"] = np.clip(fields["reward"], -1, 1)
        return fields, self._shown

    def restart(self, ended: np.ndarray, action: Any, last: dict[str, PyTree]) -> dict[str, PyTree]:
        if not (rows := self._restarts).any():
            return last
        obs, info = self.env.reset(options={"reset_mask": rows})
        self.lives[rows] = info["lives"][rows]
        return with_rows(last, rows, {"obs": obs[rows]})

    def reset(self, seeds: np.ndarray) -> dict[str, PyTree]:
        self._shown = super().reset(seeds)
        return self._shown

    def render(self, index: int) -> np.ndarray:
        frame = self._shown["obs"][index, -1]  # ALE's vector environment has no other picture.
        return frame if frame.ndim == 3 else np.repeat(frame[..., None], 3, axis=-1)
