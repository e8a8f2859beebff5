"""The Arcade Learning Environment: Atari games, stepped by its own C++ threads on the host."""

from collections.abc import Mapping
from typing import Any

from ale_py import roms
from ale_py.vector_env import AtariVectorEnv

from enfold._base import check_count, is_default
from enfold.adapters._shared.base import NO_LIMIT
from enfold.adapters.host.ale import AleEngine
from enfold.core import Environment
from enfold.wrappers.host import on_host

__all__ = ["create", "list_envs"]

# ALE has these for several players only.
_MULTIPLAYER = ("combat", "joust", "maze_craze", "warlords")


def list_envs() -> list[str]:
    """The names of ALE's games for one player."""
    return [name for name in roms.get_all_rom_ids() if name not in _MULTIPLAYER]


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    batch_size: int = 1,
) -> Environment:
    """Build a batch of one game; `env_kwargs` go to `AtariVectorEnv`."""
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
    if env.batch_size != env.num_envs:
        raise ValueError("ALE's own batch_size makes it asynchronous. Leave it out of env_kwargs.")
    limit = -(-options.get("max_num_frames_per_episode", 108_000) // skip)
    return on_host(AleEngine(env, limit, clips, flags_lives), f"ale::{name}")
