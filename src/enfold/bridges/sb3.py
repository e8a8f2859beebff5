"""enfold environments as Stable-Baselines3's `VecEnv`."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from enfold._runtime.spaces import join, leaf_space
from enfold._runtime.trees import map_tree, rows_of
from enfold.bridges._stateful.runner import HasRunner, StackRunner, count_instances
from enfold.core import Environment
from enfold.spaces import Discrete

__all__ = ["to_vec_env"]


def to_vec_env(
    env: Environment, num_envs: int | None = None, *, render_mode: str | None = None
) -> VecEnv:
    """Return a `VecEnv` that makes one compiled call a step, and resets only what ended.

    Each info has `TimeLimit.truncated` and, where an episode ended, `terminal_observation`. As SB3
    needs, every choice counts from 0, and an array of choices is a vector. If the environment has
    a mask, `env_method("action_masks")` gives those for the next actions. Under
    `StackAgentsWrapper`, each agent is a row, game by game, and its info says if it is `alive`.

    Args:
        env: One instance, or a batch with one axis; with one agent, or stacked agents.
        num_envs: The number of instances. A batch may leave it out.
        render_mode: "rgb_array" or None.

    Returns:
        The `VecEnv`.
    """
    return _EnfoldVecEnv(env, count_instances(env, num_envs, "to_vec_env"), render_mode)


class _EnfoldVecEnv(HasRunner, VecEnv):
    metadata: dict[str, Any]
    # What is added to an action and taken from an observation, if anything is.
    _action_start: np.ndarray | None = None
    _observed_start: Any = None

    def __init__(self, env: Environment, num_envs: int, render_mode: str | None) -> None:
        self._runner = StackRunner(env, render_mode, num_envs, "SameStep", bridge="to_vec_env")
        self.render_mode = render_mode
        bounds = self._runner.bounds["observation"]
        leaves = map_tree(lambda leaf: leaf_space(leaf, "observation"), bounds)
        starts = map_tree(lambda leaf: int(getattr(leaf, "start", 0)), leaves)
        if any(jax.tree.leaves(starts)):
            self._observed_start = starts
            leaves = map_tree(lambda x, n: spaces.Discrete(x.n) if n else x, leaves, starts)
        actions: Any = self._runner.space("action")
        if isinstance(actions, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            start = np.zeros(actions.shape or (), np.int64) + getattr(actions, "start", 0)
            if start.any() or start.ndim > 1:
                self._action_start, actions = start, _from_zero(actions)
        super().__init__(num_envs * self._runner.batch.rows, join(leaves), actions)
        self.metadata = {**self._runner.metadata, **self.metadata}
        self._result: Any = None

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        first: Any = super().seed(seed)[0]
        self._seeds = [first + row // self._runner.batch.rows for row in range(self.num_envs)]
        return self._seeds

    def reset(self) -> Any:
        if any(self._options):
            warnings.warn("An enfold environment takes no reset options.", stacklevel=2)
        result = self._runner.reset(
            self._seeds[:: self._runner.batch.rows], np.random.default_rng()
        )
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = rows_of(result["info"], np.arange(self.num_envs))
        return self._observed(result["obs"])

    def step_async(self, actions: np.ndarray) -> None:
        if (start := self._action_start) is not None:
            if np.shape(actions) != (shape := (self.num_envs, *self.action_space.shape)):  # type: ignore[misc]
                raise ValueError(f"actions has shape {np.shape(actions)}. Give it {shape}.")
            actions = np.reshape(actions, (self.num_envs, *start.shape)) + start
        self._result = self._runner.step(actions, self._report)

    def _observed(self, obs: Any) -> Any:
        if self._observed_start is None:
            return obs
        return map_tree(lambda x, start: x - start if start else x, obs, self._observed_start)

    def _action_masks(self) -> np.ndarray:
        """For each instance, its choices' masks in one vector, as sb3-contrib takes them."""
        space: Any = self._runner.program.action_space
        masks = self._runner.seen()["info"]["action_mask"]
        if not isinstance(space, Discrete) or (
            space.shape and space.mask_is_joint(masks.shape[1:])
        ):
            raise ValueError(
                f"sb3-contrib takes a mask for each choice of one array, which {space} does not "
                "have. Write FlattenActionWrapper(env, joint=True)."
            )
        exists = np.arange(masks.shape[-1]) < np.reshape(space.n, (-1, 1))
        return masks.reshape(self.num_envs, *exists.shape)[:, exists] != 0

    def step_wait(self) -> Any:
        result, self._result = self._result, None
        if result is None:
            raise RuntimeError("No step is under way. Call step_async(actions) first.")
        return result

    def _report(self, result: dict[str, Any]) -> Any:
        dones = result["terminated"] | result["truncated"]
        infos = rows_of(result["final_info"], np.arange(self.num_envs))
        for info, cut in zip(infos, (dones & ~result["terminated"]).tolist(), strict=True):
            info["TimeLimit.truncated"] = cut
        if (ended := np.flatnonzero(dones)).size:
            finals = rows_of(self._observed(result["final_obs"]), ended)
            firsts = rows_of(result["info"], ended)
            for i, final, first in zip(ended.tolist(), finals, firsts, strict=True):
                infos[i]["terminal_observation"], self.reset_infos[i] = final, first
        rewards = result["reward"].astype(np.float32, copy=False)
        return self._observed(result["obs"]), rewards, dones, infos

    @property
    def _has_masks(self) -> bool:
        return self._runner.program.info.get("action_mask") is not None

    def get_images(self) -> Sequence[np.ndarray | None]:
        frames = self._frames(self.num_envs)
        return [None] * self.num_envs if frames is None else frames

    def close(self) -> None:
        self._runner.env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """An attribute of the enfold environment, once for each instance."""
        if attr_name == "action_masks" and self._has_masks:
            masks = functools.cache(self._action_masks)
            return [lambda i=i: masks()[i] for i in self._get_indices(indices)]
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
            return self._runner.render(self._get_indices(indices))
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def _from_zero(space: Any) -> spaces.Space:
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(int(np.prod(space.shape)))
    return spaces.MultiDiscrete(space.nvec.ravel()) if space.shape else spaces.Discrete(space.n)
