"""The one layout of spaces and Infos that several tasks are padded to."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp

from enfold._base import PyTree, fix_dtypes, mismatch, zeros_like
from enfold.core import Environment, Info, call
from enfold.core.agents import is_per_agent
from enfold.spaces import Discrete, PyTreeSpace, Space, flatten_space, map_space
from enfold.transforms.padding import PaddedActions, pad_actions, pad_observations

Padding = tuple[Space, Callable[[int, PyTree], PyTree]]

# Zeros would be wrong figures for a task without these, so they stay only if all have them.
_ALL_OR_NONE = ("stats", "inner_stats", "elapsed_steps", "player", "rewards", "unnormalized_")
_RAW = {"unnormalized_reward": "reward", "unnormalized_rewards": "rewards"}


class TaskLayout:
    """Each part is worked out when it is first needed."""

    def __init__(self, envs: Sequence[Environment], choices: Sequence[Sequence[Space]]) -> None:
        self.envs, self._choices = envs, choices
        self.agents = tuple(dict.fromkeys(agent for env in envs for agent in env.agents))

    @functools.cached_property
    def observations(self) -> Padding:
        """The observation space, and the function from a task's index and observation into it."""
        return self._observed([env.observation_space for env in self.envs])

    @functools.cached_property
    def actions(self) -> PaddedActions:
        """The action space, and the ways between it and a task's."""
        spaces = [env.action_space for env in self.envs]
        if self._choices:
            spaces = list(map(_with_choices, spaces, self._choices))
        if not self.agents:
            return pad_actions(spaces)
        each = {agent: pad_actions(self._of_agent(agent, spaces)) for agent in self.agents}
        return PaddedActions(
            PyTreeSpace({agent: own.space for agent, own in each.items()}),
            lambda i, action: {a: each[a].decode(i, action[a]) for a in self.envs[i].agents},
            lambda i, mask: {a: own.mask(i, (mask or {}).get(a)) for a, own in each.items()},
            lambda i: {agent: own.used(i) for agent, own in each.items()},
        )

    @property
    def extra_spaces(self) -> dict[str, Space]:
        """The spaces of the extras that belong with `obs`."""
        used = map_space(lambda x: Discrete.from_shape(2, x.shape, dtype=bool), self.actions.space)
        own = {"task": Discrete(len(self.envs)), "action_used": used}
        return {name: space for name, (space, _) in self._extras.items()} | own

    def completed(self) -> Self:
        """With every part worked out. Traced bounds that one branch made cannot serve another."""
        _ = self.observations, self.actions, self._extras, self._other_fields
        return self

    def pad(self, index: int, info: Info) -> Info:
        """A task's Info, in this layout."""
        fields = _filled(self._other_fields, _with_raw_rewards(dict(info.items()), _RAW))
        fields |= {name: pad(index, info.get(name)) for name, (_, pad) in self._extras.items()}
        fields |= {
            "obs": self.observations[1](index, info.obs),
            "task": jnp.int32(index),
            "action_used": self.actions.used(index),
        }
        if jax.tree.leaves(mask := self.actions.mask(index, info.get("action_mask"))):
            fields["action_mask"] = mask
        return fix_dtypes(Info(**fields))

    @functools.cached_property
    def _extras(self) -> dict[str, Padding]:
        declared = [env.extra_observation_spaces for env in self.envs]
        names = dict.fromkeys(name for spaces in declared for name in spaces)
        return {name: self._observed([x.get(name) for x in declared]) for name in names}

    @functools.cached_property
    def _other_fields(self) -> dict[str, PyTree]:
        """The shapes of the fields that are kept as they are, and are zeros where absent."""
        infos = jax.eval_shape(
            lambda: [dict(call(env, "init", jax.random.key(0))[1].items()) for env in self.envs]
        )
        for name in _RAW.keys() & {name for info in infos for name in info}:
            infos = [_with_raw_rewards(info, [name]) for info in infos]
        dropped = {"obs", "action_mask", *self._extras}
        for name in {name for info in infos for name in info if name.startswith(_ALL_OR_NONE)}:
            dropped |= set() if all(name in info for info in infos) else {name}
        return _union([{n: x for n, x in info.items() if n not in dropped} for info in infos])

    def _of_agent(self, agent: str, spaces: Sequence[Any]) -> list[Space | None]:
        pairs = zip(self.envs, spaces, strict=True)
        return [x[agent] if x is not None and agent in env.agents else None for env, x in pairs]

    def _observed(self, spaces: Sequence[Space | None]) -> Padding:
        by_agent = self.agents and all(
            space is None or is_per_agent(getattr(space, "tree", None), env.agents)
            for env, space in zip(self.envs, spaces, strict=True)
        )
        if not by_agent:
            return pad_observations(spaces)
        columns = {agent: self._of_agent(agent, spaces) for agent in self.agents}
        each = {a: pad_observations(x) for a, x in columns.items() if x.count(None) < len(x)}
        return (
            PyTreeSpace({agent: space for agent, (space, _) in each.items()}),
            lambda i, obs: {a: pad(i, (obs or {}).get(a)) for a, (_, pad) in each.items()},
        )


def discrete_actions(env: Environment) -> tuple[Space, ...]:
    """The discrete leaves of an environment's action space."""
    return tuple(leaf for leaf in flatten_space(env.action_space)[0] if isinstance(leaf, Discrete))


def _with_choices(space: Space, choices: Sequence[Space]) -> Space:
    left = iter(choices)
    return map_space(lambda leaf: next(left) if isinstance(leaf, Discrete) else leaf, space)


def _with_raw_rewards(fields: dict[str, PyTree], names: Iterable[str]) -> dict[str, PyTree]:
    """A task with no normaliser has its reward as the raw one."""
    return {name: fields[_RAW[name]] for name in names if _RAW[name] in fields} | fields


def _union(trees: Sequence[PyTree]) -> PyTree:
    """The entries of any of these dicts, less those on whose shapes they disagree."""
    if not all(isinstance(tree, dict) for tree in trees):
        return None if any(mismatch(trees[0], x, "", ("", "")) for x in trees) else trees[0]
    names = dict.fromkeys(name for tree in trees for name in tree)
    parts = {name: _union([tree[name] for tree in trees if name in tree]) for name in names}
    return {name: part for name, part in parts.items() if part is not None}


def _filled(shapes: PyTree, value: PyTree) -> PyTree:
    if value is None:
        return zeros_like(shapes)
    if isinstance(shapes, dict):
        return {name: _filled(part, value.get(name)) for name, part in shapes.items()}
    return value
