"""enfold environments as Stoa's, for its own tools and for Stoix."""

import jax
import jax.numpy as jnp
import numpy as np
import stoa
from stoa import spaces
from stoa.core_wrappers.episode_metrics import RecordEpisodeMetrics
from stoa.core_wrappers.vmap import VmapWrapper
from stoa.env_types import StepType, TimeStep
from stoa.utility_wrappers.extras_transforms import SpecificExtrasWrapper

from enfold._base import Key, PyTree, named_leaves
from enfold.bridges._pure import (
    HasStack,
    SpaceKinds,
    TrainerState,
    check_stack,
    extras_of,
    first_step,
    next_step,
)
from enfold.bridges._trees import plain
from enfold.core import Environment, Info
from enfold.spaces import Continuous
from enfold.wrappers.episodes import beneath_auto_reset

__all__ = ["to_stoa", "to_stoix"]

_SPACES = SpaceKinds(
    lambda n: spaces.DiscreteSpace(n, np.int32),
    lambda n: spaces.MultiDiscreteSpace(n, np.int32),
    lambda low, high, shape, dtype: spaces.BoundedArraySpace(shape, dtype, low, high),
    spaces.DictSpace,
    spaces.TupleSpace,
)


def to_stoa(env: Environment) -> stoa.Environment:
    """Return a Stoa environment. Its extras have `next_obs`, `action_mask` and the stack's own.

    Args:
        env: One instance, with one agent. With an `AutoResetWrapper`, it takes the place of Stoa's,
            and resets only the instances that ended.

    Returns:
        The Stoa environment.
    """
    check_stack(env, "to_stoa", resets=False)
    return _EnfoldStoa(env)


def to_stoix(env: Environment) -> tuple[stoa.Environment, stoa.Environment]:
    """Return the two environments that a Stoix system gets from `environments.make`.

    Args:
        env: One instance, with one agent. Continuous actions must all have the same bounds.

    Returns:
        One to train on, which steps a batch, records its episodes and resets only the instances
        that ended; and one instance to evaluate on.
    """
    check_stack(env, "to_stoix")
    space = env.action_space
    if isinstance(space, Continuous) and any(
        np.unique(x).size > 1 for x in (space.low, space.high)
    ):
        raise ValueError(
            f"Stoix has one pair of bounds for all of an action, but the space is {space}. Write "
            "to_stoix(enfold.RescaleActionWrapper(env, -1, 1))."
        )
    training = _EnfoldStoix(beneath_auto_reset(env, lambda inner: inner))
    training = RecordEpisodeMetrics(SpecificExtrasWrapper(training, ["next_obs"]))
    return VmapWrapper(training), SpecificExtrasWrapper(_EnfoldStoix(env), [])


class _EnfoldStoa(HasStack, stoa.Environment):
    __eq__, __hash__ = object.__eq__, object.__hash__  # Stoa's base finds any two equal.

    def __init__(self, env: Environment) -> None:
        self.enfold_env = env

    def reset(self, rng_key: Key, env_params: None = None) -> tuple[TrainerState, TimeStep]:
        _refuse(env_params)
        state, info = first_step(self.enfold_env, rng_key)
        return state, _timestep(self.enfold_env, StepType.FIRST, info, info)

    def step(
        self, state: TrainerState, action: PyTree, env_params: None = None
    ) -> tuple[TrainerState, TimeStep]:
        _refuse(env_params)
        state, last, first = next_step(self.enfold_env, state, action)
        kind = jnp.where(last.truncated, StepType.TRUNCATED, StepType.MID)
        return state, _timestep(
            self.enfold_env, jnp.where(last.terminated, StepType.TERMINATED, kind), last, first
        )

    def observation_space(self, env_params: None = None) -> spaces.Space:
        return _SPACES.convert(self.enfold_env.observation_space)

    def action_space(self, env_params: None = None) -> spaces.Space:
        return _SPACES.convert(self.enfold_env.action_space, is_action=True)

    def state_space(self, env_params: None = None) -> spaces.Space:
        state = jax.eval_shape(self.reset, jax.random.key(0))[0]
        return spaces.DictSpace(
            {name: spaces.ArraySpace(x.shape, x.dtype) for name, x in named_leaves(state).items()}
        )

    def render(self, state: TrainerState, env_params: None = None) -> np.ndarray:
        return self.enfold_env.render(state.enfold_state)

    def close(self) -> None:
        self.enfold_env.close()


class _EnfoldStoix(_EnfoldStoa):
    def action_space(self, env_params: None = None) -> spaces.Space:
        if not isinstance(space := self.enfold_env.action_space, Continuous):
            return super().action_space()
        with jax.ensure_compile_time_eval():
            return _SPACES.box(np.min(space.low), np.max(space.high), space.shape, space.dtype)


def _refuse(env_params: object) -> None:
    if env_params is not None:
        raise TypeError(
            "An enfold environment holds its own parameters. Write to_stoa(env.replace(...))."
        )


def _timestep(env: Environment, kind: jax.Array, last: Info, first: Info) -> TimeStep:
    extras = extras_of(env, last, first) | {"next_obs": plain(last.obs)}
    # Stoa's wrappers add rewards up in float32, also in 64-bit mode.
    reward, discount = (x.astype(jnp.float32) for x in (last.reward, ~last.terminated))
    return TimeStep(kind, reward, discount, plain(first.obs), extras)
