"""A batch as a `gymnasium.vector.VectorEnv`."""

import numbers
from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from enfold.bridges._runner import HasRunner, count_instances, single_agent_runner
from enfold.bridges._spaces import in_order
from enfold.bridges._trees import rows_of
from enfold.bridges.gymnasium._env import seed_for, warn_unused
from enfold.core import Environment


def to_vector_env(
    env: Environment,
    num_envs: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    arrays: Literal["numpy", "jax"] = "numpy",
    *,
    render_mode: str | None = None,
) -> VectorEnv:
    """Return a `VectorEnv` that makes one compiled call a step, and resets only what ended.

    Instance `i` plays the episodes that `to_env(env)` plays from the seed `seed + i`.

    Args:
        env: One instance, or a batch with one axis; with one agent.
        num_envs: The number of instances. A batch may leave it out.
        autoreset_mode: Any `AutoresetMode`, or its value.
        arrays: Whether results are NumPy arrays or stay on the device.
        render_mode: "rgb_array" or None.

    Returns:
        The `VectorEnv`.
    """
    num_envs = count_instances(env, num_envs, "to_vector_env")
    if arrays not in ("numpy", "jax"):
        raise ValueError(f"arrays must be 'numpy' or 'jax', got {arrays!r}.")
    values = [mode.value for mode in AutoresetMode]
    if not isinstance(autoreset_mode, AutoresetMode) and autoreset_mode not in values:
        raise ValueError(
            f"autoreset_mode must be an AutoresetMode or one of {values}, got {autoreset_mode!r}."
        )
    return EnfoldVectorEnv(env, num_envs, AutoresetMode(autoreset_mode), arrays, render_mode)


class EnfoldVectorEnv(HasRunner, VectorEnv):
    """What `to_vector_env` returns."""

    def __init__(
        self,
        env: Environment,
        num_envs: int,
        mode: AutoresetMode,
        arrays: str,
        render_mode: str | None,
    ) -> None:
        self._for_host = arrays == "numpy"
        self._runner = single_agent_runner(
            env, "to_vector_env", render_mode, num_envs, mode.value, self._for_host
        )
        self.num_envs, self.autoreset_mode, self.render_mode = num_envs, mode, render_mode
        self.metadata = {**self._runner.metadata, "autoreset_mode": mode, "jax": not self._for_host}
        self.single_observation_space = self._runner.space("observation")
        self.single_action_space = self._runner.space("action")
        self.observation_space = _batch_of(self.single_observation_space, num_envs)
        self.action_space = _batch_of(self.single_action_space, num_envs)
        self._all = np.ones(num_envs, bool)
        self._waiting = np.zeros(num_envs, bool)  # for the caller's reset, with auto-reset off

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        given, options = seed, dict(options or {})
        mask = self._read_mask(options.pop("reset_mask", self._all))
        warn_unused(options)
        seed = seed_for(self, seed) if mask.all() else seed
        result = self._runner.reset(self._read_seeds(seed), self.np_random, mask)
        if isinstance(given, numbers.Integral):
            super().reset(seed=int(given))
        self._generator = self.np_random
        self._waiting &= ~mask
        return result["obs"], _with_masks(result["info"], mask)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        manual = self.autoreset_mode is AutoresetMode.DISABLED
        if manual and self._waiting.any():
            raise ResetNeeded(
                f"The episodes of instances {np.flatnonzero(self._waiting)} have ended. Call "
                "reset(options={'reset_mask': terminations | truncations}) first."
            )
        result = self._runner.step(actions)
        terminated, truncated = result["terminated"], result["truncated"]
        infos = _with_masks(result["info"], self._all)
        if self.autoreset_mode is not AutoresetMode.NEXT_STEP:
            ended = np.asarray(terminated) | np.asarray(truncated)
            if manual:
                self._waiting = ended
            elif ended.any():
                infos |= self._finals(result, ended)
        return result["obs"], result["reward"], terminated, truncated, infos

    def _finals(self, result: dict[str, Any], ended: np.ndarray) -> dict[str, Any]:
        indices = np.flatnonzero(ended)
        rows = rows_of(result["final_obs"], indices)
        final_obs = np.empty(self.num_envs, object)
        final_obs[indices] = np.fromiter(rows if self._for_host else jax.device_put(rows), object)
        return _with_masks({"final_obs": final_obs, "final_info": result["final_info"]}, ended)

    def _read_seeds(self, seed: Any) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if isinstance(seed, numbers.Integral):
            return range(int(seed), int(seed) + self.num_envs)
        if not isinstance(seed, Sequence | np.ndarray) or len(seed) != self.num_envs:
            raise ValueError(
                f"seed must be None, an integer, or a list of {self.num_envs} of those; "
                f"got {seed!r}."
            )
        return list(seed)

    def _read_mask(self, mask: Any) -> np.ndarray:
        mask = np.array(mask)
        if mask.dtype != np.bool_ or mask.shape != (self.num_envs,):
            raise ValueError(
                f"reset_mask must be Booleans of shape ({self.num_envs},), got {mask.dtype} of "
                f"shape {mask.shape}."
            )
        return mask

    def render(self) -> tuple[Any, ...] | None:
        frames = self._frames(self.num_envs)
        return tuple(frames) if frames else None

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """For each instance, `render`, or an attribute or method of the enfold environment."""
        if name == "render":
            return self.render() or (None,) * self.num_envs
        if name in ("init", "reset", "step"):
            raise ValueError(f"The instances {name} together. Use this bridge's reset or step.")
        own = f"single_{name}" if name in ("observation_space", "action_space") else name
        is_own = own != name or name in ("render_mode", "metadata", "spec")
        value = getattr(self, own) if is_own else getattr(self._runner.env, name)
        return tuple(value(*args, **kwargs) if callable(value) else value for _ in self._all)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """As `call`, with no arguments."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Change a parameter, to one value or a list of equal ones. The step compiles again."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs or not all(np.array_equal(x, values[0]) for x in values):
            raise ValueError(
                f"The instances share their parameters, so give one value or {self.num_envs} equal "
                "ones. For parameters that differ, pass a VmapEnvsWrapper to to_vector_env."
            )
        self._runner.replace(**{name: values[0]})

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self, "_runner"):
            self._runner.env.close()


def _batch_of(space: spaces.Space, size: int) -> spaces.Space:
    """Gymnasium's `batch_space`, which keeps the order of keys."""
    if isinstance(space, spaces.Dict):
        return in_order([(name, _batch_of(part, size)) for name, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(_batch_of(part, size) for part in space)
    return batch_space(space, size)


def _with_masks(info: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """Gymnasium's vector infos: beside each `name`, `_name` says which instances have it."""
    masked = {}
    for name, value in info.items():
        masked[name] = _with_masks(value, mask) if isinstance(value, dict) else value
        masked[f"_{name}"] = mask.copy()
    return masked
