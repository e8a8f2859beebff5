"""All that the engine knows of a wrapper: its `Layer`, and the `Traits` that this declares.

A layer is made on demand, so a wrapper's class carries no private name that a subclass could hide.
"""

import functools
from collections.abc import Callable
from typing import Protocol, TypeAlias

import jax

from enfold._base import Key, PyTree
from enfold.core import Environment, Info, Result, State, Traits, WrapperHooks
from enfold.spaces import Space

Crossing: TypeAlias = tuple[State, Info, Info]


class Layer(Protocol):
    """One wrapper's part in a step. Each method passes through the stack beneath it once."""

    @property
    def traits(self) -> Traits:
        """What this wrapper declares, apart from those that it wraps."""

    def start(self, key: Key | None, state: State) -> Result:
        """Begin an episode: the first if `state` is `Fresh`, an automatic one if `key` is None."""

    def advance(self, state: State, action: PyTree) -> Result:
        """Make a transition, and reset nothing."""

    def transition(self, state: State, action: PyTree) -> Crossing:
        """As `stepping.transition`, where instances share state. `normalize` is yet to be done."""

    def start_where(self, mask: jax.Array, key: Key, state: State) -> Result:
        """As `stepping.start_where`, where instances share state. Only `mask`'s Infos are valid."""

    def normalize(self, state: State, info: Info) -> Info:
        """Apply the statistics in `state`, if the wrapper has any."""

    def inner(self, state: State) -> tuple[Environment, State]:
        """The environment that this wrapper steps, and its state."""


class BatchLayer(Layer, Protocol):
    """The layer of a wrapper that adds a batch axis."""

    @property
    def size(self) -> int:
        """The length of the axis."""

    def map(self, fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
        """Map `fn(instance, *args)` over the axis."""

    def map_space(self, get: Callable[[Environment], Space]) -> tuple[Space, bool]:
        """The instances' space, and whether its bounds have the axis."""

    def instance(self, index: int) -> Environment:
        """The wrapped environment, as one instance has it."""

    def spread(self, value: PyTree) -> PyTree:
        """A value as the wrapped environment must hold it for every instance to see it."""


@functools.singledispatch
def layer_of(wrapper: Environment) -> Layer:
    """A wrapper's layer. Each kind of layer registers for the class of wrapper that it runs."""
    raise TypeError(f"{type(wrapper).__name__} is not a Wrapper.")


def own_traits(wrapper: Environment) -> Traits:
    """What one wrapper declares."""
    return layer_of(wrapper).traits


def overrides(wrapper: WrapperHooks, *methods: str) -> bool:
    """Whether a wrapper has its own version of any of these among `init`, `reset` and `step`."""
    return any(hasattr(getattr(type(wrapper), name), "is_override") for name in methods)
