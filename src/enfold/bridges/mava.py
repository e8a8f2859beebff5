"""enfold environments as Mava's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jumanji import specs
from jumanji.types import StepType, TimeStep

from enfold._base import Key, PyTree
from enfold.bridges._pure import (
    HasStack,
    TrainerState,
    check_stack,
    first_step,
    next_step,
    with_unit_actions,
)
from enfold.core import Environment, Info
from enfold.spaces import Continuous, Discrete
from enfold.wrappers.agents import StackAgentsWrapper
from enfold.wrappers.episodes import beneath_auto_reset, time_limit

__all__ = ["to_mava"]


class _Observation(NamedTuple):
    agents_view: jax.Array
    action_mask: jax.Array
    step_count: jax.Array


def to_mava(env: Environment, observation_type: Any = None, agent_ids: bool = True) -> Any:
    """Return an environment for Mava's systems, to train and to evaluate on.

    It does the work of Mava's own wrappers too, so leave those out. It resets only the instances
    that ended, and its extras have `episode_metrics` and `real_next_obs`.

    Args:
        env: One instance, with a time limit and several agents that are alike. Each observes one
            array, and makes one choice or gives one vector. Mava's vectors are in [-1, 1], which
            is mapped onto finite bounds.
        observation_type: For a centralised critic, `mava.types.ObservationGlobalState`. Its
            `global_state` is `info.global_obs` or, where there is none, all observations in a row.
        agent_ids: Put each agent's one-hot number before its observation, which must be a vector.

    Returns:
        The environment.
    """
    check_stack(env, "to_mava", several_agents=True)
    if not env.agents:
        raise ValueError(f"Mava needs several agents, and {env!r} has one. Use to_stoix.")
    if time_limit(env) is None:
        raise ValueError("Mava evaluates for a fixed time. Pass max_steps to enfold.create.")
    env = env if env.traits.stacks_agents else StackAgentsWrapper(env)
    seen, acted = env.observation_space, env.action_space
    if not isinstance(seen, Continuous | Discrete) or (agent_ids and len(seen.shape) != 2):
        raise ValueError(
            f"Mava needs one vector for each agent to observe, got {seen}. Use "
            "FlattenObservationWrapper or, for a grid, pass agent_ids=False."
        )
    is_choice = isinstance(acted, Discrete) and len(acted.shape) == 1 and not np.any(acted.low)
    if not (is_choice or (isinstance(acted, Continuous) and len(acted.shape) == 2)):
        raise ValueError(
            f"Mava needs one choice from 0 or one continuous vector for each agent, got {acted}. "
            "Use FlattenActionWrapper, with joint=True for choices."
        )
    if not is_choice:
        env = with_unit_actions(env)
    return _EnfoldMava(env, observation_type or _Observation, agent_ids)


class _State(TrainerState):
    episode_return: jax.Array  # the mean over the agents
    episode_length: jax.Array


class _EnfoldMava(HasStack):
    def __init__(self, env: Environment, observation_type: Any, ids: bool) -> None:
        self.enfold_env, self._observation_type, self._ids = env, observation_type, ids
        self._stack = beneath_auto_reset(env, lambda inner: inner)
        self.num_agents, self.time_limit = len(env.agents), time_limit(env)
        space: Any = env.action_space
        if isinstance(space, Discrete):
            counts = np.broadcast_to(space.n, space.shape)
            self.action_spec = specs.MultiDiscreteArray(jnp.asarray(counts))
        else:
            counts = np.full(self.num_agents, space.shape[1])
            self.action_spec = specs.BoundedArray(space.shape, space.dtype, space.low, space.high)
        self.action_dim = int(counts.max())
        self._all_actions = np.arange(self.action_dim) < counts[:, None]
        seen = jax.eval_shape(self.reset, jax.random.key(0))[1].observation
        parts = {name: specs.Array(x.shape, x.dtype, name) for name, x in seen._asdict().items()}
        self.observation_spec = specs.Spec(observation_type, "ObservationSpec", **parts)

    def reset(self, key: Key) -> tuple[_State, TimeStep]:
        held, info = first_step(self._stack, key)
        state = _State(held.arrays, held.action_mask, jnp.zeros(()), jnp.int32(0))
        return state, self._timestep(StepType.FIRST, state, info, info)

    def step(self, state: _State, action: PyTree) -> tuple[_State, TimeStep]:
        held, last, first = next_step(self._stack, state, action)
        totals = state.episode_return + last.reward.mean(), state.episode_length + 1
        kind = jnp.where(last.done, StepType.LAST, StepType.MID)
        timestep = self._timestep(kind, _State(None, None, *totals), last, first)
        carried = (jnp.where(last.done, 0, total) for total in totals)
        return _State(held.arrays, held.action_mask, *carried), timestep

    def _timestep(self, kind: jax.Array, totals: _State, last: Info, first: Info) -> TimeStep:
        length, goes_on = totals.episode_length, ~last.terminated & last.get("alive", True)
        metrics = {
            "episode_return": totals.episode_return,
            "episode_length": length,
            "is_terminal_step": last.done,
        }
        return TimeStep(
            step_type=kind,
            reward=last.reward,
            discount=jnp.where(goes_on, jnp.ones_like(last.reward), 0),
            observation=self._observe(first, jnp.where(last.done, 0, length)),
            extras={
                "episode_metrics": metrics,
                "env_metrics": {},
                "real_next_obs": self._observe(last, length),
            },
        )

    def _observe(self, info: Info, steps: jax.Array) -> Any:
        views, mask, count = info.obs.astype(float), info.get("action_mask"), self.num_agents
        fields = {
            "agents_view": jnp.hstack([jnp.eye(count), views]) if self._ids else views,
            "action_mask": jnp.asarray(self._all_actions) if mask is None else mask,
            "step_count": jnp.full(count, steps),
        }
        if "global_state" in self._observation_type._fields:
            world = views if info.get("global_obs") is None else info.global_obs
            row = jnp.concatenate([x.ravel().astype(float) for x in jax.tree.leaves(world)])
            fields["global_state"] = jnp.tile(row, (count, 1))
        return self._observation_type(**fields)
