"""Keys for the hooks that ask for one.

They derive from the episode's key, so they are the same on either side of an auto-reset or a batch,
and nothing of them outlives the episode.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from enfold._base import Key, PyTree, instance_keys
from enfold._base.keys import episode_key, for_each_key
from enfold._engine.agents import AgentView
from enfold.core import AutoResetState, State, WrappedState, WrapperHooks, wrappers_of
from enfold.core.state import find_states
from enfold.struct import copy_with

# The hooks that may take a key, and the number of their other arguments.
_ARITIES = {
    "on_observation": 1,
    "on_info": 1,
    "on_start": 2,
    "on_action": 2,
    "on_step": 3,
    "on_env_state": 2,
}
_HOOK_KEYS = 0x5000_0000  # folded in from here up, far from the keys that `split` gives


class HookKeyState(WrappedState):
    """The episode's key for one wrapper's hooks, and the number of steps that it has served."""

    key: Key
    steps: jax.Array


def takes_keys(wrapper: WrapperHooks) -> bool:
    """Whether any hook has an argument `key` beyond its usual ones."""
    return bool(_keyed_hooks(type(wrapper)))


def first_keys(wrapper: WrapperHooks, key: Key | None, before: State) -> HookKeyState:
    """For the episode that `key` starts or, given None, the automatic one after `before`."""
    if key is None:
        node = find_states(before, AutoResetState)[0]
        key = for_each_key(episode_key, node.key, node.episodes)
    key = instance_keys(key, wrapper.batch_shape)
    # Only wrappers with such hooks count, so that the key is the same in every order.
    depth = sum(map(takes_keys, wrappers_of(wrapper.env)))
    key = for_each_key(lambda one: jax.random.fold_in(one, _HOOK_KEYS + depth), key)
    return HookKeyState(None, key, jnp.zeros(wrapper.batch_shape, jnp.uint32))


def with_keys(one: WrapperHooks, keys: HookKeyState | None) -> Any:
    """A wrapper for one instance and agent, whose hooks can be called without their keys."""
    if keys is None:
        return one
    bound = copy_with(one)

    def supply(name: str, position: int | None, *args: PyTree, **named: PyTree) -> Any:
        if len(args) + len(named) == _ARITIES[name]:
            count = keys.steps * len(_ARITIES) + list(_ARITIES).index(name)
            key = jax.random.fold_in(keys.key, count)
            if isinstance(one.env, AgentView):
                key = jax.random.fold_in(key, one.env.index_of_agent)
            if position is None or position >= len(args):
                named["key"] = key
            else:
                args = (*args[:position], key, *args[position:])
        return getattr(type(one), name)(bound, *args, **named)

    for name, position in _keyed_hooks(type(one)).items():
        vars(bound)[name] = functools.partial(supply, name, position)
    return bound


def _keyed_hooks(cls: type) -> dict[str, int | None]:
    """For each hook with a key, that argument's position; None if it is keyword-only."""
    found = {name: _key_argument(getattr(cls, name), arity) for name, arity in _ARITIES.items()}
    return {name: place[0] for name, place in found.items() if place}


@functools.lru_cache(maxsize=1024)
def _key_argument(hook: Callable[..., Any], arity: int) -> tuple[int | None, ...]:
    """A hook may also call its state `key`, so the name alone does not tell."""
    arguments = list(inspect.signature(hook).parameters.values())[1:]
    named = [x for x in arguments if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    required = [x for x in named if x.default is x.empty]
    if len(required) != arity + 1:
        return ()
    places = (None if x.kind is x.KEYWORD_ONLY else i for i, x in enumerate(required))
    return tuple(place for place, x in zip(places, required, strict=True) if x.name == "key")
