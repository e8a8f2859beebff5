"""enfold environments as gymnax's, for gymnax's own tools, rejax and PureJaxRL."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments import environment, spaces

from enfold._base import Key, PyTree, is_traced
from enfold.bridges._pure import (
    HasStack,
    SpaceKinds,
    TrainerState,
    check_stack,
    extras_of,
    first_step,
    is_choice,
    next_step,
)
from enfold.bridges._trees import plain
from enfold.core import Environment, Info
from enfold.core.state import find_states
from enfold.wrappers.episodes import (
    TruncationState,
    TruncationWrapper,
    beneath_auto_reset,
    time_limit,
)

__all__ = ["to_gymnax"]

_SPACES = SpaceKinds(spaces.Discrete, None, spaces.Box, spaces.Dict, spaces.Tuple)


def to_gymnax(
    env: Environment, legacy: bool = False, final_observation: bool = True
) -> environment.Environment:
    """Return a gymnax environment whose `step` resets only the instances that ended.

    Its info has `terminated`, `truncated`, `final_observation` and the stack's extras. The mask for
    the next action is `state.action_mask`. All randomness comes from the key of `reset`.

    Args:
        env: One instance, with one agent.
        legacy: Give the five values of gymnax before 1.0 from `step`, as rejax and PureJaxRL
            expect.
        final_observation: Keep it in the info. PureJaxRL stores every info of a run, so it needs
            less memory without.

    Returns:
        The gymnax environment. Its parameters are `default_params`.
    """
    check_stack(env, "to_gymnax")
    return _EnfoldGymnax(env, legacy, final_observation)


class _EnfoldGymnax(HasStack, environment.Environment):
    _keeps_final = True  # for a pickle that lacks it

    def __init__(self, env: Environment, legacy: bool, keeps_final: bool) -> None:
        self.enfold_env, self._legacy, self._limit = env, legacy, time_limit(env) or 2**31 - 1
        self._keeps_final = keeps_final

    @property
    def default_params(self) -> environment.EnvParams:
        return environment.EnvParams(max_steps_in_episode=self._limit)

    @property
    def name(self) -> str:
        return self.enfold_env.id or type(self.enfold_env.unwrapped).__name__

    @property
    def num_actions(self) -> int:
        space: Any = self.enfold_env.action_space
        return (
            int(space.n)
            if is_choice(space)
            else sum(x.size for x in jax.tree.leaves(space.template))
        )

    def observation_space(self, params: Any = None) -> spaces.Space:
        return _SPACES.convert(self.enfold_env.observation_space)

    def action_space(self, params: Any = None) -> spaces.Space:
        return _SPACES.convert(self.enfold_env.action_space, is_action=True)

    def reset(self, key: Key, params: Any = None) -> tuple[PyTree, TrainerState]:
        state, info = first_step(self._stack(params), key)
        return plain(info.obs), state

    reset_env = reset

    def step(
        self, key: Key, state: TrainerState, action: PyTree, params: Any = None
    ) -> tuple[Any, ...]:
        state, last, first = next_step(self._stack(params), state, action)
        flags = (last.done,) if self._legacy else (last.terminated, last.truncated)
        return plain(first.obs), state, last.reward, *flags, self._info(last, first)

    def step_env(
        self, key: Key, state: TrainerState, action: PyTree, params: Any = None
    ) -> tuple[Any, ...]:
        state, last, _ = next_step(self._stack(params), state, action, reset=False)
        ended = last.done if self._legacy else last.terminated
        return plain(last.obs), state, last.reward, ended, self._info(last, last)

    def is_truncated(self, state: TrainerState, params: Any) -> jax.Array:
        steps = find_states(state.enfold_state, TruncationState)[0].own
        return steps >= jnp.minimum(params.max_steps_in_episode, self._limit)

    def _stack(self, params: Any) -> Environment:
        limit = self._limit if params is None else params.max_steps_in_episode
        if not is_traced(limit) and limit > self._limit:
            raise ValueError(
                f"max_steps_in_episode is {limit}, but it can only shorten the environment's own "
                f"limit of {self._limit}. Pass max_steps={limit} to enfold.create."
            )
        return beneath_auto_reset(self.enfold_env, lambda env: TruncationWrapper(env, limit))

    def _info(self, last: Info, first: Info) -> dict[str, PyTree]:
        info = extras_of(self.enfold_env, last, first) | {
            "terminated": last.terminated,
            "truncated": last.truncated,
            "discount": 1 - last.terminated.astype(last.reward.dtype),
        }
        return info | {"final_observation": plain(last.obs)} if self._keeps_final else info
