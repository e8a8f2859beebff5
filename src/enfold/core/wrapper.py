"""The base class of all wrappers: the hooks, and what a wrapper declares and forwards."""

import functools
import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

import jax
import numpy as np

from enfold.arrays import Key, Shape, instance_keys
from enfold.core import driver
from enfold.core.agents import for_agent
from enfold.core.environment import Environment, State, Traits, overridable
from enfold.core.info import Info
from enfold.core.lifting import is_separable, lift_space, over_batch, take_instance
from enfold.core.order import check_order
from enfold.core.state import Fresh, HookState, WrappedState
from enfold.spaces import Space
from enfold.struct import PyTree

F = TypeVar("F", bound=Callable[..., Any])


def acts_on_stack(method: F) -> F:
    """Mark a method whose `self`, when an outer wrapper forwards it, is that outer wrapper."""
    method._acts_on_stack = True  # type: ignore[attr-defined]
    return method


class Wrapper(Environment):
    """An environment around another, written for one instance and one agent.

    Override the hooks that you need, and `observation_space` or `action_space` if they change.
    In all of these `self.env` is one instance, as one agent sees it; the driver lifts them over
    batches, agents and episode boundaries.

    A wrapper may override `init`, `reset` and `step` instead, again for one instance. It then
    counts as controlling episodes.

    Attributes:
        controls_episodes: Whether the wrapper may cause or intercept an ending. Such a wrapper
            is refused around an auto-reset or shared state; no other may change the flags.
        per_agent: Whether hooks run once for each agent, or once on the whole Info.
        state_type: The class of the wrapper's state, for `find_state`.
    """

    env: Environment

    controls_episodes: ClassVar[bool] = False
    per_agent: ClassVar[bool] = True
    state_type: ClassVar[type[HookState]] = HookState

    _wraps: ClassVar[bool] = True
    _is_driven: ClassVar[bool] = True
    _adds_batch: ClassVar[bool] = False
    _resets: ClassVar[bool] = False

    def on_observation(self, obs: PyTree) -> PyTree:
        """Transform every observation. The default `on_info` calls this."""
        return obs

    def on_info(self, info: Info) -> Info:
        """Transform every Info. The default `on_start` and `on_step` call this."""
        return info.update(obs=self.on_observation(info.obs))

    def init_state(self, key: Key, info: Info) -> PyTree:
        """Make state that outlives episodes, from a key and the first inner Info."""
        return None

    def on_start(self, state: PyTree, info: Info) -> tuple[PyTree, Info]:
        """Begin an episode. `state` is None unless the wrapper defines `init_state`."""
        return state, self.on_info(info)

    def on_action(self, state: PyTree, action: PyTree) -> tuple[PyTree, PyTree]:
        """Turn the agent's action into the inner environment's."""
        return state, action

    def on_step(self, state: PyTree, action: PyTree, info: Info) -> tuple[PyTree, Info]:
        """Handle a transition. `action` is the agent's, and `info.obs` is its true successor."""
        return state, self.on_info(info)

    def init(self, key: Key) -> tuple[State, Info]:
        return driver.begin(self, key, Fresh())

    def reset(self, key: Key, state: State) -> tuple[State, Info]:
        self._refuse_foreign_state("reset(key, state)", state)
        if self._defines("init") and not self._defines("reset"):
            # Going straight to the inner reset would skip what `init` does to the first Info.
            if not self.traits.keeps_state:
                return self.init(key)
            raise TypeError(
                f"{type(self).__name__} defines init, so it must define reset(key, state) too: "
                "the stack keeps state between episodes. Or write it as hooks."
            )
        return driver.begin(self, key, state)

    def step(self, state: State, action: PyTree) -> tuple[State, Info]:
        self._refuse_foreign_state("step(state, action)", state)
        return driver.step(self, state, action)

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
        inner = self.env.traits
        return inner._replace(
            auto_resets=inner.auto_resets or self._resets,
            shares_state=inner.shares_state or self._couples_instances,
            keeps_state=inner.keeps_state or self._keeps_state,
        )

    def render(self, state: State, index: int | tuple[int, ...] = 0) -> np.ndarray:
        """Draw the state as a uint8 RGB array; in a batch, that of instance `index`."""
        first, *rest = (index,) if isinstance(index, int | np.integer) else index
        if is_separable(self) or self._adds_batch:
            env, state = take_instance(self, self._batched_part(state), first)
            index = tuple(rest) or 0
        else:
            env, state = self._inner(state)
        return env.render(state, index) if env.batch_shape else env.render(state)

    def close(self) -> None:
        self.env.close()

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy. Fields that this wrapper lacks are replaced further in."""
        own = self.__getstate__()
        if inner := {name: changes.pop(name) for name in list(changes) if name not in own}:
            changes["env"] = changes.get("env", self.env).replace(**inner)
        return super().replace(**changes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env" or hasattr(type(self), name):
            return object.__getattribute__(self, name)  # raises the error that brought us here
        value = getattr(self.env, name)
        if getattr(value, "_acts_on_stack", False) is True:
            return types.MethodType(value.__func__, self)
        return value

    def __post_init__(self) -> None:
        check_order(self)

    def __init_subclass__(cls, **options: Any) -> None:
        own = dict(cls.__dict__)
        if own.keys() & {"init", "reset", "step"}:
            cls._is_driven, cls.controls_episodes = False, True
        if cls.controls_episodes and "per_agent" not in own:
            cls.per_agent = False
        if "render" in own and "index" not in inspect.signature(own["render"]).parameters:
            cls.render = _lifted_render(own["render"])  # type: ignore[method-assign]
        if validate := own.get("__post_init__"):

            def check_and_validate(self: Wrapper) -> None:
                check_order(self)
                validate(self)

            cls.__post_init__ = check_and_validate  # type: ignore[method-assign]
        super().__init_subclass__(**options)
        for name in ("observation_space", "action_space"):
            is_field = name in cls._leaf_fields + cls._static_fields
            if name in own or is_field:
                setattr(cls, name, _lifted_space(name, own.get(name), is_field))

    @classmethod
    def _adopt(cls, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        if cls._is_driven:
            return method

        def for_each_instance(self: Wrapper, first: Any, *rest: Any) -> Any:
            if not self.batch_shape:
                return method(self, first, *rest)
            first = first if name == "step" else instance_keys(first, self.batch_shape)
            return over_batch(self, for_each_instance, first, *rest)

        return for_each_instance

    @classmethod
    def _defines(cls, *names: str) -> bool:
        return any(getattr(cls, name) is not getattr(Wrapper, name) for name in names)

    @property
    def _has_state(self) -> bool:
        return self._defines("init_state", "on_start")

    @property
    def _keeps_state(self) -> bool:
        return self._defines("init_state", "reset")

    @property
    def _couples_instances(self) -> bool:
        return False

    def _clash(self, layer: "Wrapper") -> str | None:
        """Why this wrapper cannot be anywhere outside `layer`, or None if it can."""
        if not (self.controls_episodes and (layer._resets or layer._couples_instances)):
            return None
        if self._resets and layer._resets:
            return "both reset"
        why = "controls episodes" if self._is_driven else "overrides init, reset or step"
        if layer._resets:
            return f"it {why}, and would see an ending after the next episode has started"
        return f"it {why} for each instance, but the instances there share state"

    def _start(self, key: Key | None, state: State) -> tuple[State, Info]:
        return driver.start_with_hooks(self, key, state)

    def _advance(self, state: State, action: PyTree) -> tuple[State, Info]:
        return driver.advance_with_hooks(self, state, action)

    def _transition(self, state: State, action: PyTree) -> tuple[State, Info, Info]:
        return driver.transition_with_hooks(self, state, action)

    def _absorb(
        self, statistics: PyTree, own: PyTree, info: Info, mask: Any, first: bool
    ) -> PyTree:
        return None

    def _apply(self, statistics: PyTree, info: Info) -> Info:
        return info

    def _batched_part(self, state: State) -> State:
        return state

    def _inner(self, state: State) -> tuple[Any, State]:
        """The environment that this wrapper steps, and its state."""
        if not (self._has_state or self._added_state(state)):
            return self.env, state
        if not isinstance(state, WrappedState):
            raise TypeError(
                f"The inner state cannot be found in that of {type(self).__name__}. Pass the "
                "state of this stack, and keep a wrapper's own in a subclass of WrappedState."
            )
        return self.env, state.inner_state

    def _added_state(self, state: State) -> bool:
        """Whether an overridden `init` put state of its own around the inner one."""
        if not self._defines("init") or self._has_state or self.batch_shape:
            return False
        inner = jax.eval_shape(self.env.init, jax.random.key(0))[0]
        return bool(jax.tree.structure(state) != jax.tree.structure(inner))  # type: ignore[operator]

    def _refuse_foreign_state(self, method: str, state: State) -> None:
        if self._added_state(state):
            raise TypeError(
                f"{type(self).__name__} adds state in init, so it must define {method} too, and "
                "pass state.inner_state to self.env. Or write it as hooks: on_start and on_step."
            )

    def _arguments(self) -> list[str]:
        return [repr(self.env), *super()._arguments()[1:]]


def _lifted_render(draw: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """`render(state, index)` for a whole stack, from a `render(state)` for one instance."""

    def render(self: Wrapper, state: State, index: int | tuple[int, ...] = 0) -> np.ndarray:
        if not self.batch_shape:
            return draw(self, state)
        if not is_separable(self):
            raise ValueError(
                f"{type(self).__name__}.render draws one instance, but those beneath it share "
                "state. Put it inside VmapWrapper, or define render(state, index)."
            )
        return Wrapper.render(self, state, index)

    return render


def _lifted_space(name: str, declared: Any, is_field: bool) -> property:
    """A space of the whole stack, from a property, constant or field that gives one instance's."""
    getter = getattr(declared, "fget", None) or getattr(declared, "func", None)

    def get(one: Wrapper) -> Space:
        if getter and not is_field:
            return getter(one)
        return for_agent(one.env, one.__dict__[name] if is_field else declared)

    def store(self: Wrapper, space: Space) -> None:
        self._set(**{name: space})

    lifted = functools.partial(lift_space, name=name, get=get)
    lifted.__doc__ = getter.__doc__ if getter else None
    return property(lifted, store) if is_field else overridable(lifted)
