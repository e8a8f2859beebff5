"""The environment contract, and the checks that guard every implementation of it."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from enfold.arrays import Key, Shape, as_key, is_key, is_legacy_key, strong
from enfold.core.info import Info
from enfold.spaces import Space, integer_range
from enfold.struct import FrozenPyTreeNode, PyTree, summarize

State: TypeAlias = Any
T = TypeVar("T")

if TYPE_CHECKING:
    overridable = property
else:

    class overridable(Generic[T]):
        """A property that a subclass may also replace with a field of the same name."""

        def __init__(self, fget):
            self.fget, self.__doc__ = fget, fget.__doc__

        def __get__(self, instance, owner=None):
            return self if instance is None else self.fget(instance)


class Traits(NamedTuple):
    """What a stack declares about itself. The driver and its refusals follow from these."""

    auto_resets: bool = False
    shares_state: bool = False  # over the instances of a batch
    keeps_state: bool = False  # from one episode to the next
    stacks_agents: bool = False  # on an axis, in place of a dict


class Environment(FrozenPyTreeNode):
    """A frozen pytree with pure `init`, `reset` and `step` methods.

    A subclass defines `init`, `step` and the two spaces. Its methods always receive a typed key,
    and an action that has the shape and dtype of the action space.
    """

    _wraps: ClassVar[bool] = False
    _is_driven: ClassVar[bool] = False  # by the driver, and not through its public methods

    def __init_subclass__(cls, **options: Any) -> None:
        for name in inspect.get_annotations(cls):
            # Without this, the dataclass would take the inherited property as a default.
            if name not in cls.__dict__ and isinstance(getattr(cls, name, None), overridable):
                setattr(cls, name, dataclasses.field())
        super().__init_subclass__(**options)
        for name, guard in (("init", _guard_init), ("reset", _guard_reset), ("step", _guard_step)):
            owner = next(base for base in cls.__mro__ if name in base.__dict__)
            if owner is cls or not issubclass(owner, Environment):
                method = owner.__dict__[name]
                setattr(cls, name, functools.wraps(method)(guard(cls._adopt(name, method))))

    @classmethod
    def _adopt(cls, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        """Lets a base class alter the `init`, `reset` or `step` that a subclass defines."""
        return method

    def init(self, key: Key) -> tuple[State, Info]:
        """Make all state from nothing, and start the first episode."""
        raise NotImplementedError(f"{type(self).__name__} must define init(key).")

    def reset(self, key: Key, state: State) -> tuple[State, Info]:
        """Start a new episode, keeping what outlives episodes. By default, nothing does."""
        return self.init(_reset_key(key, state))

    def step(self, state: State, action: PyTree) -> tuple[State, Info]:
        """Make one transition. Nothing resets unless a wrapper adds that."""
        raise NotImplementedError(f"{type(self).__name__} must define step(state, action).")

    @overridable
    def observation_space(self) -> Space:
        """What `info.obs` looks like."""
        raise NotImplementedError(f"{type(self).__name__} must define observation_space.")

    @overridable
    def action_space(self) -> Space:
        """What an action looks like."""
        raise NotImplementedError(f"{type(self).__name__} must define action_space.")

    @overridable
    def id(self) -> str | None:
        """The name that `create` knows, plus `/Name` for each wrapper; or None."""
        return None

    @overridable
    def metadata(self) -> Mapping[str, Any]:
        """Static facts, such as `render_fps`."""
        return {}

    @overridable
    def agents(self) -> tuple[str, ...]:
        """The agents' names; empty for a single-agent environment."""
        return ()

    @overridable
    def turn_based(self) -> bool:
        """Whether the agents move one at a time."""
        return False

    @property
    def batch_shape(self) -> Shape:
        """The batch axes that lead every observation and action, outermost first."""
        return ()

    @property
    def unwrapped(self) -> "Environment":
        """The environment beneath all wrappers."""
        return self

    @property
    def traits(self) -> Traits:
        """What this stack declares: whether it auto-resets, and what state it shares or keeps."""
        return Traits(keeps_state=type(self).reset is not Environment.reset)

    def render(self, state: State) -> np.ndarray:
        """Draw the state as a uint8 RGB array of shape (height, width, 3)."""
        raise NotImplementedError(
            f"{self.id or type(self).__name__} has no renderer. Define render(state) to add one."
        )

    def close(self) -> None:
        """Release what rendering holds."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"

    def _arguments(self) -> list[str]:
        """The fields that differ from their defaults, as keyword arguments."""
        shown = []
        for spec in dataclasses.fields(self):  # type: ignore[arg-type]
            text = summarize(self.__dict__[spec.name])
            if spec.repr and text != summarize(spec.default):
                shown.append(f"{spec.name}={text}")
        return shown


def _reset_key(key: Any, state: Any) -> Key:
    if not (is_key(key) or is_legacy_key(key)) and (is_key(state) or is_legacy_key(state)):
        raise TypeError("The arguments of reset are swapped: write reset(key, state).")
    return as_key(key)


def _guard_init(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, key: method(self, as_key(key))


def _guard_reset(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, key, state: method(self, _reset_key(key, state), state)


def _guard_step(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, state, action: method(self, state, conform(action, self.action_space))


def conform(value: PyTree, space: Space, role: str = "action") -> PyTree:
    """Give a value the dtypes of its space, and refuse a wrong structure or shape."""
    structure: Any
    templates, structure = jax.tree.flatten_with_path(space.template)
    try:
        parts = structure.flatten_up_to(value)
    except (ValueError, TypeError):
        raise ValueError(
            f"The {role} {summarize(value)} does not have the structure of the {role} space, "
            f"{space}. See {role}_space.sample(key) for an example."
        ) from None
    return structure.unflatten(
        _conform_array(role, role + jax.tree_util.keystr(path), part, template)
        for (path, template), part in zip(templates, parts, strict=True)
    )


def _conform_array(role: str, name: str, value: Any, template: jax.ShapeDtypeStruct) -> jax.Array:
    if value is None or isinstance(value, str | Mapping) or is_key(value):
        raise TypeError(f"{name} must be an array of shape {template.shape}, got {value!r}.")
    array = strong(value)
    if array.shape != template.shape:
        raise ValueError(
            f"{name} has shape {array.shape}, but the {role} space has shape {template.shape}. "
            "Make them agree; nothing is broadcast."
        )
    if array.dtype != template.dtype and not jnp.issubdtype(template.dtype, jnp.floating):
        if jnp.issubdtype(array.dtype, jnp.floating):
            raise TypeError(
                f"{name} is {array.dtype}, but the {role} space is discrete ({template.dtype}). "
                "Use integers."
            )
        # Saturate, so that a value out of range cannot wrap into it.
        (a, b), (c, d) = integer_range(array.dtype), integer_range(template.dtype)
        array = jnp.clip(array, array.dtype.type(max(a, c)), array.dtype.type(min(b, d)))
    return strong(array, template.dtype)
