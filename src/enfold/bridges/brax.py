"""enfold environments as brax's, for `brax.training`."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from brax import envs

from enfold._base import Key, PyTree, as_key, summarize
from enfold._base.keys import base_key, bits
from enfold._compiler.entry import apply_where
from enfold.bridges._pure import (
    HasStack,
    TrainerState,
    check_stack,
    first_step,
    loses_state,
    next_step,
    with_unit_actions,
)
from enfold.core import Environment, Info
from enfold.spaces import Continuous, flatten_space
from enfold.wrappers.actions import FlattenActionWrapper
from enfold.wrappers.episodes import ActionRepeatWrapper, TruncationWrapper, beneath_auto_reset
from enfold.wrappers.observations import ContinuousObservationWrapper, FlattenObservationWrapper

__all__ = ["to_brax", "wrap_for_training"]


def to_brax(env: Environment) -> envs.Env:
    """Return a `brax.envs.Env`. Give the trainer `wrap_env_fn=wrap_for_training` with it.

    As brax's networks expect, the action is one vector in [-1, 1], which is mapped onto finite
    bounds, and an observation that is no dict is one vector of floats. Scalars among the suite's
    extras are `metrics`, and `info` has `truncation` and `next_obs`.

    Args:
        env: One instance, with one agent and continuous actions.

    Returns:
        The brax environment, which resets only inside one of the training wrappers.
    """
    check_stack(env, "to_brax")
    if not all(isinstance(x, Continuous) for x in flatten_space(env.action_space)[0]):
        raise ValueError(
            f"brax has continuous actions only, but the action space is {env.action_space}. For "
            "one choice among n, write MapActionWrapper(env, jnp.argmax, Continuous(-1, 1, "
            "shape=(n,)))."
        )
    env = with_unit_actions(FlattenActionWrapper(env))
    seen: Any = env.observation_space
    is_vector = isinstance(seen, Continuous) and len(seen.shape) == 1
    if not (is_vector or isinstance(seen.template, dict)):
        env = ContinuousObservationWrapper(FlattenObservationWrapper(env))
    return _EnfoldBrax(env)


def wrap_for_training(
    env: envs.Env, episode_length: int = 1000, action_repeat: int = 1, randomization_fn: None = None
) -> envs.Env:
    """Batch and auto-reset for `brax.training`, with a new start for every episode.

    Args:
        env: What `to_brax` returned.
        episode_length: A time limit, which applies beside the environment's own.
        action_repeat: The steps in one of the trainer's.
        randomization_fn: None. Use `RandomizeWrapper` in the stack.

    Returns:
        An environment that takes a batch of keys, and resets only the instances that ended.
    """
    if not isinstance(env, _EnfoldBrax):
        raise TypeError(
            f"wrap_for_training takes what to_brax returned, got {summarize(env)}. For one of "
            "brax's own environments, write to_brax(enfold.adapt(env))."
        )
    if randomization_fn is not None:
        raise ValueError(
            "randomization_fn varies a brax system. Put RandomizeWrapper in the stack instead."
        )

    def limited(inner: Environment) -> Environment:
        inner = inner if action_repeat == 1 else ActionRepeatWrapper(inner, action_repeat)
        return TruncationWrapper(inner, -(-episode_length // action_repeat))

    return envs.training.VmapWrapper(
        _Training(beneath_auto_reset(env.enfold_env, limited), action_repeat)
    )


@jax.tree_util.register_pytree_node_class
class _Info(dict[str, Any]):
    """brax's own EpisodeWrapper overwrites `truncation` by its own limit. This keeps ours too."""

    def __setitem__(self, name: str, value: Any) -> None:
        is_ours = name == "truncation" and name in self
        super().__setitem__(name, jnp.maximum(value, self[name]) if is_ours else value)

    def tree_flatten(self) -> tuple[list[Any], list[str]]:
        return [self[name] for name in sorted(self)], sorted(self)

    @classmethod
    def tree_unflatten(cls, names: list[str], values: list[Any]) -> Self:
        return cls(zip(names, values, strict=True))


class _EnfoldBrax(HasStack, envs.Env):
    backend = "enfold"

    def __init__(self, env: Environment) -> None:
        self.enfold_env = env

    @property
    def observation_size(self) -> Any:
        shape = self.enfold_env.observation_space.shape  # type: ignore[attr-defined]
        return shape if isinstance(shape, dict) else shape[0]

    @property
    def action_size(self) -> int:
        return self.enfold_env.action_space.template.size

    def reset(self, rng: Key) -> envs.State:
        state, info = first_step(self.enfold_env, rng)
        return _report(state, info, info, {}, {"next_start": bits(base_key(base_key(as_key(rng))))})

    def step(self, state: envs.State, action: jax.Array) -> envs.State:
        kept = self._with_new_start(state.info) if "first_obs" in state.info else state.info
        results = next_step(self.enfold_env, state.pipeline_state, action, reset=False)
        return _report(*results, state.metrics, kept)

    def _with_new_start(self, info: dict[str, Any]) -> dict[str, Any]:
        """brax's own AutoResetWrapper replays one stored start. Replace each once it is used."""
        if loses_state(self.enfold_env):
            raise ValueError(
                "brax's AutoResetWrapper would lose what the stack keeps between episodes. Pass "
                "wrap_env_fn=enfold.bridges.brax.wrap_for_training."
            )

        def renew(*old: PyTree) -> tuple[PyTree, ...]:
            key, following = jax.random.split(old[0])
            state, first = first_step(self.enfold_env, key)
            return following, state, first.obs

        names = "next_start", "first_pipeline_state", "first_obs"
        used = jnp.asarray(info.get("steps", 0) == 0)
        return {
            **info,
            **dict(
                zip(names, apply_where(used, renew, tuple(info[x] for x in names)), strict=True)
            ),
        }


class _Training(_EnfoldBrax):
    def __init__(self, env: Environment, action_repeat: int) -> None:
        self.enfold_env, self._repeat = env, action_repeat

    def reset(self, rng: Key) -> envs.State:
        state, info = first_step(self.enfold_env, rng)
        zero = jnp.zeros_like(info.reward)
        totals = dict.fromkeys(["sum_reward", "length", *_metrics(info)], zero)
        return _report(
            state, info, info, {}, {"steps": zero, "episode_done": zero, "episode_metrics": totals}
        )

    def step(self, state: envs.State, action: jax.Array) -> envs.State:
        inner, last, first = next_step(self.enfold_env, state.pipeline_state, action)
        terms = _metrics(last) | {"sum_reward": last.reward, "length": self._repeat}
        totals = {
            name: jnp.where(state.info["episode_done"], 0, total) + terms[name]
            for name, total in state.info["episode_metrics"].items()
        }
        done = last.done.astype(last.reward.dtype)
        counts = {"steps": totals["length"], "episode_done": done, "episode_metrics": totals}
        return _report(inner, last, first, state.metrics, {**state.info, **counts})


def _metrics(info: Info) -> dict[str, jax.Array]:
    suite = info.suite if isinstance(info.get("suite"), dict) else {}
    return {
        name: x.astype(info.reward.dtype)
        for name, x in suite.items()
        if getattr(x, "shape", None) == ()
    }


def _report(
    state: TrainerState, last: Info, first: Info, metrics: dict[str, Any], kept: dict[str, Any]
) -> envs.State:
    done, truncation = (x.astype(last.reward.dtype) for x in (last.done, last.truncated))
    info = _Info({**kept, "truncation": truncation, "next_obs": last.obs})
    return envs.State(state, first.obs, last.reward, done, metrics | _metrics(last), info)
