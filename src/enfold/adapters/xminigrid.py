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

from enfold.adapters._base import AdapterState, SuiteAdapter, refuse_no_limit
from enfold.adapters._options import check_suite_env, refuse_hidden_reset, resolve_params
from enfold.adapters._spaces import box
from enfold.arrays import Key, is_default
from enfold.core.info import Info
from enfold.spaces import Discrete, Space
from enfold.struct import PyTree

__all__ = ["XMiniGridAdapter", "create", "list_envs"]


class XMiniGridAdapter(SuiteAdapter):
    """An xminigrid environment: `XMiniGridAdapter(*xminigrid.make("MiniGrid-Empty-5x5"))`.

    `env_params` is the suite's parameters, or a dict of changes to the default ones. An XLand
    environment has no goal until they hold a `ruleset`.
    """

    def __post_init__(self) -> None:
        env = self.suite_env
        example = 'XMiniGridAdapter(*xminigrid.make("MiniGrid-Empty-5x5"))'
        check_suite_env(env, XMiniGridEnvironment, example)
        refuse_hidden_reset(env, (wrappers.GymAutoResetWrapper, wrappers.DmEnvAutoResetWrapper))
        self._set(env_params=resolve_params(env.default_params(), self.env_params))
        if self.max_steps is None:
            refuse_no_limit(self.id or type(env).__name__, "scales every reward")

    @property
    def max_steps(self) -> Any:
        return self.env_params.max_steps

    @property
    def action_space(self) -> Space:
        return Discrete(self.suite_env.num_actions(self.env_params))

    def render(self, state: AdapterState) -> np.ndarray:
        params = self.env_params.replace(render_mode="rgb_array")
        return np.asarray(self.suite_env.render(params, _timestep(state.suite_state)), np.uint8)

    def _suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        timestep = self.suite_env.reset(self.env_params, key)
        return timestep.state, Info(timestep.observation, 0, False)

    def _suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        timestep = self.suite_env.step(self.env_params, _timestep(state), action)
        terminated = timestep.last() & (timestep.discount == 0)
        info = Info(timestep.observation, timestep.reward, terminated, timestep.last(), suite={})
        return timestep.state, info

    def _clock(self, state: PyTree) -> jax.Array:
        return state.step_num

    def _observation_bounds(self) -> Space | None:
        if isinstance(self.suite_env, wrappers.Wrapper):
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
    params = resolve_params(default, env_params)
    if not is_default(max_steps):
        params = params.replace(max_steps=max_steps)
    return XMiniGridAdapter(env, params, id=f"xminigrid::{name}")
