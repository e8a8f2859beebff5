"""What a wrapper's author writes: the hooks, and what a wrapper declares and forwards."""

import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

from enfold._base import Key, PyTree, Shape
from enfold.core.environment import Environment, State, Traits, changed_fields, overridable
from enfold.core.info import Info
from enfold.core.state import HookState
from enfold.spaces import Space

OwnT = TypeVar("OwnT")
MethodT = TypeVar("MethodT", bound=Callable[..., object])


def acts_on_stack(method: MethodT) -> MethodT:
    """Mark a method whose `self`, when an outer wrapper forwards it, is that outer wrapper."""
    method.acts_on_stack = True  # type: ignore[attr-defined]
    return method


class WrapperHooks(Environment[State], Generic[OwnT]):
    """All of `Wrapper` that needs no engine. `OwnT` is the state that its hooks pass on.

    A hook whose name starts with `on_` may take one more argument, `key`, and then gets a new key
    for each step, instance and agent.
    """

    env: Environment

    controls_episodes: ClassVar[bool] = False
    per_agent: ClassVar[bool] = True
    plays_opponents: ClassVar[bool] = False
    state_type: ClassVar[type[HookState]] = HookState

    def on_observation(self, obs: PyTree) -> PyTree:
        """Transform every observation. The default `on_info` calls this.

        Args:
            obs: The inner environment's observation.

        Returns:
            The observation to report. If its shape changes, define `observation_space` too.
        """
        return obs

    def on_info(self, info: Info) -> Info:
        """Transform every Info. The default `on_start` and `on_step` call this.

        Args:
            info: The inner environment's Info.

        Returns:
            The Info to report.
        """
        return info.update(obs=self.on_observation(info.obs))

    def on_env_state(self, env_state: State, info: Info) -> Info:
        """Read the environment's state, before `on_start` and before `on_step`.

        Args:
            env_state: The state of the environment beneath all wrappers, that goes with `info`.
            info: The inner environment's Info.

        Returns:
            The Info that those hooks get.
        """
        return info

    def init_state(self, key: Key, info: Info) -> OwnT | None:
        """Make state that outlives episodes.

        Args:
            key: A key for this wrapper, instance and agent.
            info: The first inner Info.

        Returns:
            The state that the first `on_start` gets.
        """
        return None

    def on_start(self, state: PyTree, info: Info) -> tuple[OwnT, Info]:
        """Begin an episode.

        Args:
            state: None, unless the wrapper defines `init_state`.
            info: The inner environment's first Info.

        Returns:
            The wrapper's state, and the Info to report.
        """
        return state, self.on_info(info)

    def on_action(self, state: OwnT, action: PyTree) -> tuple[OwnT, PyTree]:
        """Turn the agent's action into the inner environment's.

        Args:
            state: The wrapper's state.
            action: An action of this wrapper's space.

        Returns:
            The wrapper's state, and an action of the inner space.
        """
        return state, action

    def on_step(self, state: OwnT, action: PyTree, info: Info) -> tuple[OwnT, Info]:
        """Handle a transition.

        Args:
            state: The wrapper's state.
            action: The agent's action.
            info: The inner environment's Info, whose `obs` is the true successor.

        Returns:
            The wrapper's state, and the Info to report.
        """
        return state, self.on_info(info)

    @overridable
    def observation_space(self) -> Space:
        return self.env.observation_space

    @overridable
    def action_space(self) -> Space:
        return self.env.action_space

    @overridable
    def id(self) -> str | None:
        return None if self.env.id is None else f"{self.env.id}/{type(self).__name__}"

    @overridable
    def metadata(self) -> Mapping[str, Any]:
        return self.env.metadata

    @overridable
    def agents(self) -> tuple[str, ...]:
        return self.env.agents

    @overridable
    def turn_based(self) -> bool:
        return self.env.turn_based

    @property
    def batch_shape(self) -> Shape:
        return self.env.batch_shape

    @property
    def unwrapped(self) -> Environment:
        return self.env.unwrapped

    @property
    def traits(self) -> Traits:
        return self.env.traits

    def close(self) -> None:
        self.env.close()

    def replace(self, **changes: PyTree) -> Self:
        """Return a validated copy. Fields that this wrapper lacks are replaced further in."""
        own = self.__getstate__()
        if inner := {name: changes.pop(name) for name in list(changes) if name not in own}:
            changes["env"] = changes.get("env", self.env).replace(**inner)
        return super().replace(**changes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env" or hasattr(type(self), name):
            return object.__getattribute__(self, name)  # raises the error that brought us here
        value = getattr(self.env, name)
        if getattr(value, "acts_on_stack", False) is True:
            return types.MethodType(value.__func__, self)
        return value

    def __dir__(self) -> set[str]:
        return {*super().__dir__(), *(name for name in dir(self.env) if not name.startswith("_"))}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join([repr(self.env), *changed_fields(self)[1:]])})"

    def __str__(self) -> str:
        if type(self).__repr__ is not WrapperHooks.__repr__:
            return repr(self)
        return f"{type(self).__name__}({', '.join([str(self.env), *changed_fields(self)[1:]])})"


def wrappers_of(env: Environment) -> Iterator[WrapperHooks]:
    """The wrappers of a stack, outermost first."""
    while isinstance(env, WrapperHooks):
        yield env
        env = env.env


def defines(wrapper: WrapperHooks, *hooks: str) -> bool:
    """Whether a wrapper has its own version of any of these hooks."""
    return any(getattr(type(wrapper), name) is not getattr(WrapperHooks, name) for name in hooks)
