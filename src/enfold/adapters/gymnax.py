"""gymnax: classic control, MinAtar, bsuite and small meta-learning tasks."""

from collections.abc import Mapping
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.environment import Environment as GymnaxEnvironment

from enfold._base import Key, PyTree, needs_package
from enfold.adapters._base import NO_LIMIT, AdapterState, SuiteAdapter, refuse_no_limit
from enfold.adapters._options import check_suite_env, needs_download, resolve_params
from enfold.adapters._spaces import convert_space
from enfold.core import Info
from enfold.spaces import Continuous, Space
from enfold.struct import assign

__all__ = ["GymnaxAdapter", "create", "list_envs"]

# These leave the bounds that they declare.
_TRUE_BOUNDS = {
    "BernoulliBandit-misc": (-np.inf, np.inf),
    "GaussianBandit-misc": (-np.inf, np.inf),
    "MemoryChain-bsuite": (-1.0, np.inf),
    "MetaMaze-misc": (-np.inf, np.inf),
    "MNISTBandit-bsuite": (-1.0, 1.0),
}
_DRAWN_BY_GYMNASIUM = ("Acrobot", "CartPole", "MountainCar", "Pendulum")
_DRAWN_BY_VISUALIZER = ("-MinAtar", "Pong-misc")


class GymnaxAdapter(SuiteAdapter):
    """A gymnax environment: `GymnaxAdapter(*gymnax.make("CartPole-v1"))`.

    Gradients flow through the transitions of every environment that supports them.

    Args:
        suite_env: The suite's environment.
        env_params: The suite's parameters, or a dict of changes to the default ones.
        id: The name that `create` knows, if there is one.
    """

    def __post_init__(self) -> None:
        env = self.suite_env
        check_suite_env(env, GymnaxEnvironment, 'GymnaxAdapter(*gymnax.make("CartPole-v1"))')
        if env.supports_transition_gradients and not env.transition_gradients_enabled:
            assign(self, suite_env=env.with_transition_gradients())
        assign(self, env_params=resolve_params(env.default_params, self.env_params))
        if self.max_steps is None and env.name == "DiscountingChain-bsuite":
            refuse_no_limit(env.name, "scales the observation")

    @property
    def max_steps(self) -> Any:
        return self.env_params.max_steps_in_episode

    @property
    def action_space(self) -> Space:
        with jax.ensure_compile_time_eval():
            return convert_space(self.suite_env.action_space(self._params))

    @property
    def metadata(self) -> Mapping[str, Any]:
        env = self.suite_env
        draws = env.name.startswith(_DRAWN_BY_GYMNASIUM) or env.name.endswith(_DRAWN_BY_VISUALIZER)
        return {} if draws or hasattr(env, "render") else {"render_modes": []}

    def render(self, state: AdapterState) -> np.ndarray:
        import matplotlib.pyplot as plt
        from gymnasium.error import DependencyNotInstalled
        from gymnax.visualize import Visualizer, vis_gym

        from enfold.adapters._figures import take_pixels

        env, inner = self.suite_env, state.suite_state
        if env.name.startswith(_DRAWN_BY_GYMNASIUM):
            with needs_package(f"Rendering {env.name}", "pygame-ce"):
                try:
                    return vis_gym.render_gym_frame(env.name, inner, self._params)
                except DependencyNotInstalled as error:
                    raise ModuleNotFoundError(name="pygame") from error
        with plt.ioff():
            if env.name.endswith(_DRAWN_BY_VISUALIZER):
                visualizer = Visualizer(env, self._params, [inner])
                visualizer.init()
                return take_pixels(visualizer.fig)
            if hasattr(env, "render"):
                return take_pixels(env.render(inner, self._params)[0])
        raise NotImplementedError(f"gymnax has no renderer for {env.name}.")

    @property
    def _params(self) -> PyTree:
        if self.max_steps is None:
            return self.env_params.replace(max_steps_in_episode=NO_LIMIT)
        return self.env_params

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        obs, state = self.suite_env.reset_env(key, self._params)
        return state, Info(obs, 0, False)

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        env, params = self.suite_env, self._params
        obs, state, reward, terminated, extras = env.step_env(key, state, action, params)
        truncated = env.is_truncated(state, params)
        return state, Info(obs, jnp.reshape(reward, ()), terminated, truncated, suite=extras)

    def step_count(self, state: PyTree) -> jax.Array | None:
        return getattr(state, "time", None)

    def observation_bounds(self) -> Space:
        if self.suite_env.name in _TRUE_BOUNDS:
            return Continuous(*_TRUE_BOUNDS[self.suite_env.name])
        return convert_space(self.suite_env.observation_space(self._params))


def list_envs() -> list[str]:
    """gymnax's ids, with any that were added by `gymnax.register`.

    Returns:
        Names for `create`.
    """
    return list(gymnax.registered_envs)


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: Any = None,
) -> GymnaxAdapter:
    """Build an environment; `env_kwargs` go to `gymnax.make`.

    Args:
        name: One of `list_envs()`.
        env_kwargs: Arguments for the environment's constructor.
        max_steps: The time limit, or None. By default it is the environment's own.
        env_params: As for `GymnaxAdapter`.

    Returns:
        The adapter.
    """
    env_id = f"gymnax::{name}"
    remedy = "Allow gymnax to download them, or put the four .gz files in /tmp/mnist."
    with needs_download(name == "MNISTBandit-bsuite", env_id, "the MNIST images", remedy):
        env, default = gymnax.make(name, **(env_kwargs or {}))
    params = resolve_params(default, env_params, max_steps_in_episode=max_steps)
    return GymnaxAdapter(env, params, id=env_id)
