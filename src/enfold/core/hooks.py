"""Calling one wrapper's hooks around the environment it wraps."""

from typing import Any

import jax

from enfold.arrays import Key, instance_keys, strong_tree
from enfold.core.environment import State, conform
from enfold.core.info import Info
from enfold.core.lifting import layers, over_batch, per_agent, per_instance
from enfold.core.state import Fresh
from enfold.struct import PyTree

# Keys for `init_state` are folded in from here down, far from those that `split` gives.
_STATE_KEYS = 0x7FFF_FFFF


def unpack(wrapper: Any, state: State) -> tuple[State, PyTree, PyTree]:
    """Split a state into the inner state, the wrapper's own, and its statistics."""
    if isinstance(state, Fresh):
        return state, state, state
    if not wrapper._has_state:
        return state, None, None
    if not isinstance(state, wrapper.state_type):
        raise TypeError(
            f"{type(wrapper).__name__} got a {type(state).__name__} as its state. Pass the state "
            "that init, reset or step returned for this same stack."
        )
    return state.inner_state, state.own, state.statistics


def pack(wrapper: Any, inner: State, own: PyTree, statistics: PyTree) -> State:
    """The inverse of `unpack`. A wrapper without state passes the inner one through."""
    if wrapper._has_state:
        return wrapper.state_type(inner, own, statistics)
    if jax.tree.leaves(own):
        raise TypeError(
            f"A hook of {type(wrapper).__name__} returned state, but nothing starts it. "
            "Define on_start(state, info) to give its first value."
        )
    return inner


def init_state(wrapper: Any, key: Key, info: Info) -> PyTree:
    """What the wrapper keeps from one episode to the next."""
    if not wrapper._defines("init_state"):
        return None
    if wrapper.batch_shape:
        return over_batch(wrapper, init_state, instance_keys(key, wrapper.batch_shape), info)
    # Only wrappers with this hook count, so that the key is the same in every order.
    depth = sum(layer._defines("init_state") for layer in layers(wrapper.env))
    key = jax.random.fold_in(key, _STATE_KEYS - depth)

    def run(one: Any, info: Info) -> tuple[PyTree]:
        own_key = key if one.env is wrapper.env else jax.random.fold_in(key, one.env._index)
        return (strong_tree(one.init_state(own_key, info)),)

    return per_agent(wrapper, run, info)[0]


def on_start(wrapper: Any, own: PyTree, info: Info) -> tuple[PyTree, Info]:
    """Run the start hook. It sees only state that outlives episodes."""

    def run(one: Any, own: PyTree, info: Info) -> tuple[PyTree, Info]:
        return _checked(one, "on_start", info, one.on_start(own, info))

    if not wrapper._defines("on_start", "on_info", "on_observation"):
        return own, info
    lasting = own if wrapper._defines("init_state") else None
    return per_instance(wrapper, run, lasting, info)


def on_action(wrapper: Any, own: PyTree, action: PyTree) -> tuple[PyTree, PyTree]:
    """Run the action hook."""

    def run(one: Any, own: PyTree, action: PyTree) -> tuple[PyTree, PyTree]:
        own, action = _pair(one, "on_action", "action", one.on_action(own, action))
        try:
            return strong_tree(own), conform(action, one.env.action_space)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{type(one).__name__} gave a wrong inner action: {error}") from None

    return (
        per_instance(wrapper, run, own, action) if wrapper._defines("on_action") else (own, action)
    )


def on_step(wrapper: Any, own: PyTree, action: PyTree, info: Info) -> tuple[PyTree, Info]:
    """Run the step hook."""

    def run(one: Any, own: PyTree, action: PyTree, info: Info) -> tuple[PyTree, Info]:
        return _checked(one, "on_step", info, one.on_step(own, action, info))

    if not wrapper._defines("on_step", "on_info", "on_observation"):
        return own, info
    return per_instance(wrapper, run, own, action, info)


def _pair(wrapper: Any, hook: str, second: str, result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(f"{type(wrapper).__name__}.{hook} must return (state, {second}).")
    return result


def _checked(wrapper: Any, hook: str, given: Info, result: Any) -> tuple[PyTree, Info]:
    name = type(wrapper).__name__
    own, info = _pair(wrapper, hook, "info", result)
    if not isinstance(info, Info):
        raise TypeError(f"{name} gave a {type(info).__name__} for an Info; use info.update(...).")
    kept = info.terminated is given.terminated and info.truncated is given.truncated
    if not (kept or wrapper.controls_episodes):
        raise ValueError(
            f"{name} replaced terminated or truncated. Pass the flags on untouched, or write a "
            "Wrapper with controls_episodes = True and put it inside AutoResetWrapper."
        )
    return strong_tree((own, info))
