"""Ids for `gymnasium.make` and `gymnasium.make_vec`."""

import re
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode, VectorEnv

from enfold.bridges._stateful.limit import with_limit
from enfold.bridges.gymnasium._env import to_env
from enfold.bridges.gymnasium._vector import to_vector_env
from enfold.registry import create, list_envs


def register(name: str) -> list[str]:
    """Make a suite, or one `"suite::name"`, known to Gymnasium, and return the ids it has there.

    Gymnasium reserves the colon, so `gymnax::CartPole-v1` becomes `enfold-gymnax/CartPole-v1`.
    Keywords of `make` and `make_vec` go to the bridge if it has them, and else to `enfold.create`.

    Args:
        name: A suite, or one "suite::name".

    Returns:
        The ids that Gymnasium now knows them by.
    """
    known = list_envs(name.partition("::")[0])
    if "::" in name and name not in known:
        create(name)  # Names the nearest ids, unless the suite takes names beyond its list.
    ids = []
    for env_id in [name] if "::" in name else known:
        suite, _, task = env_id.partition("::")
        namespace = "enfold" if suite == "enfold" else "enfold-" + re.sub(r"\W", "_", suite)
        ids.append(namespace + "/" + re.sub(r"[^\w.-]", ".", task))
        if ids[-1] not in gymnasium.registry:
            gymnasium.register(
                ids[-1],
                entry_point=f"{__name__}:make_env",
                vector_entry_point=f"{__name__}:make_vector_env",
                kwargs={"env_id": env_id},
            )
    return ids


def make_env(env_id: str, render_mode: str | None = None, **kwargs: Any) -> gymnasium.Env:
    """The entry point for `gymnasium.make`."""
    return to_env(create(env_id, **kwargs), render_mode=render_mode)


# From this, `gymnasium.make` derives the mode "rgb_array_list".
make_env.metadata = {"render_modes": ["human", "rgb_array"]}  # type: ignore[attr-defined]


def make_vector_env(
    env_id: str,
    num_envs: int,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    arrays: Any = "numpy",
    render_mode: str | None = None,
    max_episode_steps: int | None = None,
    **kwargs: Any,
) -> VectorEnv:
    """The entry point for `gymnasium.make_vec`."""
    env = create(env_id, **kwargs)
    if max_episode_steps not in (None, -1):  # on top of the environment's own, as in `make`
        env = with_limit(env, max_episode_steps)
    return to_vector_env(env, num_envs, autoreset_mode, arrays, render_mode=render_mode)


# The built-in environments that have one agent are known from the start.
for _id in list_envs("enfold"):
    if not create(_id).agents:
        register(_id)
