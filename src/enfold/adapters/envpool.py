"""envpool: Atari, MuJoCo and other tasks, stepped by a pool of C++ threads on the host."""

from collections.abc import Mapping
from typing import Any

import envpool
import jax
import numpy as np

from enfold._base import PyTree, check_count, is_default
from enfold.adapters._atari import AtariEngine
from enfold.adapters._base import NO_LIMIT
from enfold.adapters._engines import with_rows
from enfold.core import Environment
from enfold.wrappers.host import on_host

__all__ = ["create", "list_envs"]


class _PoolEngine(AtariEngine):
    def __init__(self, pool: Any) -> None:
        if pool.is_async or pool.config.get("max_num_players", 1) > 1:
            raise ValueError(
                "This pool is asynchronous or has several players. Make it for one player, and "
                "give it num_envs but no batch_size."
            )
        probe = _like(pool, num_envs=1, batch_size=1, env_seed=[])
        super().__init__(pool, probe, pool.config["max_episode_steps"])

    def seed(self, seeds: np.ndarray) -> tuple[Any, dict[str, Any]]:
        self.env = _like(
            self.env, env_seed=seeds.tolist()
        )  # A pool's seeds are fixed when it is made.
        return self.env.reset()

    def describe(
        self, reward: np.ndarray, terminated: np.ndarray, info: dict[str, Any], probe: bool = False
    ) -> dict[str, Any]:
        if "ram" not in info:
            return info
        return self.with_lives(info, info["reward"], info["terminated"] != 0, probe)

    def restart(
        self, ended: np.ndarray, fields: dict[str, PyTree], action: Any, last: dict[str, PyTree]
    ) -> dict[str, PyTree]:
        # The pool's own next step, for these alone. After a lost life, `reset` would end the game.
        rows = np.flatnonzero(ended)
        obs, *_, info = self.env.step(jax.tree.map(lambda x: x[rows], action), rows)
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


def list_envs() -> list[str]:
    """envpool's task ids.

    Returns:
        Names for `create`.
    """
    return list(envpool.list_all_envs())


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
    return on_host(
        _PoolEngine(envpool.make_gymnasium(name, num_envs=batch_size, **options)),
        f"envpool::{name}",
    )
