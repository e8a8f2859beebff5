"""gymnax: classic control, MinAtar, bsuite and small meta-learning tasks."""

from collections.abc import Mapping
from typing import Any

import gymnax

from enfold.adapters._shared.base import created
from enfold.adapters._shared.gymnax_like import GymnaxAdapter
from enfold.adapters._shared.options import needs_download, resolve_params

__all__ = ["GymnaxAdapter", "create", "list_envs"]


def list_envs() -> list[str]:
    """gymnax's ids, with any that were added by `gymnax.register`."""
    return list(gymnax.registered_envs)


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: Any = None,
) -> GymnaxAdapter:
    """Build an environment; `env_kwargs` go to `gymnax.make`."""
    env_id = f"gymnax::{name}"
    remedy = "Allow gymnax to download them, or put the four .gz files in /tmp/mnist."
    with needs_download(name == "MNISTBandit-bsuite", env_id, "the MNIST images", remedy):
        env, default = gymnax.make(name, **(env_kwargs or {}))
    params = resolve_params(default, env_params, max_steps_in_episode=max_steps)
    factory = getattr(gymnax.registration, "_registry", {}).get(name)  # Older forks have none.
    return created(GymnaxAdapter(env, params, id=env_id), name, env_kwargs, factory=factory)
