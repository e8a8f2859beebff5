"""Showing each agent of a game as a row, and refusing several agents where that cannot be done."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import PyTree, mismatch
from enfold.core import Environment, Info
from enfold.core.agents import AGENT_FIELDS, are_alike, hull, is_per_agent
from enfold.core.info import EpisodeStatistics
from enfold.spaces import Space, flatten_space

# How each bridge that takes stacked agents is called.
_WITH_ROWS = {"to_vector_env": "num_envs", "to_vec_env": "num_envs", "export": "name"}


def check_agents(env: Any, bridge: str) -> None:
    """Refuse several agents, with the line that works, unless the bridge shows them as rows."""
    if not env.agents or (env.traits.stacks_agents and bridge in _WITH_ROWS):
        return
    name = bridge if bridge in _WITH_ROWS else "to_vector_env"
    stacked = "env" if env.traits.stacks_agents else "enfold.StackAgentsWrapper(env)"
    remedy = f"Write {name}({stacked}, {_WITH_ROWS[name]}), which shows each agent as a row."
    if not env.traits.stacks_agents:
        spaces = env.observation_space.unbatched, env.action_space.unbatched
        if not all(are_alike([space[agent] for agent in env.agents]) for space in spaces):
            remedy = "Their spaces differ, so write enfold.bridges.pettingzoo.to_parallel(env)."
        elif env.turn_based:
            remedy = "For self-play, pass enfold.CurrentPlayerWrapper(env) in place of env."
        elif bridge == "to_env":
            remedy += " For dicts by agent, write enfold.bridges.pettingzoo.to_parallel(env)."
    raise ValueError(
        f"{env.id or type(env).__name__} has {len(env.agents)} agents, which {bridge} cannot take "
        f"as they are. {remedy}"
    )


def row_spaces(observed: Space, acted: Space, info: Info) -> tuple[Space, Space]:
    """One row's spaces, from those of stacked agents."""
    parts: Any = flatten_space(acted)[0]
    differs = any(np.any(x != x[0]) for part in parts for x in (part.low, part.high))
    if differs and not hasattr(info.get("action_mask"), "shape"):
        raise ValueError(
            f"All rows have one action space, but the agents' bounds differ: {acted}. Put "
            "RescaleActionWrapper(env, -1, 1) inside StackAgentsWrapper or, for choices, leave "
            "that out and write enfold.bridges.pettingzoo.to_parallel(env)."
        )
    return hull(observed), hull(acted)


def by_row(env: Environment, fields: dict[str, PyTree]) -> dict[str, PyTree]:
    """An Info's fields with an axis of agents in every array. What they share is repeated."""
    axis, agents = len(env.batch_shape), env.agents

    def is_own(node: Any) -> bool:
        return isinstance(node, EpisodeStatistics) or (
            is_per_agent(node, agents)
            and not any(mismatch(node[agents[0]], x, "", ("", "")) for x in node.values())
        )

    def spread(node: Any) -> PyTree:
        if isinstance(node, EpisodeStatistics):
            return node.replace(length=spread(node.length))
        parts = [node[agent] if isinstance(node, dict) else node for agent in agents]
        return jax.tree.map(lambda *xs: jnp.stack(xs, axis), *parts)

    alive = fields.get("alive", jnp.ones((*env.batch_shape, len(agents)), bool))
    return {
        name: value
        if name in AGENT_FIELDS and not is_per_agent(value, agents)
        else jax.tree.map(spread, value, is_leaf=is_own)
        for name, value in (fields | {"alive": alive}).items()
    }
