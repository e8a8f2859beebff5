"""Letting a wrapper read the parameters that were drawn, further in, for the running episode."""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

import jax

from enfold._base import Key, PyTree, named_leaves
from enfold._engine.layer import own_traits
from enfold.core import Environment, Result, State, WrapperHooks
from enfold.core.state import RandomizeState, find_states
from enfold.spaces import Space
from enfold.struct import copy_with

Drawn: TypeAlias = list[dict[str, jax.Array]]
EnvT = TypeVar("EnvT", bound=Environment)


class DuringEpisode(WrapperHooks):
    """A stack with its own spaces and methods, and the attributes of the environment `drawn`."""

    drawn: Environment

    @property
    def unwrapped(self) -> Environment:
        return self.drawn.unwrapped

    @property
    def id(self) -> str | None:
        return self.env.id

    @property
    def extra_observation_spaces(self) -> Mapping[str, Space]:
        return self.env.extra_observation_spaces

    def init(self, key: Key) -> Result:
        return self.env.init(key)

    def reset(self, key: Key, state: State) -> Result:
        return self.env.reset(key, state)

    def step(self, state: State, action: PyTree) -> Result:
        return self.env.step(state, action)

    def __getattr__(self, name: str) -> PyTree:
        if name.startswith("_") or name in ("env", "drawn"):
            return object.__getattribute__(self, name)
        return getattr(self.drawn if hasattr(self.drawn, name) else self.env, name)


def parameters_of(env: Environment) -> dict[str, PyTree]:
    """The leaves of an environment, by path."""
    return {path.removeprefix("."): leaf for path, leaf in named_leaves(env).items()}


def with_parameters(env: EnvT, params: dict[str, jax.Array]) -> EnvT:
    """The environment with some of `parameters_of` replaced."""
    return jax.tree.unflatten(jax.tree.structure(env), (parameters_of(env) | params).values())


def drawn_parameters(wrapper: WrapperHooks, state: State) -> Drawn:
    """What each wrapper beneath this one drew, outermost first."""
    if not wrapper.env.traits.draws_parameters:
        return []
    return [node.params for node in find_states(state, RandomizeState)]


def during_episode(env: Any, drawn: Drawn) -> Any:
    """One instance's stack, in which the attributes have the drawn values."""
    if not drawn or not isinstance(env, WrapperHooks) or isinstance(env, DuringEpisode):
        return env
    if own_traits(env).draws_parameters:
        return DuringEpisode(env, during_episode(with_parameters(env.env, drawn[0]), drawn[1:]))
    return copy_with(env, env=during_episode(env.env, drawn))
