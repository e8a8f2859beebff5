"""The environment contract, and the checks that guard every implementation of it."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from enfold._base import Key, PyTree, Shape, as_key, fix_dtypes, is_key, is_legacy_key, summarize
from enfold._compiler.entry import check_backend
from enfold._compiler.settings import Backend
from enfold.core.backend import EnvT, noted, on_backend
from enfold.core.conforming import conform
from enfold.core.info import Info, as_info
from enfold.core.observed import with_global_obs
from enfold.spaces import Space
from enfold.struct import NOTE, FrozenPyTreeNode

State: TypeAlias = Any
StateT = TypeVar("StateT")
Result: TypeAlias = tuple[State, Info]

# The id that each class was first registered under.
CLASS_IDS: dict[type, str] = {}

if TYPE_CHECKING:
    overridable = property
else:

    class overridable:
        """A property that a subclass may also replace with a field of the same name."""

        def __init__(self, fget):
            self.fget, self.__doc__ = fget, fget.__doc__

        def __get__(self, instance, owner=None):
            return self if instance is None else self.fget(instance)


class Traits(NamedTuple):
    """What a wrapper declares. A stack has every trait that one of its layers has.

    How a stack is stepped, and which orders are refused, follow from these alone.
    """

    auto_resets: bool = False
    shares_state: bool = False  # between the instances of a batch
    keeps_state: bool = False  # from one episode to the next
    stacks_agents: bool = False  # on an axis, in place of a dict
    controls_episodes: bool = False  # may end an episode, or choose how one starts
    replaces_state: bool = False  # starts an episode from a state that was made elsewhere
    draws_parameters: bool = False  # for each episode
    adds_batch: bool = False
    on_host: bool = False  # keeps its state outside JAX
    overrides_methods: bool = False  # has an `init`, `reset` or `step` of its own
    observes_state: bool = False  # has a hook that reads the environment's state
    mixes_turns: bool = False  # shows the players of a turn-based game as one agent


class Environment(FrozenPyTreeNode, Generic[StateT]):
    """A frozen pytree with pure `init`, `reset` and `step` methods.

    A subclass defines `init`, `step` and the two spaces. Its methods always receive a typed key,
    and an action that has the shape and dtype of the action space.

    `Environment[S]` is an environment whose state has the type `S`.

    Example:
        >>> env = enfold.create("enfold::CartPole-v1")
        >>> state, info = env.init(jax.random.key(0))
        >>> state, info = env.step(state, 1)
        >>> info.obs.shape, bool(info.done)
        ((4,), False)
    """

    def __init_subclass__(cls, **options: object) -> None:
        for name in inspect.get_annotations(cls):
            # Without this, the dataclass would take the inherited property as a default.
            if name not in cls.__dict__ and isinstance(getattr(cls, name, None), overridable):
                setattr(cls, name, dataclasses.field())
        super().__init_subclass__(**options)
        for name, guard in (("init", _guard_init), ("reset", _guard_reset), ("step", _guard_step)):
            owner = next(base for base in cls.__mro__ if name in base.__dict__)
            if owner is cls or not issubclass(owner, Environment):
                method = owner.__dict__[name]
                setattr(cls, name, functools.wraps(method)(guard(method)))

    def init(self, key: Key) -> tuple[StateT, Info]:
        """Make all state from nothing, and start the first episode.

        Args:
            key: A PRNG key; for a batch, one key or one for each instance.

        Returns:
            The state, and the episode's first Info.
        """
        raise NotImplementedError(f"{type(self).__name__} must define init(key).")

    def reset(self, key: Key, state: StateT) -> tuple[StateT, Info]:
        """Start a new episode, keeping what outlives episodes. By default, nothing does.

        Args:
            key: A PRNG key; for a batch, one key or one for each instance.
            state: The state so far.

        Returns:
            The state, and the episode's first Info.
        """
        return self.init(_reset_key(key, state))

    def step(self, state: StateT, action: PyTree) -> tuple[StateT, Info]:
        """Make one transition. Nothing resets unless a wrapper adds that.

        Args:
            state: What `init`, `reset` or `step` returned.
            action: An element of `action_space`.

        Returns:
            The next state, and the step's Info.
        """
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
    def extra_observation_spaces(self) -> Mapping[str, Space]:
        """By name, the spaces of the extras that belong with `obs`, such as a critic's input.

        On an auto-reset, these come from the new episode. Define this to declare some; a wrapper
        gives only those that it adds or changes. `global_obs` is one without being declared.
        """
        return with_global_obs(self, {})

    @overridable
    def id(self) -> str | None:
        """The name that `create` knows, plus `/Name` for each wrapper; or None."""
        return CLASS_IDS.get(type(self))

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

    def render(self, state: StateT) -> np.ndarray:
        """Draw a state.

        Args:
            state: A state of this environment.

        Returns:
            A uint8 RGB array of shape (height, width, 3).
        """
        raise NotImplementedError(
            f"{self.id or type(self).__name__} has no renderer. Define render(state) to add one."
        )

    def close(self) -> None:
        """Release what rendering holds."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(changed_fields(self))})"

    def __str__(self) -> str:
        """As `repr`, and with the time limit even where that is the default."""
        if type(self).__repr__ is not Environment.__repr__:
            return repr(self)
        parts = [x for x in changed_fields(self) if not x.startswith("max_steps=")]
        if hasattr(self, "max_steps"):
            parts.append(f"max_steps={summarize(self.max_steps)}")
        return f"{type(self).__name__}({', '.join(parts)})"


def changed_fields(env: Environment) -> list[str]:
    """The fields that differ from their defaults, as keyword arguments."""
    specs = dataclasses.fields(env)  # type: ignore[arg-type]
    texts = {spec: summarize(vars(env)[spec.name]) for spec in specs if spec.repr}
    changed = [f"{x.name}={text}" for x, text in texts.items() if text != summarize(x.default)]
    return [*changed, f"backend={vars(env)[NOTE]!r}"] if NOTE in vars(env) else changed


def _reset_key(key: Key, state: State) -> Key:
    if not (is_key(key) or is_legacy_key(key)) and (is_key(state) or is_legacy_key(state)):
        raise TypeError("The arguments of reset are swapped: write reset(key, state).")
    return as_key(key)


def _guard_init(method: Callable[..., Result]) -> Callable[..., Result]:
    return lambda self, key: on_backend(self, method, as_key(key), starts=True)


def _guard_reset(method: Callable[..., Result]) -> Callable[..., Result]:
    return lambda self, key, state: on_backend(
        self, method, _reset_key(key, state), state, starts=True
    )


def _guard_step(method: Callable[..., Result]) -> Callable[..., Result]:
    return lambda self, state, action: on_backend(
        self, method, state, conform(action, self.action_space)
    )


def check_environment(env: object, taker: str) -> None:
    """Refuse what is not an enfold environment."""
    if not isinstance(env, Environment):
        remedy = (
            f"Make one with enfold.create({env!r})"
            if isinstance(env, str)
            else ("Make one with enfold.create, or put a suite's own environment in its adapter")
        )
        raise TypeError(f"{taker} takes an enfold Environment, got {summarize(env)}. {remedy}.")


def with_backend(env: EnvT, backend: Backend) -> EnvT:
    """Return `env`, set to run on a backend. Its class, its states and its results stay the same.

    Whatever batches the environment then uses that backend, for the wrappers and the auto-reset
    around it too: `VmapWrapper`, the tools, the bridges, and your own `jax.vmap` under `jit`.

    Args:
        env: Any environment or stack.
        backend: "auto", the default, takes "native" where that can run and should be faster. On a
            CPU, "native" compiles one instance to machine code with real branches. "xla" runs a
            batch as `jax.vmap` does.

    Returns:
        A copy with that backend, in place of any that it had.

    Example:
        >>> enfold.with_backend(enfold.envs.CartPole(), "xla")
        CartPole(backend='xla')
    """
    check_environment(env, "with_backend")
    check_backend(backend)
    if not env.traits.on_host:  # type: ignore[attr-defined]
        return noted(env, backend)
    if backend == "native":
        raise ValueError(f'{env!r} runs on the host, in its own engine. Use "auto" or no backend.')
    return env


def call(env: Environment, method: str, *args: PyTree) -> Result:
    """Call `init`, `reset` or `step`. Gives a state and an `Info` that have no weak types."""
    result = getattr(env, method)(*args)
    info = as_info(result[1]) if isinstance(result, tuple) and len(result) == 2 else None
    if info is None:
        raise TypeError(
            f"{type(env).__name__}.{method} must return (state, Info), got {summarize(result)}."
        )
    return fix_dtypes((result[0], info))
