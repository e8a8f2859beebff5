"""The states that wrappers nest, and finding one by its type."""

import dataclasses
from collections.abc import Callable
from typing import Self, TypeVar

import jax

from enfold._base import Key, PyTree
from enfold.core.environment import State
from enfold.core.info import Info
from enfold.struct import FrozenPyTreeNode, field, static_field

T = TypeVar("T")

# The metadata of a field that holds a stored copy, which `find_state` does not search.
STORED_COPY = {"stored_copy": True}


class BaseState(FrozenPyTreeNode):
    """The state of an environment that wraps no other."""

    @property
    def unwrapped(self) -> Self:
        """This state itself, as a wrapper's state would give it."""
        return self


class WrappedState(FrozenPyTreeNode):
    """A wrapper's state, around that of the environment it wraps.

    Attributes:
        inner_state: The state of the wrapped environment.
    """

    inner_state: State

    @property
    def unwrapped(self) -> State:
        """The state of the environment beneath all wrappers."""
        return unwrapped_state(self.inner_state)


class HookState(WrappedState):
    """The state of a wrapper that is written as hooks.

    Attributes:
        own: What the hooks pass on.
        statistics: What enfold keeps beside that, such as a normaliser's `Moments`.
    """

    own: PyTree = None
    statistics: PyTree = None


class NormalizationState(HookState):
    """The state of a normaliser; `statistics` is a tree of `Moments`."""


class AutoResetState(WrappedState):
    """The state of an `AutoResetWrapper` or a pool.

    Attributes:
        key: The key that the keys of later episodes derive from.
        episodes: The number of automatic resets so far.
        final: The stack's one `info.final`, as its outermost wrapper reports it.
    """

    key: Key
    episodes: jax.Array
    final: Info | None = field(default=None, metadata=STORED_COPY)


class RandomizeState(WrappedState):
    """The state of a `RandomizeWrapper`.

    Attributes:
        params: The episode's value of each drawn leaf, by its path through the wrappers beneath,
            such as "env.gravity". `info.drawn_params` has them under names that no wrapper changes.
    """

    params: dict[str, jax.Array]


class HostState(BaseState):
    """Stands for the state of an environment on the host: which start, and how many steps since."""

    token: jax.Array


class KeyBits(FrozenPyTreeNode):
    """A key in a state that may hold only plain arrays."""

    data: jax.Array
    impl: str = static_field()


class Fresh(FrozenPyTreeNode):
    """Stands for the state before `init`, where None could be a real state."""


def unwrapped_state(state: State) -> State:
    """The state of the environment beneath all wrappers."""
    return state.unwrapped if isinstance(state, WrappedState) else state


def find_states(state: State, cls: type[T]) -> list[T]:
    """Every node of type `cls` in a state, outermost first."""
    found: list[T] = []

    def visit(node: object) -> bool:
        if isinstance(node, cls):
            found.append(node)
        if not isinstance(node, WrappedState):
            return False
        specs = dataclasses.fields(node)  # type: ignore[arg-type]
        live = [vars(node)[spec.name] for spec in specs if "stored_copy" not in spec.metadata]
        found.extend(find_states(live, cls))
        return True

    jax.tree.leaves(state, is_leaf=visit)
    return found


def find_state(state: State, cls: type[T]) -> T:
    """Find a wrapper's state by its type.

    Args:
        state: The state of a stack.
        cls: The class to look for, such as `TruncationState`.

    Returns:
        The one node of that class. None, or several, is a `LookupError`.

    Example:
        >>> env = enfold.AutoResetWrapper(enfold.create("enfold::CartPole-v1"))
        >>> state, info = env.init(jax.random.key(0))
        >>> int(enfold.find_state(state, enfold.AutoResetState).episodes)
        0
    """
    found = find_states(state, cls)
    if not found:
        raise LookupError(
            f"This state holds no {cls.__name__}. Pass a state from the init, reset or step of "
            "a stack that has the matching wrapper."
        )
    if len(found) > 1:
        raise LookupError(
            f"This state holds {len(found)} of {cls.__name__}. Search a part of it, such as "
            "state.inner_state, that holds one."
        )
    return found[0]


def edit_state(state: State, cls: type[T], edit: Callable[[T], T]) -> State:
    """Replace the outermost node of type `cls` in a state."""
    return jax.tree.map(
        lambda node: edit(node) if isinstance(node, cls) else node,
        state,
        is_leaf=lambda node: isinstance(node, cls),
    )
