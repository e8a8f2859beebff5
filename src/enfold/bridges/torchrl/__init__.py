"""enfold environments as TorchRL's `EnvBase`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Categorical, Composite, TensorSpec, Unbounded
from torchrl.envs import ActionMask, Compose, EnvBase, TransformedEnv

from enfold._base import PyTree, Shape
from enfold._runtime.tensors import to_arrays, torch_generator
from enfold._runtime.trees import leaves_by_path, with_leaves
from enfold.bridges._stateful.runner import HasRunner, StackRunner, count_instances
from enfold.bridges._stateful.spaces import bounds_of
from enfold.bridges.torchrl._specs import choice_spec, value_spec
from enfold.core import Environment
from enfold.spaces import flatten_space

__all__ = ["to_torchrl"]

_Path: TypeAlias = tuple[str, ...]

_OF_AN_AGENT = ("observation", "action", "reward", "action_mask", "alive", "active")
_FLAGS = ("done", "terminated", "truncated")


def to_torchrl(
    env: Environment, num_envs: int | None = None, *, extras: Sequence[str] = ()
) -> EnvBase:
    """Return a TorchRL environment with the batch size `[num_envs]`, on the CPU.

    `"next"` holds the true last observation of an episode. Every choice counts from 0. With an
    `action_mask`, the environment has TorchRL's `ActionMask`, so random actions are legal.

    Each agent is a group of one, under its name. With `StackAgentsWrapper`, all are in the group
    "agents". The end flags and `global_obs` are outside the groups.

    Args:
        env: One instance, or a batch with one axis; with any number of agents.
        num_envs: The number of instances. A batch may leave it out.
        extras: More extras of the Info to show, such as "stats".

    Returns:
        The `EnvBase`.

    Example:
        >>> env = to_torchrl(enfold.create("enfold::CartPole-v1"), 8)
        >>> env.rollout(3)["next", "observation"].shape
        torch.Size([8, 3, 4])
    """
    base = _EnfoldEnv(env, count_instances(env, num_envs, "to_torchrl"), extras)
    masks = [
        ActionMask(base._key(("action", *path[1:])), base._key(path)) for path in base._choices
    ]
    return TransformedEnv(base, Compose(*masks)) if masks else base


class _EnfoldEnv(HasRunner, EnvBase):
    """The runner resets in the step that ends an episode, and `_reset` then hands out that start.

    A path leads to an array by field, then by agent if values are by agent, then by part.
    """

    def __init__(self, env: Environment, num_envs: int, extras: Sequence[str]) -> None:
        super().__init__(device="cpu", batch_size=[num_envs])
        bridge = None if env.agents else "to_torchrl"
        self._runner = runner = StackRunner(env, None, num_envs, "SameStep", bridge=bridge)
        self._is_by_agent = bool(env.agents) and not env.traits.stacks_agents
        self.group_map = {agent: [agent] for agent in env.agents}
        if env.traits.stacks_agents:
            self.group_map = {"agents": list(env.agents)}
        self._seed: int | None = None
        self._is_new = np.zeros(num_envs, bool)  # who has a start that is not yet handed out
        # This start only shows the shapes, so it leaves nothing in the state that the user's finds.
        self._latest = runner.reset([0] * num_envs, np.random.default_rng())
        runner.has_started = False
        info = self._latest["info"]
        if isinstance(extras, str) or not set(extras) <= info.keys():
            raise ValueError(f"extras must be a list of names from {list(info)}, got {extras!r}.")
        spaces = dict(runner.program.env.extra_observation_spaces)
        shown = {*_OF_AN_AGENT, "player", *spaces, *extras}
        self._extras = [name for name in info if name in shown]
        self._actions = _by_path({"action": runner.bounds["action"]})
        self._choices = self._choices_that_exist(_by_path({"": info.get("action_mask", {})}))
        self._set_specs(spaces | {"observation": runner.program.env.observation_space})

    def _choices_that_exist(self, masks: dict[_Path, np.ndarray]) -> dict[_Path, np.ndarray]:
        """For each mask, its places that stand for a choice."""
        spaces: Any = flatten_space(self._runner.program.action_space)[0]
        by_path = dict(zip(self._actions, spaces, strict=True))
        choices = {}
        for (_, *path), mask in masks.items():
            space = by_path.get(("action", *path))
            if space is None or (space.shape and space.mask_is_joint(mask.shape[1:])):
                raise ValueError(
                    "TorchRL takes a mask for each choice, but this one is for several together. "
                    "Write FlattenActionWrapper(env, joint=True)."
                )
            choices["action_mask", *path] = np.arange(mask.shape[-1]) < np.expand_dims(space.n, -1)
        return choices

    def _set_specs(self, spaces: dict[str, Any]) -> None:
        """The `spaces` are the batch's, whose bounds may differ between its instances."""
        program, specs = self._runner.program, {}
        spaces = spaces | {"action": program.env.action_space}
        bounds = _by_path({name: bounds_of(x.space, name) for name, x in spaces.items()})
        for path, x in self._arrays(self._latest["obs"], self._latest["info"]).items():
            tensor = self._tensor(path, x)
            specs[path] = value_spec(bounds.get(path), tensor.shape, tensor.dtype)
        self.full_observation_spec, specs = self._composite(specs), {}
        for path, one in self._actions.items():
            shape = self._shape(path, one.low.shape)
            if one.is_discrete:
                counts = bounds[path].high.astype(np.int64) - one.low + 1
                specs[path] = choice_spec(
                    counts, shape, ("action_mask", *path[1:]) in self._choices
                )
            else:
                specs[path] = value_spec(bounds[path], shape, _dtype(one.low.dtype))
        self.full_action_spec = self._composite(specs)
        self.full_reward_spec = self._composite(
            {
                path: Unbounded(self._shape(path, (*x.shape, 1)), dtype=_dtype(x.dtype))
                for path, x in _by_path({"reward": program.info.reward}).items()
            }
        )
        flag = Categorical(2, (*self.batch_size, 1), dtype=torch.bool)
        self.full_done_spec = self._composite({(name,): flag.clone() for name in _FLAGS})

    def _key(self, path: _Path) -> Any:
        if path[0] not in _OF_AN_AGENT or not self.group_map:
            return path if path[1:] else path[0]
        return (path[1], path[0], *path[2:]) if self._is_by_agent else ("agents", *path)

    def _shape(self, path: _Path, shape: Shape) -> Shape:
        """That of an entry, given one instance's. A group of one adds an axis."""
        return (*self.batch_size, *[1] * (self._is_by_agent and path[0] in _OF_AN_AGENT), *shape)

    def _composite(self, specs: dict[_Path, TensorSpec]) -> Composite:
        composite = Composite(shape=self.batch_size, device="cpu")
        if any(path[0] in _OF_AN_AGENT for path in specs):
            for group, agents in self.group_map.items():
                composite[group] = Composite(shape=(*self.batch_size, len(agents)), device="cpu")
        for path, spec in specs.items():
            composite[self._key(path)] = spec
        return composite

    def _arrays(self, obs: PyTree, info: dict[str, Any]) -> dict[_Path, np.ndarray]:
        return _by_path({"observation": obs, **{name: info[name] for name in self._extras}})

    def _tensor(self, path: _Path, x: np.ndarray) -> torch.Tensor:
        if path in self._choices:
            x = (x != 0) & self._choices[path]
        else:  # PyTorch does little with unsigned integers of several bytes.
            x = np.array(x, np.int64 if x.dtype.kind == "u" and x.itemsize > 1 else None)
        return torch.from_numpy(x.reshape(self._shape(path, x.shape[1:])))

    def _tensordict(self, arrays: dict[_Path, np.ndarray]) -> TensorDict:
        groups = {
            group: TensorDict(batch_size=(*self.batch_size, len(agents)), device="cpu")
            for group, agents in self.group_map.items()
        }
        entries = {self._key(path): self._tensor(path, x) for path, x in arrays.items()}
        return TensorDict(groups | entries, self.batch_size, device="cpu")

    def _set_seed(self, seed: int | None) -> None:
        self._seed = seed
        if seed is not None and self._runner.has_started:
            self._runner.seed_later_episodes(range(seed, seed + len(self._is_new)))

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDict:
        size = len(self._is_new)
        asked = None if tensordict is None else tensordict.get("_reset", None)
        mask = np.ones(size, bool) if asked is None else to_arrays(asked).reshape(size)
        seeds: Sequence[int | None] = [None] * size
        is_automatic = asked is not None and self._is_new.all()  # All episodes ended at once.
        if is_seeded := self._seed is not None and mask.all() and not is_automatic:
            seeds, self._seed = range(self._seed, self._seed + size), None  # type: ignore[arg-type,operator]
        if is_seeded or (mask & ~self._is_new).any():
            self._latest = self._runner.reset(seeds, torch_generator(), mask)
            self._is_new[:] = False
        self._is_new &= ~mask
        flags = {(name,): np.zeros((size, 1), bool) for name in _FLAGS}
        return self._tensordict(self._arrays(self._latest["obs"], self._latest["info"]) | flags)

    def _step(self, tensordict: TensorDictBase) -> TensorDict:
        if (stepping := tensordict.get("_step", None)) is not None and not stepping.all():
            raise ValueError(
                "The instances step together. Leave out '_step' and break_when_all_done."
            )
        parts = []
        for path, bounds in self._actions.items():
            x = to_arrays(tensordict[self._key(path)])
            if x.shape != (shape := self._shape(path, bounds.low.shape)):
                raise ValueError(f"{self._key(path)!r} has shape {x.shape}. Give it {shape}.")
            x = x.reshape(len(x), *bounds.low.shape)
            parts.append(x + bounds.low.astype(np.int64) if bounds.is_discrete else x)
        return self._runner.step(with_leaves(self._runner.bounds["action"], parts), self._report)

    def _report(self, last: dict[str, Any]) -> TensorDict:
        self._latest, self._is_new = last, last["terminated"] | last["truncated"]
        scalars = {name: last[name] for name in ("reward", "terminated", "truncated")}
        columns = _by_path(scalars | {"done": self._is_new})
        arrays = self._arrays(last["final_obs"], last["final_info"])
        return self._tensordict(arrays | {path: x[..., None] for path, x in columns.items()})

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._runner.env.close()
        super().close(raise_if_closed=raise_if_closed)


def _by_path(tree: PyTree) -> dict[_Path, Any]:
    return {tuple(map(str, path)): x for path, x in leaves_by_path(tree).items()}


def _dtype(dtype: np.dtype) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype
