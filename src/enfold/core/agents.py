"""Showing one agent of several to code that is written for one."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from enfold.core.environment import Environment
from enfold.core.info import Info
from enfold.spaces import PyTreeSpace, Space, flatten_space, map_space, namespace
from enfold.struct import PyTree, static_field

# The fields that hold one entry for each agent wherever they are present.
AGENT_FIELDS = (
    "obs",
    "unnormalized_obs",
    "reward",
    "unnormalized_reward",
    "action_mask",
    "alive",
    "active",
)


def stack_spaces(spaces: Sequence[Space]) -> Space:
    """Like spaces as one, with a leading axis."""

    def stack(*leaves: Any) -> Any:
        xp = namespace(leaves)
        return leaves[0].replace(
            low=xp.stack([leaf.low for leaf in leaves]),
            high=xp.stack([leaf.high for leaf in leaves]),
        )

    return map_space(stack, *spaces)


def stack_values(values: Sequence[PyTree]) -> PyTree:
    """Like trees as one, with a leading axis."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *values)


def is_per_agent(value: Any, agents: tuple[str, ...]) -> bool:
    """Whether `value` is a dict with exactly one entry for each agent."""
    return isinstance(value, dict) and value.keys() == set(agents)


class AgentView(Environment):
    """One agent's spaces and share of the values, and the environment's other attributes."""

    env: Environment
    agent: str = static_field()

    @property
    def observation_space(self) -> Space:
        return self._part_of_space(self.env.observation_space)

    @property
    def action_space(self) -> Space:
        return self._part_of_space(self.env.action_space)

    @property
    def unwrapped(self) -> Environment:
        return self.env.unwrapped

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def _part_of_space(self, space: Any) -> Space:
        if not self.env.traits.stacks_agents:
            return space[self.agent]
        i = self.env.agents.index(self.agent)
        return map_space(lambda leaf: leaf.replace(low=leaf.low[i], high=leaf.high[i]), space)

    def part(self, value: PyTree) -> PyTree:
        """This agent's share of a value that covers all agents."""
        if isinstance(value, Info):
            return value._copy(**{n: self.part(v) for n, v in value.items() if self._splits(n, v)})
        if not self.env.traits.stacks_agents:
            return None if value is None else value[self.agent]
        i = self.env.agents.index(self.agent)
        return jax.tree.map(lambda leaf: leaf[i], value)

    def _splits(self, name: str, value: PyTree) -> bool:
        if self.env.traits.stacks_agents:
            return name in AGENT_FIELDS
        return is_per_agent(value, self.env.agents)


def for_agent(env: Environment, setting: Any) -> Any:
    """One agent's entry, if `env` is its view and the setting or space is keyed by agent."""
    entries = setting.tree if isinstance(setting, PyTreeSpace) else setting
    if isinstance(env, AgentView) and is_per_agent(entries, env.env.agents):
        return setting[env.agent]
    return setting


def over_agents(env: Environment, fn: Callable[..., Any], *args: PyTree) -> Any:
    """Call `fn(view, *shares)` for each agent of one instance, and join what it returns.

    `fn` returns a space, or a tuple of values and Infos. A field of an Info that all agents
    share stays shared unless `fn` changes it.
    """
    views = [AgentView(env, agent) for agent in env.agents]
    results = [fn(view, *map(view.part, args)) for view in views]
    stacked = env.traits.stacks_agents
    given = next((arg for arg in args if isinstance(arg, Info)), None)

    def join(parts: Sequence[Any]) -> Any:
        if isinstance(parts[0], Info):
            return parts[0]._copy(**{n: join_field(n, parts) for n, _ in parts[0].items()})
        if parts[0] is None and all(part is None for part in parts):
            return None
        return stack_values(parts) if stacked else dict(zip(env.agents, parts, strict=True))

    def join_field(name: str, infos: Sequence[Info]) -> PyTree:
        parts = [info.get(name) for info in infos]
        before = None if given is None else given.get(name)
        shared = before is not None and not views[0]._splits(name, before)
        return before if shared and all(_same(part, before) for part in parts) else join(parts)

    if isinstance(results[0], Space):
        return stack_spaces(results) if stacked else PyTreeSpace(join(results))
    return tuple(join(parts) for parts in zip(*results, strict=True))


def _same(a: PyTree, b: PyTree) -> bool:
    return list(map(id, jax.tree.leaves(a))) == list(map(id, jax.tree.leaves(b)))


def are_alike(spaces: Sequence[Space]) -> bool:
    """Whether the spaces agree in structure, kind, shapes and dtypes."""
    layouts = [
        (structure, [(type(leaf), leaf.shape, leaf.dtype) for leaf in leaves])
        for leaves, structure in map(flatten_space, spaces)
    ]
    return all(layout == layouts[0] for layout in layouts)
