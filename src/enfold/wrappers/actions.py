"""Wrappers that change what an action looks like."""

from collections.abc import Callable

from enfold.core.agents import for_agent
from enfold.core.environment import Environment
from enfold.core.info import Info
from enfold.core.lifting import check_spaces
from enfold.core.wrapper import Wrapper
from enfold.spaces import Space
from enfold.struct import PyTree, static_field
from enfold.transforms import bounds
from enfold.transforms.flatten import flatten_action, flatten_mask
from enfold.transforms.trees import SpaceRule, on_leaves
from enfold.wrappers.arguments import as_arrays, check_function, check_space


class _ActionRuleWrapper(Wrapper):
    def _rule(self, space: Space) -> SpaceRule:
        """The space to advertise, and the function from it to the inner `space`."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        check_spaces(self)

    @property
    def action_space(self) -> Space:
        return self._rule(self.env.action_space)[0]

    def on_action(self, state: None, action: PyTree) -> tuple[None, PyTree]:
        return state, self._rule(self.env.action_space)[1](action)


class ClipActionWrapper(_ActionRuleWrapper):
    """Clip actions, continuous and discrete, to the action space.

    With `relax`, continuous bounds are advertised as infinite, except where low equals high.
    """

    relax: bool = static_field(default=False)

    def _rule(self, space: Space) -> SpaceRule:
        return on_leaves(bounds.clip, space, self.relax)


class RescaleActionWrapper(_ActionRuleWrapper):
    """Map [min_action, max_action] affinely onto the bounds of continuous actions, and clip.

    A limit is a scalar, an array, or a dict of those with an entry for each part or agent.
    """

    min_action: PyTree
    max_action: PyTree

    def __post_init__(self) -> None:
        self._set(min_action=as_arrays(self.min_action), max_action=as_arrays(self.max_action))
        super().__post_init__()

    def _rule(self, space: Space) -> SpaceRule:
        limits = (for_agent(self.env, limit) for limit in (self.min_action, self.max_action))
        return on_leaves(bounds.rescale, space, *limits, continuous_only=True)


class ScaleActionWrapper(_ActionRuleWrapper):
    """Advertise continuous bounds times `scale`, and divide actions by it.

    A component inside the advertised space lands inside the inner one; one outside is not clipped.
    """

    scale: PyTree

    def __post_init__(self) -> None:
        self._set(scale=as_arrays(self.scale))
        super().__post_init__()

    def _rule(self, space: Space) -> SpaceRule:
        return on_leaves(bounds.scale, space, for_agent(self.env, self.scale), continuous_only=True)


class FlattenActionWrapper(_ActionRuleWrapper):
    """Take all actions as one vector or, with `joint`, discrete ones as one `Discrete`.

    `info.action_mask` follows: one row for each choice, or one entry for each joint action.
    """

    joint: bool = static_field(default=False)

    def _rule(self, space: Space) -> SpaceRule:
        return flatten_action(space, self.joint)

    def on_info(self, info: Info) -> Info:
        if (mask := info.get("action_mask")) is None:
            return info
        return info.update(action_mask=flatten_mask(self.env.action_space, self.joint)(mask))


class MapActionWrapper(_ActionRuleWrapper):
    """Advertise `action_space`, and give the inner environment `fn(action)`.

    An inner action mask does not describe the new actions. It becomes `mask_fn(mask)`, or is left
    out if there is no `mask_fn`.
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
        self._set(env=env, fn=fn, space=action_space, mask_fn=mask_fn)
        self.__post_init__()

    def __post_init__(self) -> None:
        check_function("fn", self.fn)
        check_space("action_space", self.space)

    def _rule(self, space: Space) -> SpaceRule:
        return for_agent(self.env, self.space), self.fn

    def on_info(self, info: Info) -> Info:
        if self.mask_fn is None or info.get("action_mask") is None:
            return info.without("action_mask")
        return info.update(action_mask=self.mask_fn(info.action_mask))
