"""envpool: Atari, MuJoCo and other tasks, stepped by a pool of C++ threads on the host."""

from collections.abc import Mapping
from typing import Any

import envpool
from envpool.registration import registry

from enfold._base import check_count, is_default
from enfold.adapters._shared.base import NO_LIMIT
from enfold.adapters.host.envpool import PoolEngine
from enfold.core import Environment
from enfold.wrappers.host import on_host

__all__ = ["create", "list_envs"]

# Soccer has several players. The others have no task until `env_kwargs` name a file.
_UNLISTED = ("DmcSoccer", "dm_control/locomotion/soccer", "Mjlab-Tracking", "VizdoomCustom")


def accepts(name: str) -> bool:
    """Whether envpool has the task, so that `create` can say why it refuses one."""
    return name in registry.specs


def list_envs() -> list[str]:
    """envpool's ids of tasks for one player that need no file of yours."""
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
    """Build a pool; `env_kwargs` go to `envpool.make`."""
    check_count("batch_size", batch_size)
    options = {"render_mode": "rgb_array", **(env_kwargs or {})}
    if not is_default(max_steps):
        options["max_episode_steps"] = NO_LIMIT if max_steps is None else int(max_steps)
    pool = envpool.make_gymnasium(name, num_envs=batch_size, **options)
    return on_host(PoolEngine(pool, "max_episode_steps" in options), f"envpool::{name}")
