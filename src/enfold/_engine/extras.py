"""The extras that a stack declares as belonging with `obs`, and their spaces."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from enfold._base import summarize
from enfold._engine.agents import AgentView, for_agent
from enfold._engine.lifting import one_instance, outermost_batch, without_batch
from enfold.core import Environment, Info, WrapperHooks, wrappers_of
from enfold.spaces import BatchedSpace, PyTreeSpace, Space
from enfold.struct import copy_with, declared_fields

NAME = "extra_observation_spaces"

Spaces: TypeAlias = dict[str, Space]
Getter: TypeAlias = Callable[[Any], Mapping[str, Space]]


def observed_extras(env: Environment) -> tuple[str, ...]:
    """The names that a stack declares."""
    if not any(map(_declares, (*wrappers_of(env), env.unwrapped))):
        return ()
    return tuple(declared_spaces(one_instance(env)))


def declared_spaces(env: Environment, own: Getter | None = None) -> Spaces:
    """The spaces that a stack declares. `own` stands in for its outermost wrapper's."""
    if not isinstance(env, WrapperHooks):
        return _checked(env, env.extra_observation_spaces) if _declares(env) else {}
    if env.batch_shape:
        batch = outermost_batch(env)
        spaces, varies = batch.map_space(
            lambda one: declared_spaces(without_batch(env, one), own)  # type: ignore[arg-type, return-value]
        )
        return {n: BatchedSpace(x, batch.size, per_instance=varies) for n, x in spaces.items()}  # type: ignore[attr-defined]
    inner, own = declared_spaces(env.env), own or _own_getter(env)
    if own is None:
        return inner
    if not (env.env.agents and env.per_agent):
        return inner | _checked(env, own(env))
    views = [AgentView(env.env, agent, {}) for agent in env.env.agents]
    each = {view.agent: _checked(env, own(copy_with(env, env=view))) for view in views}
    # One that is only passed on may be shared by the agents, and stays so.
    first = each[views[0].agent]
    passed = views[0].extra_observation_spaces if first.keys() & {*inner, "global_obs"} else {}
    return inner | {
        name: PyTreeSpace({view.agent: for_agent(view, each[view.agent][name]) for view in views})
        for name in first
        if passed.get(name) != first[name]
    }


def _own_getter(wrapper: WrapperHooks) -> Getter | None:
    return getattr(getattr(getattr(type(wrapper), NAME), "fget", None), "own", None)


def _declares(env: Environment) -> bool:
    if isinstance(env, WrapperHooks):
        return _own_getter(env) is not None
    return NAME in vars(env) or getattr(type(env), NAME) is not getattr(Environment, NAME)


def _checked(env: Environment, spaces: Any) -> Spaces:
    if not (isinstance(spaces, Mapping) and all(isinstance(x, Space) for x in spaces.values())):
        raise TypeError(
            f"{type(env).__name__}.{NAME} is {summarize(spaces)}. Make it a dict from the name "
            "of each extra to its enfold Space."
        )
    if fixed := [name for name in spaces if name in declared_fields(Info).leaves]:
        raise ValueError(f"{fixed[0]} is no extra. Remove it from {type(env).__name__}.{NAME}.")
    return dict(spaces)
