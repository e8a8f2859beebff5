"""brax: differentiable rigid-body physics."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from brax import envs
from brax.envs.wrappers import training

from enfold._base import is_default
from enfold.adapters._shared.base import AdapterState, created
from enfold.adapters._shared.options import check_suite_env, refuse_hidden_reset
from enfold.adapters._shared.physics import PhysicsAdapter, draw_scene
from enfold.struct import assign

__all__ = ["BraxAdapter", "create", "list_envs"]

_USUAL_LIMIT = 1000
TRAINING_WRAPPERS = (
    training.AutoResetWrapper,
    training.EpisodeWrapper,
    training.VmapWrapper,
    training.DomainRandomizationVmapWrapper,
)


class BraxAdapter(PhysicsAdapter):
    """A `brax.envs.Env`. Gradients flow from observations and rewards to actions and parameters.

    Of an environment from `brax.envs.create`, the auto-reset is dropped, and the episode length
    and action repeat are kept. brax's metrics are `info.suite`.

    Args:
        env_params: The physical system as `sys`, and the reward weights and healthy ranges.
        max_steps: The time limit: 1,000 of brax's steps, unless the environment has its own.
        action_repeat: brax's steps in one of enfold's.
    """

    def __post_init__(self) -> None:
        env, length, repeat = self.suite_env, _USUAL_LIMIT, 1
        check_suite_env(env, envs.Env, 'BraxAdapter(brax.envs.get_environment("ant"))')
        if isinstance(env, training.AutoResetWrapper):
            env = env.env
        if isinstance(env, training.EpisodeWrapper):
            env, length, repeat = env.env, env.episode_length, env.action_repeat
            assign(self, is_timeout=self.is_timeout or False)  # The wrapper keeps the clock.
        refuse_hidden_reset(env, TRAINING_WRAPPERS)
        if env is not self.suite_env:
            assign(self, suite_env=env)
        if self.action_repeat is None:
            assign(self, action_repeat=repeat)
        if is_default(self.max_steps):
            assign(self, max_steps=self._steps_in(length))
        super().__post_init__()

    def _param_names(self) -> Iterable[str]:
        return (
            *("sys", "reset_noise_scale", "forward_reward_weight", "ctrl_cost_weight"),
            *("healthy_reward", "healthy_z_range", "healthy_angle_range", "healthy_state_range"),
        )

    def render(self, state: AdapterState) -> np.ndarray:
        if not hasattr(self.suite_env, "sys"):
            return super().render(state)
        model = self.suite_env.sys.mj_model
        return draw_scene(self.suite_env, model, state.suite_state.pipeline_state)


def list_envs() -> list[str]:
    """The names that brax registers."""
    return list(envs._envs)


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: Mapping[str, Any] | None = None,
) -> BraxAdapter:
    """Build an environment. `env_kwargs`, such as `backend`, go to `brax.envs.create`."""
    kwargs = dict(env_kwargs or {})
    if kwargs.get("episode_length", _USUAL_LIMIT) is None:
        # Without a length, brax would also leave out the action repeat.
        del kwargs["episode_length"]
        max_steps = None if is_default(max_steps) else max_steps
    env = BraxAdapter(envs.create(name, **kwargs), env_params, max_steps, id=f"brax::{name}")
    return created(env, name, kwargs, factory=envs._envs[name])
