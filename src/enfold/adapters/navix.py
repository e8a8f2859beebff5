"""navix: MiniGrid's grid worlds."""

from collections.abc import Mapping
from typing import Any

import jax
import navix
import numpy as np
from navix import observations
from navix.rendering.cache import RenderingCache

from enfold._base import Key, PyTree, is_traced
from enfold.adapters._shared.base import AdapterState, created, refuse_no_limit
from enfold.adapters._shared.limits import ParamsAdapter
from enfold.adapters._shared.options import check_suite_env, resolve_params
from enfold.adapters._shared.own import refuse_overrides
from enfold.adapters._shared.spaces import box
from enfold.core import Info
from enfold.spaces import Space
from enfold.struct import FrozenPyTreeNode, assign

__all__ = ["NavixAdapter", "NavixParams", "create", "list_envs"]

_CATEGORICAL = (observations.categorical, observations.categorical_first_person)
_WALL, _OFF_GRID = -1, 100  # Those two show these, though navix's own space has neither.
_WITHOUT_PIXELS = (
    observations.none,
    *_CATEGORICAL,
    observations.symbolic,
    observations.symbolic_first_person,
)


class NavixParams(FrozenPyTreeNode):
    """The numbers that navix's step reads from its environment object, as leaves.

    Attributes:
        max_steps: The time limit, or None.
        penalty_coeff: How much of the reward is lost with time.
    """

    max_steps: Any
    penalty_coeff: Any


class NavixAdapter(ParamsAdapter):
    """A navix environment: `NavixAdapter(navix.make("Navix-Empty-5x5-v0"))`.

    `state.suite_state` is navix's `Timestep`, less the observation, which is `info.obs`, and less
    the rendering cache unless observations are pixels.
    """

    _limit_name = "max_steps"

    def __post_init__(self) -> None:
        env = self.suite_env
        check_suite_env(env, navix.Environment, 'NavixAdapter(navix.make("Navix-Empty-5x5-v0"))')
        refuse_overrides(env, "navix", step="_step")
        params = resolve_params(NavixParams(env.max_steps, env.penalty_coeff), self.env_params)
        assign(self, env_params=params)
        penalty = params.penalty_coeff
        if self.max_steps is None and (is_traced(penalty) or np.any(penalty)):
            refuse_no_limit(self.id or type(env).__name__, "scales the penalty in the reward")

    @property
    def action_space(self) -> Space:
        return _convert(self.suite_env.action_space)

    def render(self, state: AdapterState) -> np.ndarray:
        return np.array(_draw(state.suite_state.state), np.uint8)

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        timestep = self._configured.reset(key)
        return self._slim(timestep), Info(timestep.observation, 0, False)

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        # The public step traces a reset even when auto-reset is disabled.
        timestep = self._configured._step(state, action)
        return self._slim(timestep), Info(
            timestep.observation,
            timestep.reward,
            timestep.is_termination(),
            timestep.is_truncation(),
            suite=timestep.info,
        )

    @property
    def _configured(self) -> Any:
        return self.suite_env.replace(**vars(self._params))

    def _slim(self, timestep: Any) -> PyTree:
        """Drop what no step reads. The cache is a picture of the grid: most of the state's size."""
        state = timestep.state
        if self.suite_env.observation_fn in _WITHOUT_PIXELS:
            state = state.replace(cache=None)
        return timestep.replace(observation=None, state=state)

    def step_count(self, state: PyTree) -> jax.Array:
        return state.t

    def observation_bounds(self) -> Space:
        declared: Any = _convert(self.suite_env.observation_space)
        if self.suite_env.observation_fn not in _CATEGORICAL:
            return declared
        is_cropped = self.suite_env.observation_fn is observations.categorical_first_person
        high = np.maximum(declared.high, _OFF_GRID) if is_cropped else declared.high
        return box(np.minimum(declared.low, _WALL), high, declared.shape, declared.dtype)


def _convert(space: Any) -> Space:
    return box(space.minimum, space.maximum, space.shape, space.dtype)


@jax.jit
def _draw(state: Any) -> jax.Array:
    return observations.rgb(state.replace(cache=state.cache or RenderingCache.init(state.grid)))


def list_envs() -> list[str]:
    """navix's ids, with any that were added by `navix.register_env`."""
    return list(navix.registry())


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: Any = None,
) -> NavixAdapter:
    """Build an environment; `env_kwargs` go to `navix.make`."""
    env = navix.make(name, **(env_kwargs or {}))
    params = resolve_params(
        NavixParams(env.max_steps, env.penalty_coeff), env_params, max_steps=max_steps
    )
    adapter = NavixAdapter(env, params, id=f"navix::{name}")
    return created(adapter, name, env_kwargs, observations.RADIUS, factory=navix.registry()[name])
