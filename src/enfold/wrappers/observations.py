"""Wrappers that change what the agent observes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import PyTree, check_count, check_fits, default_float, size_of, zeros_like
from enfold._engine.agents import AgentView, for_agent, only_others_have
from enfold._engine.lifting import check_spaces, one_instance, per_agent
from enfold.core import Environment, Info, conform
from enfold.core.agents import stack_spaces
from enfold.spaces import BatchedSpace, Continuous, Discrete, PyTreeSpace, Space, flatten_space
from enfold.struct import assign, static_field
from enfold.transforms import bounds
from enfold.transforms.encoding import count_values, one_hot
from enfold.transforms.flatten import flatten_observation, to_float
from enfold.transforms.images import grayscale, is_unclear, on_images, resize
from enfold.transforms.trees import SpaceRule, on_leaves
from enfold.wrappers.arguments import check_function, check_space, value_and_info
from enfold.wrappers.base import Wrapper


@functools.singledispatch
def _rule(wrapper: Wrapper, space: Space) -> SpaceRule:
    """The space to advertise, and the function into it from the inner `space`."""
    raise NotImplementedError


class _ObservationRuleWrapper(Wrapper):
    def __post_init__(self) -> None:
        check_spaces(self)

    @property
    def observation_space(self) -> Space:
        return _rule(self, self.env.observation_space)[0]

    def on_observation(self, obs: PyTree) -> PyTree:
        return _rule(self, self.env.observation_space)[1](obs)


class ClipObservationWrapper(_ObservationRuleWrapper):
    """Clip observations to the observation space.

    Args:
        env: The environment to wrap.
    """


@_rule.register
def _(wrapper: ClipObservationWrapper, space: Space) -> SpaceRule:
    return on_leaves(bounds.clip, space)


class FlattenObservationWrapper(_ObservationRuleWrapper):
    """Join an observation into one vector, in pytree order. Mixed kinds become float32.

    Args:
        env: The environment to wrap.
    """


@_rule.register
def _(wrapper: FlattenObservationWrapper, space: Space) -> SpaceRule:
    return flatten_observation(space)


class ContinuousObservationWrapper(_ObservationRuleWrapper):
    """Cast observations, and their bounds, to float32.

    Args:
        env: The environment to wrap.
    """


@_rule.register
def _(wrapper: ContinuousObservationWrapper, space: Space) -> SpaceRule:
    return to_float(space)


class OneHotObservationWrapper(_ObservationRuleWrapper):
    """Encode each discrete leaf as float32, with a new last axis that has an entry for each value.

    Continuous leaves pass through.

    Args:
        env: The environment to wrap.
    """

    # By agent. They set shapes, so they are kept from when the bounds were not traced.
    widths: dict[str | None, Any] | None = static_field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        space: Any = self.env.observation_space
        while isinstance(space, BatchedSpace):
            space = space.space
        by_agent = self.env.agents and not self.env.traits.stacks_agents
        widths = {
            agent: count_values(space[agent] if by_agent else space)
            for agent in self.env.agents or (None,)
        }
        if None not in widths.values():
            assign(self, widths=widths)
        elif self.widths is None:
            raise ValueError(
                "One-hot encoding needs the number of values, which is traced here. Build the "
                "wrapper outside jit and vmap, or make what sets that number a static_field."
            )
        super().__post_init__()


@_rule.register
def _(wrapper: OneHotObservationWrapper, space: Space) -> SpaceRule:
    if only_others_have(wrapper.env, "observation_space", Discrete):
        return space, lambda obs: obs
    agent = wrapper.env.agent if isinstance(wrapper.env, AgentView) else None
    return one_hot(space, (wrapper.widths or {})[agent])


class GrayscaleWrapper(_ObservationRuleWrapper):
    """Turn each image whose last axis is red, green and blue into grey levels of the same dtype.

    Args:
        env: The environment to wrap.
        keep_dim: Whether to keep that axis, with size 1.
    """

    keep_dim: bool = static_field(default=False)


@_rule.register
def _(wrapper: GrayscaleWrapper, space: Space) -> SpaceRule:
    rule = functools.partial(grayscale, keep_dim=wrapper.keep_dim)
    return on_images(rule, space, "an array of shape (..., height, width, 3)")


class ResizeWrapper(_ObservationRuleWrapper):
    """Resize each array of two or more axes. A new pixel is the mean of the area that it covers.

    Args:
        env: The environment to wrap.
        shape: The new height and width.
        channels_last: Whether an axis of channels follows those two. It is needed where the shape
            does not tell: (84, 84, 3) and (4, 84, 84) do, but (10, 10, 7) does not. Axes before the
            height, such as a stack of frames, stay.
    """

    shape: tuple[int, int] = static_field()
    channels_last: bool | None = static_field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if np.shape(self.shape) != (2,):
            raise ValueError(f"shape must be (height, width), got {self.shape!r}.")
        for size in self.shape:
            check_count("A height or width", size)
        check_fits(
            4 * math.prod(self.shape), f"An image of shape {self.shape}", "Use a smaller shape."
        )
        assign(self, shape=tuple(map(int, self.shape)))
        if self.channels_last is None:
            one: Any = one_instance(self)
            per_agent(one, _refuse_unclear, spaces=("observation_space",))
        super().__post_init__()


def _refuse_unclear(wrapper: ResizeWrapper) -> tuple[()]:
    for leaf in flatten_space(wrapper.env.observation_space)[0]:
        if is_unclear(leaf.shape):
            raise ValueError(
                f"An observation of shape {leaf.shape} may end in (height, width, channels), or in "
                "(height, width). Pass channels_last=True or channels_last=False."
            )
    return ()


@_rule.register
def _(wrapper: ResizeWrapper, space: Space) -> SpaceRule:
    rule = functools.partial(resize, size=wrapper.shape, channels_last=wrapper.channels_last)
    return on_images(rule, space, "an array with a height and a width")


class MapObservationWrapper(_ObservationRuleWrapper):
    """Observe `fn(obs)`, which lies in `observation_space`.

    With `with_info`, the function is `fn(obs, info) -> (obs, info)`.

    Args:
        env: The environment to wrap.
        fn: From one instance's and agent's observation to the new one.
        observation_space: One instance's new space.
        with_info: Whether `fn` also takes and returns the Info.
    """

    fn: Callable[..., Any] = static_field()
    space: Space
    with_info: bool = static_field(default=False)

    def __init__(
        self,
        env: Environment,
        fn: Callable[..., Any],
        observation_space: Space,
        with_info: bool = False,
    ) -> None:
        assign(self, env=env, fn=fn, space=observation_space, with_info=with_info)
        self.__post_init__()

    def __post_init__(self) -> None:
        check_function("fn", self.fn)
        check_space("observation_space", self.space)

    def on_info(self, info: Info) -> Info:
        obs, info = value_and_info(self.fn, self.with_info, info.obs, info)
        return info.update(obs=conform(obs, self.observation_space, "observation"))


@_rule.register
def _(wrapper: MapObservationWrapper, space: Space) -> SpaceRule:
    return for_agent(wrapper.env, wrapper.space), wrapper.fn


class FrameStackWrapper(Wrapper):
    """Observe the last `size` observations, oldest first, on a new leading axis.

    An episode starts with `size` copies of its first observation.

    Args:
        env: The environment to wrap.
        size: The number of observations.

    Example:
        >>> env = enfold.create("enfold::CartPole-v1")
        >>> enfold.FrameStackWrapper(env, 3).observation_space.shape
        (3, 4)
    """

    size: int = static_field()

    def __post_init__(self) -> None:
        check_count("size", self.size)
        needed = self.size * size_of(self.env.observation_space.template)
        check_fits(needed, f"A stack of {self.size:,} frames", "Use a smaller size.")

    @property
    def observation_space(self) -> Space:
        return stack_spaces([self.env.observation_space] * self.size)

    def on_start(self, state: None, info: Info) -> tuple[PyTree, Info]:
        frames = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.size, *x.shape)), info.obs)
        return frames, info.update(obs=frames)

    def on_step(self, state: PyTree, action: PyTree, info: Info) -> tuple[PyTree, Info]:
        frames = jax.tree.map(lambda old, x: jnp.concatenate([old[1:], x[None]]), state, info.obs)
        return frames, info.update(obs=frames)


class ObserveHistoryWrapper(Wrapper):
    """Observe a dict of `obs`, `prev_action`, `prev_reward`, `is_first` and `step`.

    `prev_action` is clipped to the action space. At an episode's start, it and `prev_reward` come
    from zeros.

    Args:
        env: The environment to wrap.
    """

    @property
    def observation_space(self) -> Space:
        return PyTreeSpace(
            {
                "obs": self.env.observation_space,
                "prev_action": self.env.action_space,
                "prev_reward": Continuous(-np.inf, np.inf, default_float()),
                "is_first": Discrete(2, dtype=bool),
                "step": Discrete.from_bounds(0, 2**31 - 1),
            }
        )

    def on_start(self, state: None, info: Info) -> tuple[jax.Array, Info]:
        action = zeros_like(self.env.action_space.template)
        return _observe(self, jnp.int32(0), action, jnp.zeros_like(info.reward), info)

    def on_step(self, state: jax.Array, action: PyTree, info: Info) -> tuple[jax.Array, Info]:
        return _observe(self, state + 1, action, info.reward, info)


def _observe(
    wrapper: ObserveHistoryWrapper, step: jax.Array, action: PyTree, reward: jax.Array, info: Info
) -> tuple[jax.Array, Info]:
    obs = {
        "obs": info.obs,
        "prev_action": on_leaves(bounds.clip, wrapper.env.action_space)[1](action),
        "prev_reward": reward,
        "is_first": step == 0,
        "step": step,
    }
    return step, info.update(obs=obs)
