"""envpool: Atari, MuJoCo and other tasks, stepped by a pool of C++ threads on the host."""

from collections.abc import Mapping
from typing import Any

import envpool
import jax
import numpy as np
from envpool.registration import registry

from enfold._base import PyTree, check_count, is_default
from enfold.adapters._atari import AtariEngine
from enfold.adapters._base import NO_LIMIT
from enfold.adapters._engines import in_a_row
from enfold.adapters._infos import with_rows
from enfold.core import Environment
from enfold.wrappers.host import on_host

__all__ = ["create", "list_envs"]

# Soccer has several players. The others have no task until `env_kwargs` name a file.
_UNLISTED = ("DmcSoccer", "dm_control/locomotion/soccer", "Mjlab-Tracking", "VizdoomCustom")


class _PoolEngine(AtariEngine):
    """With `cuts`, it keeps the time limit itself, which some of the families ignore."""

    def __init__(self, pool: Any, cuts: bool = False) -> None:
        if pool.is_async or pool.config.get("max_num_players", 1) > 1:
            raise ValueError(
                "This pool is asynchronous or has several players. Make it for one player, and "
                "give it num_envs but no batch_size."
            )
        probe = _like(pool, num_envs=1, batch_size=1, env_seed=[])
        super().__init__(pool, probe, pool.config["max_episode_steps"])
        self._cuts = cuts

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
        return obs, reward, terminated, truncated | self._cut, info

    def describe(
        self, reward: np.ndarray, terminated: np.ndarray, info: dict[str, Any], probe: bool = False
    ) -> dict[str, Any]:
        if "ram" not in info:
            return info
        return self.with_lives(info, info["reward"], info["terminated"] != 0, probe)

    def restart(
        self, ended: np.ndarray, fields: dict[str, PyTree], action: Any, last: dict[str, PyTree]
    ) -> dict[str, PyTree]:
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


def adapt(pool: Any) -> Environment:
    """A pool from `envpool.make_gymnasium`. Each start makes a like one with new seeds."""
    return on_host(_PoolEngine(pool))


def accepts(name: str) -> bool:
    """Whether envpool has the task, so that `create` can say why it refuses one."""
    return name in registry.specs


def list_envs() -> list[str]:
    """envpool's ids of tasks for one player that need no file of yours.

    Returns:
        Names for `create`.
    """
    return [
        name
        for name, (*_, given) in registry.specs.items()
        if given.get("max_num_players", 1) == 1 and not name.startswith(_UNLISTED)
    ]


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    batch_size: int = 1,
) -> Environment:
    """Build a pool; `env_kwargs` go to `envpool.make`.

    Args:
        name: One of `list_envs()`.
        env_kwargs: Arguments for the environment's constructor.
        max_steps: The time limit, or None. By default it is the environment's own.
        batch_size: The number of instances.

    Returns:
        The environment.
    """
    check_count("batch_size", batch_size)
    options = {"render_mode": "rgb_array", **(env_kwargs or {})}
    if not is_default(max_steps):
        options["max_episode_steps"] = NO_LIMIT if max_steps is None else int(max_steps)
    pool = envpool.make_gymnasium(name, num_envs=batch_size, **options)
    return on_host(_PoolEngine(pool, "max_episode_steps" in options), f"envpool::{name}")
