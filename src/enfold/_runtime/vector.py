"""A runner of a batch as a `gymnasium.vector.VectorEnv`."""

import importlib
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv

from .runner import Runner
from .single import seed_for, warn_unused
from .spaces import batch_of
from .trees import Tree, map_tree, rows_of

_NEXT_STEP, _DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED


def read_mode(mode: AutoresetMode | str) -> AutoresetMode:
    """A caller's `autoreset_mode`."""
    values = [known.value for known in AutoresetMode]
    if not isinstance(mode, AutoresetMode) and mode not in values:
        raise ValueError(
            f"autoreset_mode must be an AutoresetMode or one of {values}, got {mode!r}."
        )
    return AutoresetMode(mode)


class BatchEnv(VectorEnv):
    """Gives what the runner gives or, if `arrays` is "torch", takes and gives tensors."""

    _to_arrays: Callable[[Any], Any] | None = None
    _to_tensors: Callable[[Tree], Tree] | None = None

    def __init__(self, runner: Runner, mode: AutoresetMode, arrays: str) -> None:
        if arrays == "torch":
            tensors = importlib.import_module(".tensors", __package__)
            self._to_arrays, self._to_tensors = tensors.to_arrays, tensors.to_tensors
        self._runner, self.autoreset_mode = runner, mode
        self.num_envs = runner.batch.shape[0] * runner.batch.rows
        self.metadata = {**runner.metadata, "autoreset_mode": mode, "jax": arrays == "jax"}
        self.metadata |= {"torch": True} if arrays == "torch" else {}
        self.single_observation_space = runner.space("observation")
        self.single_action_space = runner.space("action")
        self.observation_space = batch_of(self.single_observation_space, self.num_envs)
        self.action_space = batch_of(self.single_action_space, self.num_envs)
        self._all = np.ones(self.num_envs, bool)
        self._waiting = np.zeros(self.num_envs, bool)  # for the caller's reset, with auto-reset off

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
        instances = mask[:: self._runner.batch.rows]
        result = self._runner.reset(self._read_seeds(seed), self.np_random, instances)
        if isinstance(given, numbers.Integral):
            super().reset(seed=int(given))
        self._generator = self.np_random
        self._waiting &= ~mask
        result = self._to_tensors(result) if self._to_tensors else result
        return result["obs"], _with_masks(result["info"], mask)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self.autoreset_mode is _DISABLED and np.count_nonzero(self._waiting):
            raise ResetNeeded(
                f"The episodes of instances {np.flatnonzero(self._waiting)} have ended. Call "
                "reset(options={'reset_mask': terminations | truncations}) first."
            )
        actions = self._to_arrays(actions) if self._to_arrays else actions
        return self._runner.step(actions, self._report)

    def _report(self, result: Tree) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        mode, finals = self.autoreset_mode, None
        if mode is not _NEXT_STEP:
            ended = np.asarray(result["terminated"]) | np.asarray(result["truncated"])
            if mode is _DISABLED:
                self._waiting = ended
            else:
                lent = result.pop("final_obs"), result.pop("final_info")
                finals = self._finals(*lent, ended) if np.count_nonzero(ended) else None
        if self._to_tensors:
            result = self._to_tensors(result)
        infos = _with_masks(result["info"], self._all) if result["info"] else {}
        if finals:
            infos |= finals
        return result["obs"], result["reward"], result["terminated"], result["truncated"], infos

    def _finals(self, obs: Tree, info: Tree, ended: np.ndarray) -> dict[str, Any]:
        indices = ended.nonzero()[0]
        rows, info = self._keep_finals(rows_of(obs, indices), info)
        final_obs = np.empty(self.num_envs, object)
        final_obs[indices] = np.fromiter(rows, object)
        return _with_masks({"final_obs": final_obs, "final_info": info}, ended)

    def _keep_finals(self, rows: list[Tree], info: Tree) -> tuple[list[Tree], Tree]:
        """The last observations of those that ended, and the lent `info`, as results."""
        info = map_tree(np.ndarray.copy, info)
        if convert := self._to_tensors:
            return [convert(map_tree(np.asarray, row)) for row in rows], convert(info)
        return rows, info

    def _read_seeds(self, seed: Any) -> Sequence[int | None]:
        (count,) = self._runner.batch.shape
        if seed is None:
            return [None] * count
        if isinstance(seed, numbers.Integral):
            return range(int(seed), int(seed) + count)
        if not isinstance(seed, Sequence | np.ndarray) or len(seed) != count:
            raise ValueError(
                f"seed must be None, an integer, or a list of {count} of those, one for each "
                f"instance of the environment; got {seed!r}."
            )
        return list(seed)

    def _read_mask(self, mask: Any) -> np.ndarray:
        mask = np.asarray(self._to_arrays(mask) if self._to_arrays else mask)
        if mask.dtype != np.bool_ or mask.shape != (self.num_envs,):
            raise ValueError(
                f"reset_mask must be Booleans of shape ({self.num_envs},), got {mask.dtype} of "
                f"shape {mask.shape}."
            )
        if (games := mask.reshape(-1, self._runner.batch.rows)).any(1).sum() > games.all(1).sum():
            raise ValueError(
                "The agents of a game reset together, so their rows of reset_mask must agree. "
                "Write reset(options={'reset_mask': terminations | truncations})."
            )
        return mask


def _with_masks(info: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """Gymnasium's vector infos: beside each `name`, `_name` says which instances have it."""
    masked = {}
    for name, value in info.items():
        masked[name] = _with_masks(value, mask) if isinstance(value, dict) else value
        masked["_" + name] = mask.copy()
    return masked
