"""`Wrapper`: the hooks of `core/wrapper.py`, run by the engine."""

import functools
import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from enfold._base import Key, PyTree, instance_keys
from enfold._engine import extras, stepping
from enfold._engine.agents import SPACES, for_agent
from enfold._engine.definitions import HOOKS, check_definitions, counting_calls, expecting
from enfold._engine.hook_layer import HookLayer
from enfold._engine.layer import layer_of, overrides, own_traits
from enfold._engine.lifting import instancewise, is_separable, lift_space, take_instance
from enfold._engine.order import check_order, reset_reads_state
from enfold._engine.parameters import drawn_parameters, during_episode
from enfold._engine.turns import check_turns
from enfold.core import Environment, Fresh, Result, State, Traits, WrapperHooks
from enfold.core.environment import overridable
from enfold.core.observed import with_global_obs
from enfold.core.wrapper import OwnT, defines
from enfold.spaces import Space

# The hooks that must have run once a wrapper's own version of a method has.
_EXPECTED = {
    "init": ("init_state", "on_start"),
    "reset": (),
    "step": ("on_action", "on_env_state", "on_info", "on_step"),
}


class Wrapper(WrapperHooks[OwnT]):
    """An environment around another, written for one instance and one agent.

    Override the hooks that you need, and `observation_space` or `action_space` if they change.
    In all of these `self.env` is one instance, as one agent sees it; enfold lifts them over
    batches, agents and episode boundaries. `Wrapper[T]` types the state that the hooks pass on.

    Args:
        env: The environment to wrap.

    Attributes:
        controls_episodes: Whether the wrapper may end an episode or hide its end. Such a wrapper
            is refused around an auto-reset or shared state; no other may change the flags.
        per_agent: Whether hooks run once for each agent, or once on the whole Info.
        plays_opponents: Whether the wrapper makes all moves in a turn-based game but one player's.
            Wrappers around it may then remember what that player saw, did and earned.
        state_type: The class of the wrapper's state, for `find_state`.

    Example:
        >>> class Double(enfold.Wrapper):
        ...     def on_step(self, state, action, info):
        ...         return state, info.update(reward=2 * info.reward)
        >>> env = Double(enfold.create("enfold::CartPole-v1"))
        >>> state, info = env.init(jax.random.key(0))
        >>> float(env.step(state, 1)[1].reward)
        2.0
    """

    def init(self, key: Key) -> Result:
        return stepping.begin(self, key, Fresh())

    def reset(self, key: Key, state: State) -> Result:
        _refuse_added_state(self, "reset(key, state)", state)
        if overrides(self, "init") and not overrides(self, "reset"):
            # Going straight to the inner reset would skip what `init` does to the first Info.
            if not (defines(self, "init_state") or reset_reads_state(self.env)):
                return self.init(key)
            raise TypeError(
                f"{type(self).__name__} defines init, so it must define reset(key, state) too: "
                "the stack keeps state between episodes. Or write it as hooks."
            )
        return stepping.begin(self, key, state)

    def step(self, state: State, action: PyTree) -> Result:
        _refuse_added_state(self, "step(state, action)", state)
        return stepping.step(self, state, action)

    @property
    def traits(self) -> Traits:
        traits = Traits(*map(operator.or_, own_traits(self), self.env.traits))
        return traits._replace(mixes_turns=False) if self.plays_opponents else traits

    @overridable
    def extra_observation_spaces(self) -> Mapping[str, Space]:
        return with_global_obs(self, extras.declared_spaces(self))

    def render(self, state: State, index: int | tuple[int, ...] = 0) -> np.ndarray:
        """Draw a state.

        Args:
            state: A state of this stack.
            index: The instance of a batch to draw, with an entry for each batch axis.

        Returns:
            A uint8 RGB array of shape (height, width, 3).
        """
        first, *rest = (index,) if isinstance(index, int | np.integer) else index
        if is_separable(self):
            env, state = take_instance(self, state, first)
            index = tuple(rest) or 0
        else:
            env, state = layer_of(self).inner(state)
        return env.render(state, index) if env.batch_shape else env.render(state)

    def __post_init__(self) -> None:
        if type(self).__post_init__ is Wrapper.__post_init__:
            _check(self, lambda _: None)

    def __init_subclass__(cls, **options: object) -> None:
        own = dict(cls.__dict__)
        for name in ("init", "reset", "step"):
            owner = next(base for base in cls.__mro__ if name in vars(base))
            if owner is cls or not issubclass(owner, Environment):  # or a mixin
                setattr(cls, name, _lifted_method(name, vars(owner)[name]))
                cls.controls_episodes = True
        if cls.controls_episodes and "per_agent" not in own:
            cls.per_agent = False
        if "render" in own and "index" not in inspect.signature(own["render"]).parameters:
            cls.render = _lifted_render(own["render"])  # type: ignore[method-assign]
        for name in HOOKS:
            if inspect.isfunction(own.get(name)):
                setattr(cls, name, counting_calls(own[name]))
        owner = next(base for base in cls.__mro__ if "__post_init__" in vars(base))
        if owner is cls or not issubclass(owner, Wrapper):
            validate = vars(owner)["__post_init__"]

            def check_and_validate(self: Wrapper) -> None:
                if type(self).__post_init__ is check_and_validate:
                    _check(self, validate)
                else:  # A subclass has called `super()`.
                    validate(self)

            cls.__post_init__ = check_and_validate  # type: ignore[method-assign]
        super().__init_subclass__(**options)
        for name in (*SPACES, extras.NAME):
            is_field = name in cls.__dataclass_fields__  # type: ignore[attr-defined]
            if name in own or is_field:
                setattr(cls, name, _lifted_space(name, own.get(name), is_field))


def _check(wrapper: Wrapper, validate: Callable[[Any], None]) -> None:
    check_order(wrapper)
    layer = layer_of(wrapper)
    runs_hooks = type(layer).advance is HookLayer.advance and not layer.traits.adds_batch
    check_definitions(wrapper, runs_hooks)
    validate(wrapper)
    if runs_hooks:
        check_turns(wrapper)


def _refuse_added_state(wrapper: Wrapper, method: str, state: State) -> None:
    if cast(HookLayer, layer_of(wrapper)).init_added_state(state):
        raise TypeError(
            f"{type(wrapper).__name__} adds state in init, so it must define {method} too, and "
            "pass state.inner_state to self.env. Or write it as hooks: on_start and on_step."
        )


def _lifted_method(name: str, method: Callable[..., Result]) -> Callable[..., Result]:
    """`init`, `reset` or `step` for a whole stack, from one that is written for one instance."""

    @functools.partial(instancewise, starts=name != "step")
    def run(one: Wrapper, first: PyTree, *rest: PyTree) -> Result:
        drawn = drawn_parameters(one, first) if name == "step" else []
        with stepping.scope(one), expecting(one, name, *_EXPECTED[name]):
            return method(during_episode(one, drawn), first, *rest)

    @functools.wraps(method)
    def for_each_instance(self: Wrapper, first: PyTree, *rest: PyTree) -> Result:
        splits = name != "step" and self.batch_shape
        return run(self, instance_keys(first, self.batch_shape) if splits else first, *rest)

    for_each_instance.is_override = True  # type: ignore[attr-defined]
    return for_each_instance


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


def _lifted_space(name: str, declared: object, is_field: bool) -> property:
    """A space of the whole stack, from a property, constant or field that gives one instance's."""
    getter = getattr(declared, "fget", None) or getattr(declared, "func", None)

    def get(one: WrapperHooks) -> Space:
        if getter and not is_field:
            return getter(one)
        return for_agent(one.env, one.__dict__[name] if is_field else declared)

    def store(self: Wrapper, space: Space) -> None:
        vars(self)[name] = space

    def with_inner_extras(wrapper: WrapperHooks) -> Mapping[str, Space]:
        return with_global_obs(wrapper, extras.declared_spaces(wrapper, get))  # type: ignore[arg-type]

    with_inner_extras.own = get  # type: ignore[attr-defined]
    lifted: Any = functools.partial(lift_space, name=name, get=get)
    lifted = with_inner_extras if name == extras.NAME else lifted
    lifted.__doc__ = getter.__doc__ if getter else None
    return property(lifted, store) if is_field else overridable(lifted)
