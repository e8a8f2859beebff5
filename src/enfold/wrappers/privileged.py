"""Observations for a critic that sees more than the policy."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import jax

from enfold._base import PyTree, fix_dtypes
from enfold.core import Info, State, conform
from enfold.core.info import check_extra_name
from enfold.core.observed import space_like
from enfold.spaces import Space
from enfold.struct import static_field
from enfold.wrappers.arguments import check_function, check_space
from enfold.wrappers.base import Wrapper


class ObserveStateWrapper(Wrapper):
    """Report `fn(state)` as an extra that belongs with `obs`, for an asymmetric critic.

    The extra follows the new episode on an auto-reset, `info.next_<name>` is its true successor,
    and `extra_observation_spaces[name]` is its space.

    Args:
        env: The environment to wrap.
        fn: From one instance's `state.unwrapped` to a pytree of arrays. With several agents, it is
            called once for all.
        space: One instance's space of those. By default it has their shapes, and no bounds.
        name: The extra's name.
        with_info: Whether the function is `fn(state, info)`, which can read `info.drawn_params`.

    Example:
        >>> env = enfold.ObserveStateWrapper(enfold.create("enfold::Maze-v0"), lambda s: s.walls)
        >>> env.init(jax.random.key(0))[1].critic_obs.shape
        (11, 11)
    """

    fn: Callable[..., PyTree] = static_field()
    space: Space | None = None
    name: str = static_field(default="critic_obs", kw_only=True)
    with_info: bool = static_field(default=False, kw_only=True)

    per_agent: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_function("fn", self.fn)
        check_extra_name(self.name)
        if self.space is not None:
            check_space("space", self.space)

    @property
    def extra_observation_spaces(self) -> Mapping[str, Space]:
        if self.space is not None:
            return {self.name: self.space}
        value = jax.eval_shape(lambda: self.init(jax.random.key(0))[1].get(self.name))
        return {self.name: space_like(value)}

    def on_env_state(self, env_state: State, info: Info) -> Info:
        value = self.fn(env_state, info) if self.with_info else self.fn(env_state)
        value = fix_dtypes(value) if self.space is None else conform(value, self.space, self.name)
        return info.update(**{self.name: value})
