"""ALE's vector environment as an `Engine`."""

from typing import Any

import jax
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from enfold._base import PyTree
from enfold.adapters.host.atari import AtariEngine
from enfold.adapters.host.infos import with_rows


class AleEngine(AtariEngine):
    """With `flags_lives`, it ends an episode at a lost life, and the game goes on."""

    def __init__(self, env: AtariVectorEnv, max_steps: int, clips: bool, flags_lives: bool) -> None:
        super().__init__(env, None, max_steps)
        self._clips, self._flags_lives = clips, flags_lives
        kinds = dict.fromkeys(["lives", "frame_number", "episode_frame_number"], "int32")
        kinds |= {"life_lost": "bool", "game_over": "bool", "raw_reward": "float32"}
        self.extras = {
            "suite": {name: jax.ShapeDtypeStruct((), np.dtype(x)) for name, x in kinds.items()}
        }

    def seed(self, seeds: np.ndarray) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seeds.astype(np.int32))

    def advance(self, action: Any) -> tuple[Any, ...]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._only_a_life = (info["lives"] > 0) & (info["lives"] < self.lives)
        self._restarts = terminated | truncated
        self._game_over = terminated if self._flags_lives else terminated & ~self._only_a_life
        if self._flags_lives:
            terminated = terminated | self._only_a_life
        return obs, reward, terminated, truncated, info

    def describe(
        self, reward: np.ndarray, terminated: np.ndarray, info: dict[str, Any], probe: bool = False
    ) -> dict[str, Any]:
        return self.with_lives(info, reward, self._game_over, probe)

    def step(self, action: PyTree) -> tuple[dict[str, PyTree], dict[str, PyTree]]:
        fields, self._shown = super().step(action)
        if self._clips:
            fields["reward"] = np.clip(fields["reward"], -1, 1)
        return fields, self._shown

    def restart(
        self, ended: np.ndarray, fields: dict[str, PyTree], action: Any, last: dict[str, PyTree]
    ) -> dict[str, PyTree]:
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
