"""Running code that is written for one instance and one agent on a whole batch.

A batch wrapper adds no state of its own, so a stack without it is the stack of one instance, and
its state differs only by a leading axis. Lifting removes the batch wrapper and maps over the rest.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np

from enfold._base import PyTree
from enfold._engine.agents import SPACES, over_agents
from enfold._engine.layer import BatchLayer, layer_of, own_traits
from enfold._engine.parameters import Drawn, during_episode
from enfold.core import Environment, WrapperHooks, wrappers_of
from enfold.core.backend import on_backend
from enfold.spaces import BatchedSpace, Space
from enfold.struct import copy_with


def outermost_batch(env: Environment) -> BatchLayer:
    """The layer that adds the first axis of `env.batch_shape`."""
    return next(cast(BatchLayer, x) for x in map(layer_of, wrappers_of(env)) if x.traits.adds_batch)


def is_separable(env: Environment) -> bool:
    """Whether the stack is a batch whose instances, on the outermost axis, share nothing."""
    for traits in map(own_traits, wrappers_of(env)):
        if traits.shares_state:
            return False
        if traits.adds_batch:
            return True
    return False


def without_batch(env: Any, instance: Environment) -> Any:
    """The stack with `instance` in place of its outermost batch wrapper."""
    if own_traits(env).adds_batch:
        return instance
    return copy_with(env, env=without_batch(env.env, instance))


def over_batch(env: Environment, fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """Map `fn(stack of one instance, *args)` over the outermost batch axis."""
    batch = outermost_batch(env)
    if odd := [x for x in map(np.shape, jax.tree.leaves(args)) if x[:1] != (batch.size,)]:
        raise ValueError(
            f"A batch of {batch.size} got a state with an array of shape {odd[0]}. Pass the state "
            "that init, reset or step returned for this same stack and batch size."
        )
    return batch.map(lambda instance, *parts: fn(without_batch(env, instance), *parts), *args)


def instancewise(fn: Callable[..., PyTree], starts: bool = False) -> Callable[..., PyTree]:
    """Make `fn(stack, *args)` run for each instance, on the stack's backend: the one way to step.

    Where instances share state, `fn` gets the stack of all those that do.
    """

    @functools.wraps(fn)
    def run(env: Environment, *args: PyTree) -> PyTree:
        if is_separable(env):
            return over_batch(env, run, *args)
        return on_backend(env, fn, *args, starts=starts)

    return run


def per_instance(
    wrapper: WrapperHooks,
    fn: Callable[..., PyTree],
    *args: PyTree,
    shared: PyTree = (),
    drawn: Drawn | None = None,
) -> PyTree:
    """Call `fn(wrapper, *shared, *args)` for each instance and agent; it returns a tuple.

    The `shared` values have no batch axis. The wrapper that `fn` gets has the `drawn` parameters.
    """
    if not wrapper.env.batch_shape:
        return per_agent(during_episode(wrapper, drawn or []), fn, *shared, *args)

    def run(one: WrapperHooks, drawn: Drawn, *parts: PyTree) -> PyTree:
        return per_instance(one, fn, *parts, shared=shared, drawn=drawn)

    return over_batch(wrapper, run, drawn, *args)


def per_agent(
    wrapper: WrapperHooks,
    fn: Callable[..., PyTree],
    *args: PyTree,
    spaces: tuple[str, ...] = SPACES,
) -> PyTree:
    """Call `fn(wrapper, *args)` for each agent, if the wrapper asks for that."""
    if not (wrapper.env.agents and wrapper.per_agent):
        return fn(wrapper, *args)
    return over_agents(
        wrapper.env,
        lambda view, *parts: fn(copy_with(wrapper, env=view), *parts),
        *args,
        spaces=spaces,
    )


def lift_space(wrapper: WrapperHooks, name: str, get: Callable[[WrapperHooks], Space]) -> Space:
    """The space of a whole stack, where `get(wrapper)` gives that of one instance and agent."""
    if not wrapper.batch_shape:
        return per_agent(wrapper, get, spaces=(name,))
    batch = outermost_batch(wrapper)
    space, varies = batch.map_space(lambda one: getattr(without_batch(wrapper, one), name))
    return BatchedSpace(space, batch.size, per_instance=varies)


def one_instance(env: Environment) -> Environment:
    """The stack of a batch's first instance."""
    while isinstance(env, WrapperHooks) and env.batch_shape:
        env = without_batch(env, outermost_batch(env).instance(0))
    return env


def check_spaces(wrapper: WrapperHooks) -> None:
    """Work out a wrapper's spaces for one instance, so that a bad argument is refused now."""
    one = one_instance(wrapper)
    _ = one.observation_space, one.action_space


def take_instance(env: Environment, state: PyTree, index: int) -> tuple[Any, PyTree]:
    """The stack and the state of one instance of a separable batch."""
    batch = outermost_batch(env)
    if not -batch.size <= index < batch.size:
        raise IndexError(f"Instance {index} is not in a batch of {batch.size}.")
    one = without_batch(env, batch.instance(index))
    return one, jax.tree.map(lambda leaf: leaf[index], state)
