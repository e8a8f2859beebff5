"""The states that wrappers nest, and finding one by its type."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import jax

from enfold.arrays import Key
from enfold.core.environment import State
from enfold.core.info import Info
from enfold.struct import FrozenPyTreeNode, PyTree

T = TypeVar("T")


class WrappedState(FrozenPyTreeNode):
    """A wrapper's state, around that of the environment it wraps."""

    inner_state: State

    # Fields that hold stored copies, which `find_state` does not search.
    _copies: ClassVar[tuple[str, ...]] = ()

    @property
    def unwrapped(self) -> State:
        """The state of the environment beneath all wrappers."""
        inner = self.inner_state
        return inner.unwrapped if isinstance(inner, WrappedState) else inner


class HookState(WrappedState):
    """What the driver keeps for a wrapper that is written as hooks."""

    own: PyTree = None
    statistics: PyTree = None


class AutoResetState(WrappedState):
    """The key and episode count that reset keys derive from, and the kept `info.final`.

    A stack keeps one `final`, as its outermost wrapper reports it.
    """

    key: Key
    episodes: jax.Array
    final: Info | None = None

    _copies: ClassVar[tuple[str, ...]] = ("final",)


class Fresh(FrozenPyTreeNode):
    """Stands for the state before `init`, where None could be a real state."""


def find_states(state: State, cls: type[T]) -> list[T]:
    """Every node of type `cls` in a state, outermost first."""
    found: list[T] = []

    def visit(node: Any) -> bool:
        if isinstance(node, cls):
            found.append(node)
        if not (isinstance(node, WrappedState) and node._copies):
            return False
        live = [x for name, x in node.__getstate__().items() if name not in node._copies]
        found.extend(find_states(live, cls))
        return True

    jax.tree.leaves(state, is_leaf=visit)
    return found


def find_state(state: State, cls: type[T]) -> T:
    """The one node of type `cls` in a state. None, or several, is a `LookupError`."""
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
