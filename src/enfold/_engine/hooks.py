"""Calling one wrapper's hooks for each instance and agent, and checking what they return."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, fix_dtypes, instance_keys, mismatch
from enfold._engine.agents import Whole
from enfold._engine.definitions import expecting
from enfold._engine.hook_keys import HookKeyState, with_keys
from enfold._engine.lifting import over_batch, per_agent, per_instance
from enfold._engine.parameters import drawn_parameters
from enfold.core import Info, Result, State, WrapperHooks, conform, wrappers_of
from enfold.core.wrapper import defines

# Keys for `init_state` are folded in from here down, far from those that `split` gives.
_STATE_KEYS = 0x7FFF_FFFF


def init_state(wrapper: WrapperHooks, key: Key, info: Info) -> PyTree:
    """What the wrapper keeps from one episode to the next."""
    if not defines(wrapper, "init_state"):
        return None
    if wrapper.batch_shape:
        return over_batch(wrapper, init_state, instance_keys(key, wrapper.batch_shape), info)
    # Only wrappers with this hook count, so that the key is the same in every order.
    depth = sum(defines(layer, "init_state") for layer in wrappers_of(wrapper.env))
    key = jax.random.fold_in(key, _STATE_KEYS - depth)

    def run(one: WrapperHooks, info: Info) -> tuple[PyTree]:
        own_key = key if one.env is wrapper.env else jax.random.fold_in(key, one.index_of_agent)
        return (fix_dtypes(one.init_state(own_key, info)),)

    return per_agent(wrapper, run, info)[0]


class Hooks(NamedTuple):
    """A wrapper's hooks in one episode, of which `inner` is a state of the wrapped environment."""

    wrapper: WrapperHooks
    inner: State
    keys: HookKeyState | None

    def start(self, own: PyTree, env_state: State, info: Info) -> Result:
        """Run the hooks of a start. They see only state that outlives episodes."""
        info = self._read_state(env_state, info)
        if not defines(self.wrapper, "on_start", "on_info", "on_observation"):
            return own, info
        lasting = own if defines(self.wrapper, "init_state") else None
        return self._for_each(_on_start, lasting, info)

    def act(self, own: PyTree, action: PyTree) -> tuple[PyTree, PyTree]:
        """Run the action hook."""
        if not defines(self.wrapper, "on_action"):
            return own, action
        return self._for_each(_on_action, own, action)

    def step(self, own: PyTree, action: PyTree, env_state: State, info: Info) -> Result:
        """Run the hooks that follow a transition."""
        info = self._read_state(env_state, info)
        if not defines(self.wrapper, "on_step", "on_info", "on_observation"):
            return own, info
        return self._for_each(_on_step, own, action, info)

    def _read_state(self, env_state: State, info: Info) -> Info:
        if not defines(self.wrapper, "on_env_state"):
            return info
        return self._for_each(_on_env_state, Whole(env_state), info)[1]

    def _for_each(self, hook: Callable[..., PyTree], *args: PyTree) -> PyTree:
        def run(one: WrapperHooks, keys: Whole, *parts: PyTree) -> PyTree:
            return hook(with_keys(one, keys.value), *parts)

        drawn = drawn_parameters(self.wrapper, self.inner)
        return per_instance(self.wrapper, run, Whole(self.keys), *args, drawn=drawn)


def _on_env_state(one: WrapperHooks, whole: Whole, info: Info) -> tuple[PyTree, Info]:
    return _checked(one, "on_env_state", info, (None, one.on_env_state(whole.value, info)))


def _on_start(one: WrapperHooks, own: PyTree, info: Info) -> tuple[PyTree, Info]:
    with expecting(one, "start"):
        return _checked(one, "on_start", info, one.on_start(own, info))


def _on_step(one: WrapperHooks, own: PyTree, action: PyTree, info: Info) -> tuple[PyTree, Info]:
    with expecting(one, "step", "on_info"):
        return _checked(one, "on_step", info, one.on_step(own, action, info))


def _on_action(one: WrapperHooks, own: PyTree, action: PyTree) -> tuple[PyTree, PyTree]:
    own, action = _pair(one, "on_action", "action", one.on_action(own, action))
    try:
        return fix_dtypes(own), conform(action, one.env.action_space)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{type(one).__name__} gave a wrong inner action: {error}") from None


def _pair(wrapper: WrapperHooks, hook: str, second: str, result: object) -> tuple[PyTree, PyTree]:
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(f"{type(wrapper).__name__}.{hook} must return (state, {second}).")
    return result


def _checked(wrapper: WrapperHooks, hook: str, given: Info, result: object) -> tuple[PyTree, Info]:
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
    if info.obs is not given.obs:
        _check_observation(wrapper, given.obs, info.obs)
    return fix_dtypes((own, info))


def _check_observation(wrapper: WrapperHooks, before: PyTree, after: PyTree) -> None:
    """Refuse a hook that gives observations a layout that the wrapper's space does not have."""

    def kind(x: PyTree) -> jax.ShapeDtypeStruct:
        is_float = jnp.issubdtype(jnp.result_type(x), jnp.floating)
        return jax.ShapeDtypeStruct(np.shape(x), np.float32 if is_float else np.int32)

    def differs(other: PyTree) -> str | None:
        sources = "its hook", "its observation_space"
        return mismatch(jax.tree.map(kind, after), jax.tree.map(kind, other), "obs", sources)

    if problem := differs(before) and differs(wrapper.observation_space.template):
        raise ValueError(
            f"In {type(wrapper).__name__}, {problem}. Define observation_space on the wrapper, "
            "with the shapes and kinds that the hook gives."
        )
