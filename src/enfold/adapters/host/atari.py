"""What ALE and envpool share: telling a lost life from the end of the game."""

from typing import Any

import jax
import numpy as np

from enfold._base import PyTree
from enfold.adapters.host.vector import VectorEngine

_FLAG, _SCORE = jax.ShapeDtypeStruct((), bool), jax.ShapeDtypeStruct((), np.float32)
WITH_LIVES = {"life_lost": _FLAG, "game_over": _FLAG, "raw_reward": _SCORE}


class AtariEngine(VectorEngine):
    """Adds `life_lost`, `game_over` and `raw_reward` to the extras of a game that has `lives`."""

    lives: Any = 0

    def reset(self, seeds: np.ndarray) -> dict[str, PyTree]:
        obs, info = self.seed(seeds)
        self.lives = np.array(info.get("lives", 0))
        return self.seen(obs, info)

    def with_lives(self, info: dict[str, Any], raw_reward: Any, game_over: Any) -> dict[str, Any]:
        """The info with those three."""
        lost = info["lives"] < self.lives
        self.lives = np.array(info["lives"])
        return {
            **info,
            "life_lost": lost,
            "game_over": game_over,
            "raw_reward": np.float32(raw_reward),
        }
