"""jaxued: mazes for unsupervised environment design."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxued.environments import Maze, MazeRenderer, UnderspecifiedEnv
from jaxued.environments.maze import Level, make_level_generator
from jaxued.environments.maze.level import prefabs

from enfold._base import Key, PyTree, fix_dtypes
from enfold.adapters._shared.attributes import bind
from enfold.adapters._shared.base import AdapterState, created, refuse_no_limit
from enfold.adapters._shared.held import Held
from enfold.adapters._shared.limits import ParamsAdapter
from enfold.adapters._shared.options import check_suite_env, resolve_params
from enfold.adapters._shared.own import FAR_LIMIT, step_with_timeouts
from enfold.core import Info
from enfold.spaces import Continuous, Discrete, PyTreeSpace, Space
from enfold.struct import assign, static_field

__all__ = ["JaxUedAdapter", "create", "list_envs"]

_WALLS = 25


class JaxUedAdapter(ParamsAdapter):
    """A jaxued `UnderspecifiedEnv`, which plays one level, or a new random maze in each episode.

    Args:
        suite_env: The environment. Its auto-reset and auto-replay wrappers are dropped.
        level: The level of every episode. Another of the same size needs no new compilation.
        num_walls: How many walls a random maze has at most, where there is no `level`.
    """

    level: PyTree = None
    num_walls: int = static_field(default=_WALLS, kw_only=True)

    _no_limit = FAR_LIMIT

    def __post_init__(self) -> None:
        check_suite_env(self.suite_env, UnderspecifiedEnv, "JaxUedAdapter(Maze())")
        while type(self.suite_env).__module__.startswith("jaxued.wrappers"):
            assign(self, suite_env=self.suite_env._env)
        env = self.suite_env
        assign(
            self,
            env_params=resolve_params(env.default_params, self.env_params),
            level=fix_dtypes(self.level),
        )
        if self.level is None and not isinstance(env, Maze):
            raise ValueError(
                f"{type(env).__name__} needs a level. Write JaxUedAdapter(env, params, level)."
            )
        if self.max_steps is None and getattr(env, "penalize_time", False):
            refuse_no_limit(self.id or type(env).__name__, "scales the reward")

    def observation_bounds(self) -> Space | None:
        if not isinstance(self.suite_env, Maze):
            return None
        return PyTreeSpace((Continuous(0, 1 if self.suite_env.normalize_obs else 10), Discrete(4)))

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        env, level = self.suite_env, self.level
        if level is None:
            level = make_level_generator(env.max_height, env.max_width, self.num_walls)(key)
        obs, state = bind(env, {}).reset_to_level(key, level, self._params)
        return state, Info(obs, 0, False)

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        def step(params: PyTree) -> tuple[PyTree, Info]:
            env = bind(self.suite_env, {})
            obs, after, reward, done, extras = env.step(key, state, action, params)
            return after, Info(obs, reward, done, suite=extras)

        return step_with_timeouts(self, step, self._params, self._with_limit(FAR_LIMIT))

    def render(self, state: AdapterState) -> np.ndarray:
        if not isinstance(self.suite_env, Maze):
            return super().render(state)
        return np.asarray(
            _renderer(vars(self)["suite_env"]).render_state(state.suite_state, None), np.uint8
        )


@functools.lru_cache(maxsize=8)
def _renderer(env: Held) -> MazeRenderer:
    return MazeRenderer(env.value, tile_size=16)


def list_envs() -> list[str]:
    """jaxued's fixed mazes, and its generator, `random`."""
    return [*prefabs, "random"]


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: Any = None,
) -> JaxUedAdapter:
    """Build a maze. `env_kwargs` go to `Maze`; the generator also takes `num_walls`."""
    options = dict(env_kwargs or {})
    walls, env = options.pop("num_walls", _WALLS), Maze(**options)
    level = (
        None
        if name == "random"
        else Level.from_str(prefabs[name]).pad_to_shape(env.max_width, env.max_height)
    )
    params = resolve_params(env.default_params, env_params, max_steps_in_episode=max_steps)
    return created(
        JaxUedAdapter(env, params, level, num_walls=walls, id=f"jaxued::{name}"), options
    )
