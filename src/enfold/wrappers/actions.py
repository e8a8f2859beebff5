"""Wrappers that change what an action looks like."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax

from enfold._base import PyTree
from enfold._engine.agents import for_agent, only_others_have
from enfold._engine.lifting import check_spaces
from enfold.core import Environment, Info, call
from enfold.spaces import Continuous, Space
from enfold.struct import assign, static_field
from enfold.transforms import bounds
from enfold.transforms.encoding import discretize
from enfold.transforms.flatten import flatten_action, flatten_mask
from enfold.transforms.trees import SpaceRule, on_leaves
from enfold.wrappers.arguments import as_arrays, check_function, check_space
from enfold.wrappers.base import Wrapper


@functools.singledispatch
def _rule(wrapper: Wrapper, space: Space) -> SpaceRule:
    """The space to advertise, and the function from it to the inner `space`."""
    raise NotImplementedError


class _ActionRuleWrapper(Wrapper):
    def __post_init__(self) -> None:
        check_spaces(self)

    @property
    def action_space(self) -> Space:
        return _rule(self, self.env.action_space)[0]

    def on_action(self, state: None, action: PyTree) -> tuple[None, PyTree]:
        return state, _rule(self, self.env.action_space)[1](action)


class _NewActionsWrapper(_ActionRuleWrapper):
    @property
    def metadata(self) -> Mapping[str, Any]:
        """Without what describes the inner actions."""
        inner = self.env.metadata.items()
        return {name: x for name, x in inner if name not in ("action_names", "idle_action")}


class ClipActionWrapper(_ActionRuleWrapper):
    """Clip actions, continuous and discrete, to the action space.

    Args:
        env: The environment to wrap.
        relax: Advertise continuous bounds as infinite, except where low equals high.
    """

    relax: bool = static_field(default=False)


@_rule.register
def _(wrapper: ClipActionWrapper, space: Space) -> SpaceRule:
    return on_leaves(bounds.clip, space, wrapper.relax)


class RescaleActionWrapper(_ActionRuleWrapper):
    """Map [min_action, max_action] affinely onto the bounds of continuous actions, and clip.

    A limit is a scalar, an array, or a dict of those with an entry for each part or agent.

    Args:
        env: The environment to wrap.
        min_action: The action that maps to the inner lower bound.
        max_action: The action that maps to the inner upper bound.

    Example:
        >>> enfold.RescaleActionWrapper(enfold.create("enfold::Pendulum-v1"), 0, 1).action_space
        Continuous(0, 1, shape=(1,))
    """

    min_action: PyTree
    max_action: PyTree

    def __post_init__(self) -> None:
        assign(self, min_action=as_arrays(self.min_action), max_action=as_arrays(self.max_action))
        super().__post_init__()


@_rule.register
def _(wrapper: RescaleActionWrapper, space: Space) -> SpaceRule:
    limits = (for_agent(wrapper.env, limit) for limit in (wrapper.min_action, wrapper.max_action))
    return on_leaves(bounds.rescale, space, *limits, continuous_only=True)


class ScaleActionWrapper(_ActionRuleWrapper):
    """Advertise continuous bounds times `scale`, and divide actions by it.

    A component inside the advertised space lands inside the inner one; one outside is not clipped.

    Args:
        env: The environment to wrap.
        scale: A number other than zero, an array, or a dict with an entry for each part or
            agent.
    """

    scale: PyTree

    def __post_init__(self) -> None:
        assign(self, scale=as_arrays(self.scale))
        super().__post_init__()


@_rule.register
def _(wrapper: ScaleActionWrapper, space: Space) -> SpaceRule:
    return on_leaves(
        bounds.scale, space, for_agent(wrapper.env, wrapper.scale), continuous_only=True
    )


class DiscretizeActionWrapper(_NewActionsWrapper):
    """Choose each continuous component from `bins` evenly spaced values, both bounds included.

    An action keeps its shape. For one choice among all combinations, put
    `FlattenActionWrapper(env, joint=True)` around this.

    Args:
        env: The environment to wrap.
        bins: At least 2: a number, an array with one for each component, or a dict with an entry
            for each part or agent.

    Example:
        >>> enfold.DiscretizeActionWrapper(enfold.create("enfold::Pendulum-v1"), 5).action_space
        Discrete(5, shape=(1,))
    """

    bins: PyTree = static_field()

    def __post_init__(self) -> None:
        assign(self, bins=as_arrays(self.bins))
        super().__post_init__()


@_rule.register
def _(wrapper: DiscretizeActionWrapper, space: Space) -> SpaceRule:
    if only_others_have(wrapper.env, "action_space", Continuous):
        return space, lambda action: action
    return discretize(space, for_agent(wrapper.env, wrapper.bins))


class FlattenActionWrapper(_NewActionsWrapper):
    """Take all actions as one vector or, with `joint`, discrete ones as one `Discrete`.

    `info.action_mask` follows: one row for each choice, or one entry for each joint action.

    Args:
        env: The environment to wrap.
        joint: Number the combinations of discrete choices; the last choice varies fastest.
    """

    joint: bool = static_field(default=False)

    def on_info(self, info: Info) -> Info:
        if (mask := info.get("action_mask")) is None:
            return info
        return info.update(action_mask=flatten_mask(self.env.action_space, mask, self.joint))


@_rule.register
def _(wrapper: FlattenActionWrapper, space: Space) -> SpaceRule:
    return flatten_action(space, wrapper.joint)


class MapActionWrapper(_NewActionsWrapper):
    """Advertise `action_space`, and give the inner environment `fn(action)`.

    Args:
        env: The environment to wrap.
        fn: From one instance's action to the inner one.
        action_space: One instance's new space.
        mask_fn: From the inner action mask to the new one, or to None for no mask. An environment
            that has a mask needs it.
    """

    fn: Callable[[PyTree], PyTree] = static_field()
    space: Space
    mask_fn: Callable[[PyTree], PyTree] | None = static_field(default=None)

    def __init__(
        self,
        env: Environment,
        fn: Callable[[PyTree], PyTree],
        action_space: Space,
        *,
        mask_fn: Callable[[PyTree], PyTree] | None = None,
    ) -> None:
        assign(self, env=env, fn=fn, space=action_space, mask_fn=mask_fn)
        self.__post_init__()

    def __post_init__(self) -> None:
        check_function("fn", self.fn)
        check_space("action_space", self.space)
        if self.mask_fn is not None:
            check_function("mask_fn", self.mask_fn)
        elif _has_mask(self.env):
            raise ValueError(
                f"The action mask of {self.env!r} does not describe the new actions. Pass mask_fn, "
                "from that mask to the new one; or mask_fn=lambda mask: None to have none."
            )

    def on_info(self, info: Info) -> Info:
        mask = info.get("action_mask")
        mask = None if self.mask_fn is None or mask is None else self.mask_fn(mask)
        return info.without("action_mask") if mask is None else info.update(action_mask=mask)


def _has_mask(env: Environment) -> bool:
    info = jax.eval_shape(lambda: call(env, "init", jax.random.key(0))[1])
    return bool(jax.tree.leaves(info.get("action_mask")))


@_rule.register
def _(wrapper: MapActionWrapper, space: Space) -> SpaceRule:
    return for_agent(wrapper.env, wrapper.space), wrapper.fn
