"""Showing one agent of several to code that is written for one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from enfold._base import PyTree
from enfold._base.trees import same_leaves
from enfold.core import Environment, Info
from enfold.core.agents import AGENT_FIELDS, is_per_agent, row_of, stack_spaces, stack_values
from enfold.spaces import PyTreeSpace, Space, flatten_space
from enfold.struct import FrozenPyTreeNode, copy_with, static_field

SPACES = ("observation_space", "action_space")


class Whole(FrozenPyTreeNode):
    """A value of which every agent gets all."""

    value: PyTree


class AgentView(Environment):
    """One agent's spaces and share of the values, and the environment's other attributes.

    `spaces` has those of `env` that were worked out once for all views. Without it, the cost of a
    space would be the number of agents to the power of the number of wrappers.
    """

    env: Environment
    agent: str = static_field()
    spaces: dict[str, Space]

    @property
    def observation_space(self) -> Space:
        return self._part_of_space("observation_space")

    @property
    def action_space(self) -> Space:
        return self._part_of_space("action_space")

    @property
    def extra_observation_spaces(self) -> Mapping[str, Space]:
        return {name: for_agent(self, x) for name, x in self.env.extra_observation_spaces.items()}

    @property
    def id(self) -> str | None:
        return self.env.id

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self.env.metadata

    @property
    def unwrapped(self) -> Environment:
        return self.env.unwrapped

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            return object.__getattribute__(self, name)
        return getattr(self.env, name)

    @property
    def index_of_agent(self) -> int:
        return self.env.agents.index(self.agent)

    def _part_of_space(self, name: str) -> Space:
        space: Any = self.spaces[name] if name in self.spaces else getattr(self.env, name)
        is_stacked = self.env.traits.stacks_agents
        return row_of(space, self.index_of_agent) if is_stacked else space[self.agent]

    def _part(self, value: PyTree) -> PyTree:
        """This agent's share of a value that covers all agents."""
        if isinstance(value, Whole):
            return value
        if isinstance(value, Info):
            return copy_with(value, **{name: self._field(name, x) for name, x in value.items()})
        if not self.env.traits.stacks_agents:
            return None if value is None else value[self.agent]
        return jax.tree.map(lambda leaf: leaf[self.index_of_agent], value)

    def _field(self, name: str, value: PyTree) -> PyTree:
        if is_per_agent(value, self.env.agents):
            return value[self.agent]
        return self._part(value) if self._on_axis(name) else value

    def _on_axis(self, name: str) -> bool:
        return self.env.traits.stacks_agents and name in AGENT_FIELDS


def for_agent(env: Environment, setting: Any) -> Any:
    """One agent's entry, if `env` is its view and the setting or space is keyed by agent."""
    entries = setting.tree if isinstance(setting, PyTreeSpace) else setting
    if isinstance(env, AgentView) and is_per_agent(entries, env.env.agents):
        return setting[env.agent]
    return setting


def only_others_have(env: Environment, name: str, kind: type[Space]) -> bool:
    """Whether `env` is one agent's view, and only other agents' spaces have a part of this kind."""

    def has(view: Environment) -> bool:
        return any(isinstance(leaf, kind) for leaf in flatten_space(getattr(view, name))[0])

    if not isinstance(env, AgentView) or has(env):
        return False
    return any(has(copy_with(env, agent=agent)) for agent in env.env.agents)


def over_agents(
    env: Environment, fn: Callable[..., Any], *args: PyTree, spaces: tuple[str, ...] = SPACES
) -> Any:
    """Call `fn(view, *shares)` for each agent of one instance, and join what it returns.

    `fn` returns a space, or a tuple of values and Infos; `spaces` names those that it may read.
    A field of an Info that all agents share stays shared unless `fn` changes it.
    """
    agents, known = env.agents, {name: getattr(env, name) for name in spaces}
    views = [AgentView(env, agent, known) for agent in agents]
    results = [fn(view, *map(view._part, args)) for view in views]
    stacked = env.traits.stacks_agents
    given = next((arg for arg in args if isinstance(arg, Info)), None)

    def join(parts: Sequence[Any], on_axis: bool) -> Any:
        if isinstance(parts[0], Info):
            names = {name for info in parts for name, _ in info.items()}
            return copy_with(parts[0], **{name: join_field(name, parts) for name in sorted(names)})
        if all(part is None for part in parts):
            return None
        return stack_values(parts) if on_axis else dict(zip(agents, parts, strict=True))

    def join_field(name: str, infos: Sequence[Info]) -> PyTree:
        parts = [info.get(name) for info in infos]
        before = None if given is None else given.get(name)
        if is_per_agent(before, agents):
            return dict(zip(agents, parts, strict=True))
        on_axis = views[0]._on_axis(name)
        if before is not None and not on_axis and all(same_leaves(part, before) for part in parts):
            return before
        return join(parts, on_axis)

    if isinstance(results[0], Space):
        return stack_spaces(results) if stacked else PyTreeSpace(join(results, False))
    return tuple(join(parts, stacked) for parts in zip(*results, strict=True))
