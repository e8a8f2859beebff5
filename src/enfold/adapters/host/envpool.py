"""A pool of envpool's as an `Engine`."""

from typing import Any

import jax
import numpy as np

from enfold._base import PyTree
from enfold.adapters.host.atari import WITH_LIVES, AtariEngine
from enfold.adapters.host.infos import with_rows
from enfold.adapters.host.vector import in_a_row


class PoolEngine(AtariEngine):
    """Each start makes a like pool with new seeds.

    With `cuts`, it keeps the time limit itself, which some of the families ignore.
    """

    def __init__(self, pool: Any, cuts: bool = False) -> None:
        if pool.is_async or pool.config.get("max_num_players", 1) > 1:
            raise ValueError(
                "This pool is asynchronous or has several players. Make it for one player, and "
                "give it num_envs but no batch_size."
            )
        probe = _like(pool, num_envs=1, batch_size=1, env_seed=[])
        super().__init__(pool, probe, pool.config["max_episode_steps"])
        self._cuts = cuts
        if "ram" in self.extras["suite"]:
            self.extras["suite"] |= WITH_LIVES

    def seed(self, seeds: np.ndarray) -> tuple[Any, dict[str, Any]]:
        # A pool's seeds are fixed when it is made. Procgen reads `seed` beside `env_seed`.
        each = [] if in_a_row(seeds) else seeds.tolist()
        self.env = _like(self.env, seed=int(seeds[0]), env_seed=each)
        self._steps = np.zeros(self.size, int)
        return self.env.reset()

    def advance(self, action: Any) -> tuple[Any, ...]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        self._cut = self._cuts & (self._steps >= self.max_steps) & ~(terminated | truncated)
        if "ram" in info:
            info = self.with_lives(info, info["reward"], info["terminated"] != 0)
        return obs, reward, terminated, truncated | self._cut, info

    def restart(self, ended: np.ndarray, action: Any, last: dict[str, PyTree]) -> dict[str, PyTree]:
        self._steps[ended] = 0
        if (rows := np.flatnonzero(self._cut)).size:
            last = self._with_starts(last, *self.env.reset(rows))
        # The pool's own next step, for these alone. After a lost life, `reset` would end the game.
        if (rows := np.flatnonzero(ended & ~self._cut)).size:
            obs, *_, info = self.env.step(jax.tree.map(lambda x: x[rows], action), rows)
            last = self._with_starts(last, obs, info)
        return last

    def _with_starts(self, last: PyTree, obs: Any, info: dict[str, Any]) -> dict[str, PyTree]:
        if "ram" in info:
            self.lives[info["env_id"]] = info["lives"]
        return with_rows(last, info["env_id"], self.seen(obs, info))

    def render(self, index: int) -> np.ndarray:
        if self.env.render_mode != "rgb_array":
            return super().render(index)
        return self.env.render([index])[0]


def _like(pool: Any, **changes: Any) -> Any:
    new = type(pool)(type(pool.spec)(pool.spec.config._replace(**changes)))
    vars(new).update({name: x for name, x in vars(pool).items() if name.startswith("_render")})
    return new
