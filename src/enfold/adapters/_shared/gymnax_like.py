"""Environments with gymnax's methods. A user's class may have them without gymnax itself."""

import inspect
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, is_traced, needs_package
from enfold.adapters._shared.attributes import bind
from enfold.adapters._shared.base import AdapterState, refuse_no_limit
from enfold.adapters._shared.limits import ParamsAdapter
from enfold.adapters._shared.options import check_suite_env, layers, resolve_params
from enfold.adapters._shared.own import (
    FAR_LIMIT,
    innermost,
    is_own,
    own_methods,
    require_is_timeout,
    step_with_timeouts,
    step_without_reset,
)
from enfold.adapters._shared.spaces import convert_space
from enfold.adapters._shared.state import is_suites_own
from enfold.core import Info
from enfold.spaces import Continuous, Space
from enfold.struct import assign

_REPORTED = ("terminated", "truncated", "final_observation")  # by Info, and so no extras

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


class GymnaxAdapter(ParamsAdapter):
    """A gymnax environment: `GymnaxAdapter(*gymnax.make("CartPole-v1"))`.

    It may be a class of your own, with six values from `step` or the old five, and it may be
    inside gymnax's wrappers. Gradients flow through the transitions of every environment that
    supports them.
    """

    def __post_init__(self) -> None:
        env = self.suite_env
        check_suite_env(
            env, object if is_gymnax_like(env) else (), 'GymnaxAdapter(*gymnax.make("CartPole-v1"))'
        )
        has_switch = hasattr(type(env), "with_transition_gradients")
        if (
            has_switch
            and env.supports_transition_gradients
            and not env.transition_gradients_enabled
        ):
            assign(self, suite_env=env.with_transition_gradients())
        default = getattr(env, "default_params", None)
        assign(self, env_params=resolve_params(default, self.env_params))
        if isinstance(self.max_steps, float) and self.max_steps.is_integer():
            assign(self, env_params=self._with_limit(int(self.max_steps)))
        if self.max_steps is None and self._name == "DiscountingChain-bsuite":
            refuse_no_limit(self._name, "scales the observation")

    @property
    def metadata(self) -> Mapping[str, Any]:
        env = self.suite_env
        draws = self._name.startswith(_DRAWN_BY_GYMNASIUM) or self._name.endswith(
            _DRAWN_BY_VISUALIZER
        )
        modes: dict[str, Any] = {} if draws or hasattr(env, "render") else {"render_modes": []}
        return {**super().metadata, **modes}

    def render(self, state: AdapterState) -> np.ndarray:
        if self.metadata.get("render_modes") == []:
            raise NotImplementedError(f"gymnax has no renderer for {self._name}.")
        import matplotlib.pyplot as plt
        from gymnasium.error import DependencyNotInstalled
        from gymnax.visualize import Visualizer, vis_gym

        from enfold.adapters._shared.figures import take_pixels

        env, inner = self.suite_env, innermost(state.suite_state)
        if self._name.startswith(_DRAWN_BY_GYMNASIUM):
            with needs_package(f"Rendering {self._name}", "pygame-ce"):
                try:
                    return vis_gym.render_gym_frame(self._name, inner, self._params)
                except DependencyNotInstalled as error:
                    raise ModuleNotFoundError(name="pygame") from error
        with plt.ioff():
            if self._name.endswith(_DRAWN_BY_VISUALIZER):
                visualizer = Visualizer(env, self._params, [inner])
                visualizer.init()
                return take_pixels(visualizer.fig)
            return take_pixels(env.render(inner, self._params)[0])

    @property
    def _name(self) -> str:
        return getattr(self.suite_env, "name", type(self.suite_env).__name__)

    @property
    def _calls_step(self) -> bool:
        """Whether a wrapper or an override has a part in the step, beside `step_env`."""
        env = self.suite_env
        return len(list(layers(env))) > 1 or bool(own_methods(env, "gymnax", "step", "reset"))

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        env = self.suite_env
        obs, state = (bind(env, {}).reset if self._calls_step else env.reset_env)(key, self._params)
        return state, Info(obs, 0, False)

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        env = self.suite_env
        # Before gymnax 1.0, a step's one flag covered the time limit too.
        is_current = hasattr(env, "is_truncated") and not is_own(env, "gymnax")
        later = None
        if self.max_steps is not None and (self._calls_step or not is_current):
            # A static limit may set a size.
            later = self._with_limit(FAR_LIMIT if is_traced(self.max_steps) else self.max_steps + 1)
        return step_with_timeouts(
            self, lambda params: self._step(params, key, state, action), self._params, later
        )

    def _step(self, params: PyTree, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        env, state = self.suite_env, jax.tree.map(lambda x: x, state)
        if self._calls_step:
            result = step_without_reset(env, "reset_env", key, state, action, params)
        else:
            result = env.step_env(key, state, action, params)
        obs, state, reward, terminated, *truncated, extras = result
        if not truncated:  # The adapter applies the limit itself, with or without a `state.time`.
            has_own = own_methods(env, "gymnax", "is_truncated")
            if not (has_own or hasattr(params, self._limit_name)):
                require_is_timeout(self)
            truncated = [env.is_truncated(state, params) if has_own else False]
        if self._calls_step:
            extras = {name: x for name, x in extras.items() if name not in _REPORTED}
        return state, Info(obs, jnp.reshape(reward, ()), terminated, truncated[0], suite=extras)

    def step_count(self, state: PyTree) -> jax.Array | None:
        return getattr(state, "time", None) if is_suites_own(state) else None

    def observation_bounds(self) -> Space:
        if self._name in _TRUE_BOUNDS:
            return Continuous(*_TRUE_BOUNDS[self._name])
        return convert_space(self.suite_env.observation_space(self._params))


def is_gymnax_like(env: Any) -> bool:
    """Whether an object has gymnax's methods, whatever it subclasses."""
    steps = any(all(hasattr(env, name + end) for name in ("reset", "step")) for end in ("", "_env"))
    spaces = (getattr(env, name, None) for name in ("observation_space", "action_space"))
    return steps and not isinstance(env, type) and all(map(inspect.ismethod, spaces))
