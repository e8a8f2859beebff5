"""Running code that is written for one instance and one agent on a whole batch.

A batch wrapper adds no state of its own, so a stack without it is the stack of one instance, and
its state differs only by a leading axis. Lifting removes the batch wrapper and maps over the rest.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax

from enfold.core.agents import SPACES, over_agents
from enfold.core.environment import Environment
from enfold.spaces import BatchedSpace, Space
from enfold.struct import PyTree


def layers(env: Environment) -> Iterator[Any]:
    """The wrappers of a stack, outermost first."""
    while env._wraps:
        yield env
        env = env.env  # type: ignore[attr-defined]


def outermost_batch(env: Environment) -> Any:
    """The wrapper that adds the first axis of `env.batch_shape`."""
    return next(layer for layer in layers(env) if layer._adds_batch)


def is_separable(env: Environment) -> bool:
    """Whether the stack is a batch whose instances, on the outermost axis, share nothing."""
    for layer in layers(env):
        if layer._couples_instances:
            return False
        if layer._adds_batch:
            return True
    return False


def without_batch(env: Any, instance: Environment) -> Any:
    """The stack with `instance` in place of its outermost batch wrapper."""
    return instance if env._adds_batch else env._copy(env=without_batch(env.env, instance))


def over_batch(env: Environment, fn: Callable[..., Any], *args: PyTree) -> Any:
    """Map `fn(stack of one instance, *args)` over the outermost batch axis."""
    return outermost_batch(env)._map(
        lambda instance, *parts: fn(without_batch(env, instance), *parts), *args
    )


def per_instance(wrapper: Any, fn: Callable[..., Any], *args: PyTree, shared: PyTree = ()) -> Any:
    """Call `fn(wrapper, *shared, *args)` for each instance and agent; it returns a tuple.

    The `shared` values have no batch axis.
    """
    if wrapper.env.batch_shape:
        return over_batch(
            wrapper, lambda one, *parts: per_instance(one, fn, *parts, shared=shared), *args
        )
    return per_agent(wrapper, fn, *shared, *args)


def per_agent(
    wrapper: Any, fn: Callable[..., Any], *args: PyTree, spaces: tuple[str, ...] = SPACES
) -> Any:
    """Call `fn(wrapper, *args)` for each agent, if the wrapper asks for that."""
    if not (wrapper.env.agents and wrapper.per_agent):
        return fn(wrapper, *args)
    return over_agents(
        wrapper.env, lambda view, *parts: fn(wrapper._copy(env=view), *parts), *args, spaces=spaces
    )


def lift_space(wrapper: Any, name: str, get: Callable[[Any], Space]) -> Space:
    """The space of a whole stack, where `get(wrapper)` gives that of one instance and agent."""
    if not wrapper.batch_shape:
        return per_agent(wrapper, get, spaces=(name,))
    batch = outermost_batch(wrapper)
    space, varies = batch._map_space(lambda one: getattr(without_batch(wrapper, one), name))
    return BatchedSpace(space, batch.batch_size, per_instance=varies)


def check_spaces(wrapper: Any) -> None:
    """Work out a wrapper's spaces for one instance, so that a bad argument is refused now."""
    while wrapper.batch_shape:
        wrapper = without_batch(wrapper, outermost_batch(wrapper)._instance(0))
    _ = wrapper.observation_space, wrapper.action_space


def take_instance(env: Environment, state: PyTree, index: int) -> tuple[Any, PyTree]:
    """The stack and the state of one instance of a separable batch."""
    batch = outermost_batch(env)
    if not -batch.batch_size <= index < batch.batch_size:
        raise IndexError(f"Instance {index} is not in a batch of {batch.batch_size}.")
    one = without_batch(env, batch._instance(index))
    return one, jax.tree.map(lambda leaf: leaf[index], state)
