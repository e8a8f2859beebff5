"""The Arcade Learning Environment: Atari games, stepped by its own C++ threads on the host."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from ale_py import roms
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode

from enfold._base import PyTree, check_count, is_default
from enfold.adapters._atari import AtariEngine
from enfold.adapters._base import NO_LIMIT
from enfold.adapters._infos import with_rows
from enfold.core import Environment
from enfold.wrappers.host import on_host

__all__ = ["create", "list_envs"]

# ALE has these for several players only.
_MULTIPLAYER = ("combat", "joust", "maze_craze", "warlords")


class _AleEngine(AtariEngine):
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


class _AdaptedEngine(_AleEngine):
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


def adapt(env: AtariVectorEnv) -> Environment:
    """An `AtariVectorEnv` that steps all its instances at once."""
    _check_synchronous(env)
    return on_host(
        (_AleEngine if env.autoreset_mode is AutoresetMode.SAME_STEP else _AdaptedEngine)(env)
    )


def _check_synchronous(env: AtariVectorEnv) -> None:
    if env.batch_size != env.num_envs:
        raise ValueError("This AtariVectorEnv is asynchronous. Give it num_envs but no batch_size.")


def list_envs() -> list[str]:
    """The names of ALE's games for one player.

    Returns:
        Names for `create`.
    """
    return [name for name in roms.get_all_rom_ids() if name not in _MULTIPLAYER]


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
    # Flagging lives here keeps a lost life apart from any other end on the same step.
    flags_lives = options.pop("life_loss_info", False) and not options.get("episodic_life")
    # Clipping here keeps the raw score, and resetting from here keeps the last step's lives.
    env = AtariVectorEnv(
        name, batch_size, **options | {"reward_clipping": False, "autoreset_mode": "NextStep"}
    )
    _check_synchronous(env)
    limit = -(-options.get("max_num_frames_per_episode", 108_000) // skip)
    return on_host(_AleEngine(env, limit, clips, flags_lives), f"ale::{name}")
