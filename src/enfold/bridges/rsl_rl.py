"""enfold environments as rsl_rl's `VecEnv`."""

from typing import Any, Self

import numpy as np
import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict

from enfold._base import PyTree
from enfold._runtime.spaces import Bounds
from enfold._runtime.tensors import to_arrays, torch_generator
from enfold._runtime.trees import leaves_by_path
from enfold.bridges._stateful.runner import HasRunner, StackRunner, count_instances
from enfold.core import Environment
from enfold.wrappers.episodes import time_limit

__all__ = ["to_rsl_rl"]


def to_rsl_rl(env: Environment, num_envs: int | None = None, *, seed: int | None = None) -> VecEnv:
    """Return a `VecEnv` on the CPU, whose first episodes have begun.

    The observation group "policy" is `obs`. The group "critic" is `global_obs`, or `obs` again if
    there is none. If `obs` is a dict with "privileged_state", as a MuJoCo Playground robot's is,
    that entry is the critic's and the rest is the policy's. Each group is one vector of float32.
    A step's extras have `time_outs` and `final_obs`.

    Args:
        env: One instance, or a batch with one axis; with one agent and a vector of continuous
            actions.
        num_envs: The number of instances. A batch may leave it out.
        seed: Instance `i` starts from `seed + i`. By default the seeds come from PyTorch's
            generator.

    Returns:
        The `VecEnv`.

    Example:
        >>> env = to_rsl_rl(enfold.create("enfold::Pendulum-v1"), 8, seed=0)
        >>> env.get_observations()["critic"].shape, env.max_episode_length
        (torch.Size([8, 3]), 200)
    """
    return _EnfoldVecEnv(env, count_instances(env, num_envs, "to_rsl_rl"), seed)


class _EnfoldVecEnv(HasRunner, VecEnv):
    def __init__(self, env: Environment, num_envs: int, seed: int | None) -> None:
        self._runner = runner = StackRunner(env, None, num_envs, "SameStep", bridge="to_rsl_rl")
        action = runner.bounds["action"]
        if not isinstance(action, Bounds) or action.is_discrete or action.low.ndim != 1:
            raise ValueError(
                f"rsl_rl needs one vector of continuous actions, not {runner.program.action_space}"
                ". FlattenActionWrapper joins continuous parts; for choices, use to_torchrl."
            )
        if (limit := time_limit(runner.program.env)) is None:
            raise ValueError(
                f"rsl_rl needs a time limit, which {env!r} does not state. Add a TruncationWrapper."
            )
        self.num_envs, self.num_actions, self.max_episode_length = num_envs, action.low.size, limit
        self.device, self.cfg = torch.device("cpu"), {"env": repr(env), "seed": seed}
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long)
        seeds = [None if seed is None else seed + i for i in range(num_envs)]
        first = runner.reset(seeds, torch_generator())
        self._groups = self._arrays(first["obs"], first["info"])

    @property
    def unwrapped(self) -> Self:
        """Where rsl_rl looks for `step_dt`."""
        return self

    @property
    def step_dt(self) -> float:
        """The seconds in a step, from `metadata["render_fps"]`; 1 if there is none."""
        return 1 / self._runner.env.metadata.get("render_fps", 1)

    def _arrays(self, obs: PyTree, info: dict[str, Any]) -> dict[str, np.ndarray]:
        critic = info.get("global_obs", obs)
        if isinstance(obs, dict) and "privileged_state" in obs:
            obs = dict(obs)
            critic = obs.pop("privileged_state")
        return {"policy": _vectors(obs), "critic": _vectors(critic)}

    def _tensordict(self, arrays: dict[str, np.ndarray]) -> TensorDict:
        return TensorDict({name: torch.from_numpy(x) for name, x in arrays.items()}, self.num_envs)

    def get_observations(self) -> TensorDict:
        return self._tensordict({name: x.copy() for name, x in self._groups.items()})

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict]:
        return self._runner.step(to_arrays(actions), self._report)

    def _report(self, result: dict[str, Any]) -> Any:
        groups = self._arrays(result["obs"], result["info"])
        final = self._arrays(result["final_obs"], result["final_info"])
        dones = result["terminated"] | result["truncated"]
        lengths = to_arrays(self.episode_length_buf) + 1
        # With init_at_random_ep_len, rsl_rl raises the lengths, so that first episodes end early.
        if (early := (lengths >= self.max_episode_length) & ~dones).any():
            if self._runner.env.traits.shares_state:
                raise ValueError(
                    "The instances share state, so none can end its first episode early. Pass "
                    "init_at_random_ep_len=False."
                )
            first = self._runner.reset([None] * self.num_envs, np.random.default_rng(), early)
            for name, x in self._arrays(first["obs"], first["info"]).items():
                groups[name][early] = x[early]
            dones |= early
        self._groups = groups
        self.episode_length_buf = torch.from_numpy(np.where(dones, 0, lengths))
        time_outs = torch.from_numpy(dones & ~result["terminated"])
        extras = {"time_outs": time_outs, "final_obs": self._tensordict(final)}
        rewards = torch.from_numpy(result["reward"].astype(np.float32, copy=False))
        return self.get_observations(), rewards, torch.from_numpy(dones), extras

    def close(self) -> None:
        """Free what the enfold environment holds."""
        self._runner.env.close()


def _vectors(tree: PyTree) -> np.ndarray:
    """A new array with a row of float32 for each instance."""
    parts = [x.reshape(len(x), -1) for x in leaves_by_path(tree).values()]
    return np.concatenate(parts, 1, dtype=np.float32)
