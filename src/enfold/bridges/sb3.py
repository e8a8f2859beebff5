"""enfold environments as Stable-Baselines3's `VecEnv`."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from enfold.bridges._runner import HasRunner, count_instances, single_agent_runner
from enfold.bridges._trees import rows_of
from enfold.core import Environment

__all__ = ["to_vec_env"]


def to_vec_env(
    env: Environment, num_envs: int | None = None, *, render_mode: str | None = None
) -> VecEnv:
    """Return a `VecEnv` that makes one compiled call a step, and resets only what ended.

    Each info has `TimeLimit.truncated` and, where an episode ended, `terminal_observation`.

    Args:
        env: One instance, or a batch with one axis; with one agent.
        num_envs: The number of instances. A batch may leave it out.
        render_mode: "rgb_array" or None.

    Returns:
        The `VecEnv`.
    """
    return _EnfoldVecEnv(env, count_instances(env, num_envs, "to_vec_env"), render_mode)


class _EnfoldVecEnv(HasRunner, VecEnv):
    metadata: dict[str, Any]

    def __init__(self, env: Environment, num_envs: int, render_mode: str | None) -> None:
        self._runner = single_agent_runner(env, "to_vec_env", render_mode, num_envs, "SameStep")
        self.render_mode = render_mode
        super().__init__(num_envs, self._runner.space("observation"), self._runner.space("action"))
        self.metadata = {**self._runner.metadata, **self.metadata}
        self._result: dict[str, Any] | None = None

    def reset(self) -> Any:
        if any(self._options):
            warnings.warn("An enfold environment takes no reset options.", stacklevel=2)
        result = self._runner.reset(self._seeds, np.random.default_rng())
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = rows_of(result["info"], np.arange(self.num_envs))
        return result["obs"]

    def step_async(self, actions: np.ndarray) -> None:
        self._result = self._runner.step(actions)

    def step_wait(self) -> Any:
        result, self._result = self._result, None
        if result is None:
            raise RuntimeError("No step is under way. Call step_async(actions) first.")
        dones = result["terminated"] | result["truncated"]
        infos = rows_of(result["final_info"], np.arange(self.num_envs))
        for info, cut in zip(infos, (dones & ~result["terminated"]).tolist(), strict=True):
            info["TimeLimit.truncated"] = cut
        if (ended := np.flatnonzero(dones)).size:
            finals, firsts = rows_of(result["final_obs"], ended), rows_of(result["info"], ended)
            for i, final, first in zip(ended.tolist(), finals, firsts, strict=True):
                infos[i]["terminal_observation"], self.reset_infos[i] = final, first
        return result["obs"], result["reward"].astype(np.float32, copy=False), dones, infos

    def get_images(self) -> Sequence[np.ndarray | None]:
        frames = self._frames(self.num_envs)
        return [None] * self.num_envs if frames is None else frames

    def close(self) -> None:
        self._runner.env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """An attribute of the enfold environment, once for each instance."""
        own = attr_name in ("render_mode", "observation_space", "action_space")
        value = getattr(self if own else self._runner.env, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Change a parameter of all instances, which compiles the step again."""
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise ValueError(
                "The instances share their parameters, so set_attr takes no indices. "
                "For parameters that differ, pass a VmapEnvsWrapper to to_vec_env."
            )
        self._runner.replace(**{attr_name: value})

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call `render`, or a method of the enfold environment, for each instance."""
        if method_name == "render":
            return self._runner.render(list(self._get_indices(indices)))
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
