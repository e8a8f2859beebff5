"""What ALE and envpool share: telling a lost life from the end of the game."""

from typing import Any

import numpy as np

from enfold._base import PyTree
from enfold.adapters.host.vector import VectorEngine


class AtariEngine(VectorEngine):
    """Adds `life_lost`, `game_over` and `raw_reward` to the extras of a game that has `lives`."""

    lives: Any = 0

    def reset(self, seeds: np.ndarray) -> dict[str, PyTree]:
        obs, info = self.seed(seeds)
        self.lives = np.array(info.get("lives", 0))
        return self.seen(obs, info)

    def with_lives(
        self, info: dict[str, Any], raw_reward: np.ndarray, game_over: np.ndarray, probe: bool
    ) -> dict[str, Any]:
        """The info with those three."""
        lost = np.zeros_like(game_over) if probe else info["lives"] < self.lives
        self.lives = np.array(info["lives"])
        return {
            **info,
            "life_lost": lost,
            "game_over": game_over,
            "raw_reward": np.float32(raw_reward),
        }
