"""Two views of a multi-agent environment: stacked on an axis, and one mover at a time."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from enfold._base import PyTree, mismatch, select, zeros_like
from enfold._engine.lifting import check_spaces
from enfold.core import Info, Traits
from enfold.core.agents import (
    AGENT_FIELDS,
    are_alike,
    hull,
    is_per_agent,
    stack_spaces,
    stack_values,
)
from enfold.spaces import Space
from enfold.wrappers.base import Wrapper


class _LikeAgentsWrapper(Wrapper):
    per_agent: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not self.env.agents or self.env.traits.stacks_agents:
            raise ValueError(
                f"{type(self).__name__} needs values in dicts by agent, which {self.env!r} does "
                "not give. Use one view, on a multi-agent environment."
            )
        check_spaces(self)


class StackAgentsWrapper(_LikeAgentsWrapper):
    """Put like agents on one axis, in the order of `agents`, after any batch axes.

    Observations, rewards, masks, `alive`, `active`, returns and actions become arrays. Other
    extras keep their dicts.

    Args:
        env: A multi-agent environment whose agents have like spaces.
    """

    @property
    def traits(self) -> Traits:
        return super().traits._replace(stacks_agents=True)

    @property
    def observation_space(self) -> Space:
        return stack_spaces(_like(self, self.env.observation_space))

    @property
    def action_space(self) -> Space:
        return stack_spaces(_like(self, self.env.action_space))

    def on_action(self, state: None, action: PyTree) -> tuple[None, PyTree]:
        parts = enumerate(self.agents)
        return state, {agent: jax.tree.map(lambda x, i=i: x[i], action) for i, agent in parts}

    def on_info(self, info: Info) -> Info:
        info = info.update(**{n: stack_values(xs) for n, xs in _like_fields(self, info).items()})
        if is_per_agent(getattr(info.get("stats"), "reward", None), self.agents):
            returns = stack_values(_listed(self, info.stats.reward))
            info = info.update(stats=info.stats.replace(reward=returns))
        return info


class CurrentPlayerWrapper(_LikeAgentsWrapper):
    """Play a turn-based game as one agent who takes every turn, for self-play.

    `obs` and `action_mask` are those of the next mover, whose index is `info.player`. `reward` is
    the last mover's. `info.rewards` has everyone's, in the order of the inner `agents`.

    Args:
        env: A turn-based game whose players have like spaces.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.env.turn_based:
            raise ValueError(
                "CurrentPlayerWrapper needs a turn-based game. "
                "For agents that move at once, use StackAgentsWrapper."
            )

    @property
    def agents(self) -> tuple[str, ...]:
        return ()

    @property
    def turn_based(self) -> bool:
        return False

    @property
    def observation_space(self) -> Space:
        return hull(stack_spaces(_like(self, self.env.observation_space)))

    @property
    def action_space(self) -> Space:
        return hull(stack_spaces(_like(self, self.env.action_space)))

    def on_action(self, state: jax.Array, action: PyTree) -> tuple[jax.Array, PyTree]:
        # The others get zeros, so that no wrapper beneath shows them the mover's action.
        others = zeros_like(action)
        return state, {a: select(state == i, action, others) for i, a in enumerate(self.env.agents)}

    def on_start(self, state: None, info: Info) -> tuple[jax.Array, Info]:
        return self.on_step(jnp.int32(0), None, info)

    def on_step(self, state: jax.Array, action: PyTree, info: Info) -> tuple[jax.Array, Info]:
        player = jnp.argmax(stack_values(_listed(self, info.active))).astype(jnp.int32)
        whose = {"reward": state, "unnormalized_reward": state}
        whose |= dict.fromkeys(("obs", "unnormalized_obs", "action_mask"), player)
        picked = {
            name: jax.tree.map(lambda *xs, i=i: jax.lax.select_n(i, *xs), *values)
            for name, values in _like_fields(self, info).items()
            if (i := whose.get(name)) is not None
        }
        for name in ("reward", "unnormalized_reward"):
            if is_per_agent(info.get(name), self.env.agents):
                picked[f"{name}s"] = stack_values(_listed(self, info.get(name)))
        return player, info.update(**picked, player=player)


def _like(wrapper: _LikeAgentsWrapper, space: Any) -> list[Space]:
    spaces = [space[agent] for agent in wrapper.env.agents]
    if not are_alike(spaces):
        raise ValueError(
            f"{type(wrapper).__name__} needs agents that are alike, but their spaces are {space}. "
            "Pad them with MapObservationWrapper or MapActionWrapper, or keep the dicts."
        )
    return spaces


def _listed(wrapper: _LikeAgentsWrapper, value: dict[str, PyTree]) -> list[PyTree]:
    return [value[agent] for agent in wrapper.env.agents]


def _like_fields(wrapper: _LikeAgentsWrapper, info: Info) -> dict[str, list[PyTree]]:
    """The agents' fields as lists. Raw observations from beneath a padding may be unlike."""
    agents = wrapper.env.agents
    lists = {n: _listed(wrapper, x) for n in AGENT_FIELDS if is_per_agent(x := info.get(n), agents)}
    return {
        name: values
        for name, values in lists.items()
        if not any(mismatch(values[0], value, name, ("", "")) for value in values[1:])
    }
