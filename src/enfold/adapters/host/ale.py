"""ALE's vector environment as an `Engine`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from enfold._base import PyTree
from enfold.adapters.host.atari import AtariEngine
from enfold.adapters.host.infos import with_rows


class AleEngine(AtariEngine):
    """With `flags_lives`, it ends an episode at a lost life, and the game goes on."""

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


class AdaptedEngine(AleEngine):
    """A user's own object in next-step mode, which does not tell its settings.

    It flags a lost life alike whether its next step goes on or restarts, as it does with
    `episodic_life` or at its time limit. So the first time, this takes that step to see, and then
    plays all the calls since the seeds again.
    """

    def __init__(self, env: AtariVectorEnv) -> None:
        super().__init__(env)
        self._goes_on: bool | None = None  # after a lost life; None until that has been seen
        self._limit = -1  # the steps of a game that ended by time, or may have

    def seed(self, seeds: np.ndarray) -> tuple[Any, dict[str, Any]]:
        self._steps, self._frames = np.zeros((2, self.size), int)
        self._calls: list[Callable[[], Any]] = [functools.partial(super().seed, seeds.copy())]
        obs, info = self._calls[0]()
        if np.all(info["lives"] <= 1):  # There is no spare life to lose.
            self._goes_on = False
        return obs, info

    def advance(self, action: Any) -> tuple[Any, ...]:
        obs, reward, terminated, truncated, info = super().advance(action)
        self._steps += 1
        frames, lost = info["episode_frame_number"], self._only_a_life
        if truncated.any():
            self._limit = self._steps[truncated][0]
        if (spent := frames < self._frames).any():  # at a limit that was not yet known
            self._limit, truncated = self._steps[spent][0] - 1, truncated | spent
        if self._goes_on is None and (lost & ~self._restarts).any():
            self._goes_on = False  # Lost lives are not flagged.
        unsure = lost & terminated & (self._steps != self._limit)
        if self._goes_on is None:
            self._calls.append(functools.partial(self.env.step, action))
            if unsure.any():
                unsure = self._look_ahead(action, frames, unsure)
        self._restarts = rows = (terminated & ~(unsure & bool(self._goes_on))) | truncated
        if self._goes_on is None and rows.any():
            self._calls.append(functools.partial(self.env.reset, options={"reset_mask": rows}))
        self._steps[rows], self._frames = 0, np.where(rows, 0, frames)
        return obs, reward, terminated, truncated, info

    def _look_ahead(self, action: Any, frames: np.ndarray, unsure: np.ndarray) -> np.ndarray:
        """Those of the `unsure` instances whose game goes on."""
        goes_on = unsure & (self.env.step(action)[4]["episode_frame_number"] > frames)
        for call in self._calls:
            call()
        if goes_on.any():
            self._goes_on = True
        elif self._limit >= 0:  # Games of two lengths did not both end by time.
            self._goes_on = False
        if (restarts := unsure & ~goes_on).any():
            self._limit = self._steps[restarts][0]
        return goes_on
