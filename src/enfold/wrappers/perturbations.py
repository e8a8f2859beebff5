"""Wrappers that make sensors and actuators imperfect: noise, delay and sticky actions."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, check_fits, select, size_of, summarize, zeros_like
from enfold._engine.agents import AgentView, for_agent, only_others_have
from enfold._engine.lifting import check_spaces
from enfold.core import Info, conform
from enfold.spaces import Continuous, Space, flatten_space
from enfold.spaces.composite import allowed_parts
from enfold.struct import assign, field, static_field
from enfold.transforms import bounds
from enfold.transforms.trees import SpaceRule, on_kind, on_leaves
from enfold.wrappers.arguments import as_arrays, check_range
from enfold.wrappers.base import Wrapper


class _NoiseWrapper(Wrapper):
    scale: PyTree

    def __post_init__(self) -> None:
        assign(self, scale=as_arrays(self.scale))
        check_range("scale", self.scale, np.inf, "a finite number that is not negative")
        check_spaces(self)


def _noise(wrapper: _NoiseWrapper, name: str, key: Key | None) -> SpaceRule:
    """Gaussian noise on the continuous leaves. Only the function needs the `key`."""
    space, clip = getattr(wrapper.env, name), name == "action_space"
    if only_others_have(wrapper.env, name, Continuous):
        return space, lambda value: value
    count = iter(range(len(flatten_space(space)[0])))

    def rule(leaf: Continuous, scale: Any) -> tuple[Space, Callable[[Any], Any]]:
        index = next(count)
        if np.shape(scale) not in [leaf.shape[i:] for i in range(len(leaf.shape) + 1)]:
            raise ValueError(
                f"scale has shape {np.shape(scale)}, but the values have shape {leaf.shape}. Give "
                "one number, or one for each component."
            )

        def add(x: jax.Array) -> jax.Array:
            noise = jax.random.normal(jax.random.fold_in(key, index), leaf.shape, leaf.dtype)  # type: ignore[arg-type]
            x = x + jnp.broadcast_to(jnp.asarray(scale).astype(leaf.dtype), leaf.shape) * noise
            return jnp.clip(x, leaf.low, leaf.high) if clip else x

        unbounded = Continuous.from_shape(-np.inf, np.inf, leaf.shape, leaf.dtype)
        return leaf if clip else unbounded, add

    return on_kind(Continuous, rule, space, "add noise to", for_agent(wrapper.env, wrapper.scale))


class ObservationNoiseWrapper(_NoiseWrapper):
    """Add Gaussian noise to continuous observations, whose bounds become infinite.

    Args:
        env: The environment to wrap.
        scale: The standard deviation, which may be traced: a number, an array, or a dict with an
            entry for each part or agent.

    Example:
        >>> env = enfold.ObservationNoiseWrapper(enfold.create("enfold::Pendulum-v1"), 0.1)
        >>> env.observation_space
        Continuous(-inf, inf, shape=(3,))
    """

    @property
    def observation_space(self) -> Space:
        return _noise(self, "observation_space", None)[0]

    def on_observation(self, obs: PyTree, key: Key) -> PyTree:  # type: ignore[override]
        return _noise(self, "observation_space", key)[1](obs)


class ActionNoiseWrapper(_NoiseWrapper):
    """Add Gaussian noise to continuous actions, and clip the sum to the action space.

    Args:
        env: The environment to wrap.
        scale: The standard deviation, which may be traced: a number, an array, or a dict with an
            entry for each part or agent.
    """

    @property
    def action_space(self) -> Space:
        return _noise(self, "action_space", None)[0]

    def on_action(self, state: None, action: PyTree, key: Key) -> tuple[None, PyTree]:  # type: ignore[override]
        return state, _noise(self, "action_space", key)[1](action)


class _DelayWrapper(Wrapper):
    steps: int = static_field()


def _check_delay(wrapper: _DelayWrapper, space: Space) -> None:
    steps = wrapper.steps
    if not isinstance(steps, numbers.Integral) or isinstance(steps, bool) or steps < 0:
        raise ValueError(f"steps must be an integer from 0 up, got {summarize(steps)}.")
    check_fits(
        int(steps) * size_of(space.template), f"A delay of {steps:,} steps", "Use fewer steps."
    )


def _queue(value: PyTree, length: int) -> PyTree:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (length, *x.shape)), value)


def _shift(queue: PyTree, value: PyTree) -> tuple[PyTree, PyTree]:
    """The queue with `value` at its back, and what left its front."""
    longer = jax.tree.map(lambda old, x: jnp.concatenate([old, x[None]]), queue, value)
    return jax.tree.map(lambda x: x[1:], longer), jax.tree.map(lambda x: x[0], longer)


def _is_active(wrapper: Wrapper, info: Info) -> jax.Array | None:
    """Whether the next step uses this agent's action; None where there is one agent."""
    return info.get("active") if isinstance(wrapper.env, AgentView) else None


def _if_active(active: jax.Array | None, new: PyTree, old: PyTree) -> PyTree:
    return new if active is None else select(active, new, old)


class ObservationDelayWrapper(_DelayWrapper):
    """Observe what was there `steps` steps ago, and until then the episode's first observation.

    Rewards, flags, masks and other extras are not delayed.

    Args:
        env: The environment to wrap.
        steps: The delay, from 0 up.
    """

    def __post_init__(self) -> None:
        _check_delay(self, self.env.observation_space)

    def on_start(self, state: None, info: Info) -> tuple[PyTree, Info]:
        return _queue(info.obs, self.steps), info

    def on_step(self, state: PyTree, action: PyTree, info: Info) -> tuple[PyTree, Info]:
        state, obs = _shift(state, info.obs)
        return state, info.update(obs=obs)


class _Waiting(NamedTuple):
    actions: PyTree
    active: jax.Array | None


class ActionDelayWrapper(_DelayWrapper):
    """Apply each action `steps` steps late. In a turn-based game, those are the agent's own turns.

    `info.action_mask` stays that of the present step, so an action may be illegal when it arrives.

    Args:
        env: The environment to wrap.
        steps: The delay, from 0 up.
        initial_action: What an episode's first `steps` steps apply, for one instance. By default,
            the action nearest to zero.
    """

    initial_action: PyTree = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        _check_delay(self, self.env.action_space)
        assign(self, initial_action=as_arrays(self.initial_action))
        check_spaces(self)

    @property
    def action_space(self) -> Space:
        if self.initial_action is not None:
            jax.eval_shape(lambda: _initial_action(self))
        return self.env.action_space

    def on_start(self, state: None, info: Info) -> tuple[_Waiting, Info]:
        return _Waiting(_queue(_initial_action(self), self.steps), _is_active(self, info)), info

    def on_action(self, state: _Waiting, action: PyTree) -> tuple[_Waiting, PyTree]:
        actions, due = _shift(state.actions, action)
        return state._replace(actions=_if_active(state.active, actions, state.actions)), due

    def on_step(self, state: _Waiting, action: PyTree, info: Info) -> tuple[_Waiting, Info]:
        return state._replace(active=_is_active(self, info)), info


def _initial_action(wrapper: ActionDelayWrapper) -> PyTree:
    space = wrapper.env.action_space
    if wrapper.initial_action is None:
        return on_leaves(bounds.clip, space)[1](zeros_like(space.template))
    try:
        return conform(for_agent(wrapper.env, wrapper.initial_action), space)
    except (TypeError, ValueError) as error:
        raise type(error)(f"initial_action does not fit: {error}") from None


class _Previous(NamedTuple):
    action: PyTree
    exists: jax.Array
    is_legal: jax.Array
    active: jax.Array | None


class StickyActionWrapper(Wrapper):
    """With some probability, apply the last applied action again in place of the agent's.

    An episode's first action never sticks, and neither does one that the mask now forbids. Each
    agent has its own draw.

    Args:
        env: The environment to wrap.
        probability: From 0 to 1, which may be traced; or a dict with an entry for each agent.
    """

    probability: PyTree

    def __post_init__(self) -> None:
        check_range("probability", self.probability, 1, "from 0 to 1")
        check_spaces(self)

    @property
    def action_space(self) -> Space:
        chance = for_agent(self.env, self.probability)
        if isinstance(chance, dict | list | tuple) or np.ndim(chance):
            raise ValueError(
                "probability is one number, or a dict with one for each agent; got "
                f"{summarize(self.probability)}."
            )
        return self.env.action_space

    def on_start(self, state: None, info: Info) -> tuple[_Previous, Info]:
        action, no = zeros_like(self.env.action_space.template), jnp.bool_(False)
        return _Previous(action, no, no, _is_active(self, info)), info

    def on_action(self, state: _Previous, action: PyTree, key: Key) -> tuple[_Previous, PyTree]:  # type: ignore[override]
        chance = jnp.asarray(for_agent(self.env, self.probability), jnp.float32)
        sticks = state.exists & state.is_legal & jax.random.bernoulli(key, chance)
        action = select(sticks, state.action, action)
        applied = state._replace(action=action, exists=jnp.bool_(True))
        return _if_active(state.active, applied, state), action

    def on_step(self, state: _Previous, action: PyTree, info: Info) -> tuple[_Previous, Info]:
        allowed = allowed_parts(self.env.action_space, state.action, info.get("action_mask"))
        legal = jax.tree.reduce(jnp.logical_and, allowed, jnp.bool_(True))
        return state._replace(is_legal=legal, active=_is_active(self, info)), info
