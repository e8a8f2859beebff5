"""Wrappers that apply a user's function to rewards, whole Infos or metadata."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax

from enfold._base import PyTree, zeros_like
from enfold.core import Environment, Info, conform
from enfold.spaces import Space
from enfold.struct import assign, static_field
from enfold.wrappers.arguments import check_function, check_space, value_and_info
from enfold.wrappers.base import Wrapper


class _FunctionWrapper(Wrapper):
    fn: Callable[..., Any] = static_field()

    def __post_init__(self) -> None:
        check_function("fn", self.fn)


class MapRewardWrapper(_FunctionWrapper):
    """Pay `fn(reward)` on each step.

    With `with_info`, the function is `fn(reward, info) -> (reward, info)`. Extras that it adds
    are zeros at an episode's start.

    Args:
        env: The environment to wrap.
        fn: From one instance's and agent's reward to the new one.
        with_info: Whether `fn` also takes and returns the Info.
    """

    with_info: bool = static_field(default=False)

    def on_info(self, info: Info) -> Info:
        if not self.with_info:
            return info
        stepped = jax.eval_shape(lambda: self.on_step(None, None, info)[1])
        return info.update(**{k: zeros_like(v) for k, v in stepped.items() if info.get(k) is None})

    def on_step(self, state: None, action: PyTree, info: Info) -> tuple[None, Info]:
        reward, info = value_and_info(self.fn, self.with_info, info.reward, info)
        return state, info.update(reward=reward)


class MapInfoWrapper(_FunctionWrapper):
    """Report `fn(info)` from `init`, `reset` and `step`. It may not replace the end flags.

    The function sees all agents at once. If it changes what observations look like, give the new
    `observation_space`.

    Args:
        env: The environment to wrap.
        fn: From one instance's Info to the new one.
        observation_space: One instance's new space, if it changes.
    """

    space: Space | None = None

    per_agent: ClassVar[bool] = False

    def __init__(
        self, env: Environment, fn: Callable[[Info], Info], observation_space: Space | None = None
    ) -> None:
        assign(self, env=env, fn=fn, space=observation_space)
        self.__post_init__()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.space is not None:
            check_space("observation_space", self.space)

    @property
    def observation_space(self) -> Space:
        return self.env.observation_space if self.space is None else self.space

    def on_info(self, info: Info) -> Info:
        mapped = self.fn(info)
        if not isinstance(mapped, Info) or (mapped.obs is info.obs and self.space is None):
            return mapped
        return mapped.update(obs=conform(mapped.obs, self.observation_space, "observation"))


class MetadataWrapper(_FunctionWrapper):
    """Report `fn(metadata)`, and keep the id. The function gets a copy that it may change.

    Args:
        env: The environment to wrap.
        fn: From the inner metadata to the new.
    """

    @property
    def id(self) -> str | None:
        return self.env.id

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self.fn(copy.deepcopy(dict(self.env.metadata)))
