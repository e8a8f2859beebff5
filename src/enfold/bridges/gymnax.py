"""enfold environments as gymnax's, for gymnax's own tools, rejax and PureJaxRL."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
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
    env: Environment, legacy: bool = False, final_observation: bool | None = None
) -> environment.Environment:
    """Return a gymnax environment whose `step` resets only the instances that ended.

    Its info has `terminated`, `truncated` and the stack's extras. The mask for the next action is
    `state.action_mask`. All randomness comes from the key of `reset`.

    Args:
        env: One instance, with one agent.
        legacy: Give the five values of gymnax before 1.0 from `step`, as rejax and PureJaxRL
            expect.
        final_observation: Whether the info has that, and a normaliser's `unnormalized_obs`. As in
            gymnax, by default it has them unless `legacy` is set: PureJaxRL stores every info.

    Returns:
        The gymnax environment. Its parameters are `default_params`.
    """
    check_stack(env, "to_gymnax")
    return _EnfoldGymnax(
        env, legacy, not legacy if final_observation is None else final_observation
    )


@struct.dataclass
class _DefaultParams(environment.EnvParams):
    """Under `jit` the limit stays a number, so it needs no check while the program runs."""

    max_steps_in_episode: int = struct.field(pytree_node=False, default=1)


_DefaultParams.replace = lambda self, **changes: environment.EnvParams(**vars(self) | changes)  # type: ignore[attr-defined]


class _EnfoldGymnax(HasStack, environment.Environment):
    def __init__(self, env: Environment, legacy: bool, keeps_final: bool) -> None:
        self.enfold_env, self._legacy, self._limit = env, legacy, time_limit(env) or 2**31 - 1
        self._keeps_final = keeps_final

    @property
    def default_params(self) -> environment.EnvParams:
        return _DefaultParams(max_steps_in_episode=self._limit)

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
        return plain(first.obs), state, _reward(last), *flags, self._info(last, first)

    def step_env(
        self, key: Key, state: TrainerState, action: PyTree, params: Any = None
    ) -> tuple[Any, ...]:
        state, last, _ = next_step(self._stack(params), state, action, reset=False)
        ended = last.done if self._legacy else last.terminated
        return plain(last.obs), state, _reward(last), ended, self._info(last, last)

    def is_truncated(self, state: TrainerState, params: Any) -> jax.Array:
        steps = find_states(state.enfold_state, TruncationState)[0].own
        return steps >= jnp.minimum(params.max_steps_in_episode, self._limit)

    def _stack(self, params: Any) -> Environment:
        limit: Any = self._limit if params is None else params.max_steps_in_episode
        if is_traced(limit):
            like = jax.ShapeDtypeStruct(limit.shape, limit.dtype)
            check = functools.partial(
                jax.pure_callback, self._checked, like, vmap_method="expand_dims"
            )
            limit = jax.lax.cond(limit > self._limit, check, lambda limit: limit, limit)
        else:
            self._checked(limit)
        return beneath_auto_reset(self.enfold_env, lambda env: TruncationWrapper(env, limit))

    def _checked(self, limit: Any) -> Any:
        if (most := np.max(limit)) > self._limit:
            raise ValueError(
                f"max_steps_in_episode is {most}, but it can only shorten the environment's own "
                f"limit of {self._limit}. Pass max_steps={most} to enfold.create."
            )
        return limit

    def _info(self, last: Info, first: Info) -> dict[str, PyTree]:
        info = extras_of(self.enfold_env, last, first) | {
            "terminated": last.terminated,
            "truncated": last.truncated,
            "discount": 1 - last.terminated.astype(last.reward.dtype),
        }
        if self._keeps_final:
            return info | {"final_observation": plain(last.obs)}
        return {name: x for name, x in info.items() if name != "unnormalized_obs"}


def _reward(info: Info) -> jax.Array:
    """In 64-bit mode it is weakly typed, since gymnax's `LogWrapper` adds it to a float32."""
    is_wide = info.reward.dtype == np.float64 and not info.reward.shape
    return jax.lax.full_like(jnp.asarray(0.0), info.reward) if is_wide else info.reward
