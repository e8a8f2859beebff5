"""xminigrid: XLand-MiniGrid's rule-driven worlds, and its ports of MiniGrid."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xminigrid
from xminigrid import wrappers
from xminigrid.core.constants import NUM_COLORS, NUM_TILES
from xminigrid.environment import Environment as XMiniGridEnvironment
from xminigrid.types import StepType, TimeStep

from enfold._base import Key, PyTree
from enfold.adapters._shared.base import AdapterState, created, refuse_no_limit
from enfold.adapters._shared.limits import ParamsAdapter
from enfold.adapters._shared.options import (
    check_suite_env,
    layers,
    refuse_hidden_reset,
    resolve_params,
)
from enfold.adapters._shared.own import own_methods, step_with_timeouts, without_hidden_reset
from enfold.adapters._shared.spaces import box
from enfold.core import Info
from enfold.spaces import Discrete, Space
from enfold.struct import assign

__all__ = ["XMiniGridAdapter", "create", "list_envs"]


class XMiniGridAdapter(ParamsAdapter):
    """An xminigrid environment: `XMiniGridAdapter(*xminigrid.make("MiniGrid-Empty-5x5"))`.

    An XLand environment has no goal until they hold a `ruleset`.
    """

    _limit_name = "max_steps"

    def __post_init__(self) -> None:
        env = self.suite_env
        example = 'XMiniGridAdapter(*xminigrid.make("MiniGrid-Empty-5x5"))'
        check_suite_env(env, XMiniGridEnvironment, example)
        refuse_hidden_reset(env, (wrappers.GymAutoResetWrapper, wrappers.DmEnvAutoResetWrapper))
        assign(self, env_params=resolve_params(env.default_params(), self.env_params))
        if self.max_steps is None:
            refuse_no_limit(self.id or type(env).__name__, "scales every reward")

    @property
    def action_space(self) -> Space:
        return Discrete(self.suite_env.num_actions(self.env_params))

    def render(self, state: AdapterState) -> np.ndarray:
        params = self.env_params.replace(render_mode="rgb_array")
        return np.asarray(self.suite_env.render(params, _timestep(state.suite_state)), np.uint8)

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        timestep = self.suite_env.reset(self.env_params, key)
        return timestep.state, Info(timestep.observation, 0, False)

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        def step(params: PyTree) -> tuple[PyTree, Info]:
            env = without_hidden_reset(self.suite_env, "xminigrid")
            after = env.step(params, _timestep(state), action)
            terminated = after.last() & (after.discount == 0)
            info = Info(after.observation, after.reward, terminated, after.last(), suite={})
            return after.state, info

        # A user's own step may give its timeouts the discount 0.
        has_own_step = any(own_methods(x, "xminigrid", "step") for x in layers(self.suite_env))
        later = self._with_limit(self.max_steps + 1) if has_own_step else None
        return step_with_timeouts(self, step, self.env_params, later)

    def step_count(self, state: PyTree) -> jax.Array:
        return state.step_num

    def observation_bounds(self) -> Space | None:
        env = self.suite_env
        if isinstance(env, wrappers.Wrapper) or own_methods(env, "xminigrid", "step", "reset"):
            return None
        shape = self.suite_env.observation_shape(self.env_params)
        return box(0, [NUM_TILES - 1, NUM_COLORS - 1], shape, np.uint8)


def _timestep(state: PyTree) -> Any:
    """The suite's methods take a whole time step, and read only its state."""
    return TimeStep(state, StepType.MID, jnp.zeros(()), jnp.ones(()), None)


def list_envs() -> list[str]:
    """xminigrid's ids, with any that were added by `xminigrid.register`."""
    return list(xminigrid.registered_environments())


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: Any = None,
) -> XMiniGridAdapter:
    """Build an environment; `env_kwargs`, such as `ruleset`, go to `xminigrid.make`."""
    env, default = xminigrid.make(name, **(env_kwargs or {}))
    params = resolve_params(default, env_params, max_steps=max_steps)
    return created(XMiniGridAdapter(env, params, id=f"xminigrid::{name}"))  # It has no settings.
