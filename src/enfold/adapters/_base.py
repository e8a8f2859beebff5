"""What all adapters share: keys, stable types, time limits, and equality."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, select, summarize, zeros_like
from enfold._base.contents import ByContents
from enfold._compiler.entry import call_rewritten
from enfold.adapters._action_names import named_actions
from enfold.adapters._options import changed_params
from enfold.adapters._spaces import fit_space
from enfold.adapters._state import AdapterState, former_count
from enfold.adapters._tracing import (
    GUESSED,
    cast_to,
    code_version,
    layout_of,
    raw_reset,
    raw_step,
    shown_at_start,
)
from enfold.core import Environment, Info
from enfold.core.backend import noted
from enfold.core.environment import overridable
from enfold.spaces import Space
from enfold.struct import assign, static_field

# The most steps that a suite's int32 counter can hold; as a limit, it stands for none.
NO_LIMIT = 2**31 - 1

# Keeps step keys apart from those that the suite's reset, and auto-reset, draw from the same key.
_STEP_KEYS = np.uint32(1 << 30)


class SuiteAdapter(Environment[AdapterState]):
    """A suite's environment behind enfold's interface: the base class of every adapter.

    A subclass defines `suite_reset`, `suite_step` and `action_space`, and returns the suite's
    values in whatever types they have. Both methods run under `jit`, on a copy of the state's
    containers, so a suite that writes into its input does the caller no harm.

    Args:
        suite_env: The suite's own object. Equal contents share one compilation.
        env_params: The suite's parameters. They are leaves, except those that fix a shape.
        id: The name that `create` knows, if there is one.
        is_timeout: Which of the suite's ends are timeouts, as for `enfold.adapt`.
    """

    suite_env: Any = static_field()
    env_params: PyTree = None
    id: str | None = static_field(default=None, kw_only=True)
    is_timeout: Callable[[PyTree], Any] | Literal[False] | None = static_field(
        default=None, kw_only=True
    )

    # Fields of `env_params`, a dataclass, that the suite needs as Python values.
    static_params: ClassVar[tuple[str, ...]] = ()

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        """Start an episode. The reward, `suite` and fields that only steps have become zeros.

        Args:
            key: The episode's key.

        Returns:
            The suite's state, and an Info.
        """
        raise NotImplementedError

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        """Make a transition with no reset. Truncation at `max_steps` is added afterwards.

        Args:
            key: A new key for each step.
            state: The suite's state.
            action: An element of `action_space`.

        Returns:
            The suite's next state, and an Info.
        """
        raise NotImplementedError

    def step_count(self, state: PyTree) -> jax.Array | None:
        """Read the episode's clock. Without one, a count is kept beside the suite's state.

        Args:
            state: The suite's state.

        Returns:
            The number of steps made, or None if the state does not have it.
        """
        return None

    def observation_bounds(self) -> Space | None:
        """A space that bounds the observations, or None. Shapes and dtypes come from tracing."""
        return None

    @overridable
    def max_steps(self) -> Any:
        """The time limit, or None."""
        return None

    @overridable
    def metadata(self) -> Mapping[str, Any]:
        """Static facts; by default, the names of the actions in a suite that enfold knows."""
        return named_actions(self.suite_env, lambda: self.action_space)

    @property
    def observation_space(self) -> Space:
        with jax.ensure_compile_time_eval():
            declared = self.observation_bounds()
        return fit_space(declared, layout_of(noted(self, "xla")).info.obs)

    def init(self, key: Key) -> tuple[AdapterState, Info]:
        return _init(code_version(self), self, key)

    def step(self, state: AdapterState, action: PyTree) -> tuple[AdapterState, Info]:
        if not isinstance(state, AdapterState):
            raise TypeError(
                f"step takes the state that init returned, got {type(state).__name__}. To step "
                "from a state of the suite's own, pass state.replace(suite_state=...)."
            )
        return _step(code_version(self), self, state, action)

    def __flatten__(self) -> tuple[list[Any], Any]:
        children, aux = super().__flatten__()
        names = (name for name in self.static_params if hasattr(self.env_params, name))
        if fixed := {name: getattr(self.env_params, name) for name in names}:
            children[0] = dataclasses.replace(self.env_params, **dict.fromkeys(fixed))
        return children, (*aux, tuple((name, ByContents(value)) for name, value in fixed.items()))

    @classmethod
    def __unflatten__(cls, aux: Any, children: Any) -> Self:
        node = super().__unflatten__(aux, children)
        if aux[2] and dataclasses.is_dataclass(node.env_params):
            fixed = {name: kept.value for name, kept in aux[2]}
            assign(node, env_params=dataclasses.replace(node.env_params, **fixed))  # type: ignore[type-var]
        return node

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id or vars(self)['suite_env']!r})"

    def __str__(self) -> str:
        if type(self).__repr__ is not SuiteAdapter.__repr__:
            return repr(self)
        parts = [*changed_params(self), f"max_steps={summarize(self.max_steps)}"]
        return f"{repr(self)[:-1]}, {', '.join(parts)})"


def _by_contents(suite_env: Any) -> ByContents:
    kept = suite_env if isinstance(suite_env, ByContents) else ByContents(suite_env)
    if any(isinstance(part, jax.core.Tracer) for part in kept.opaque):
        raise TypeError(
            "The suite's environment object holds a traced value. Build it outside jit and vmap, "
            "and vary its numbers with env.replace(env_params=...)."
        )
    return kept


# The field stores a `ByContents`, and reads as the object in it.
SuiteAdapter.suite_env = property(
    lambda self: self.__dict__["suite_env"].value,
    lambda self, value: vars(self).update(suite_env=_by_contents(value)),
)


@functools.partial(jax.jit, inline=True, static_argnums=0)
def _init(_: ByContents, env: SuiteAdapter, key: Key) -> tuple[AdapterState, Info]:
    layout = layout_of(env)
    state, first = raw_reset(layout.mode, env, key)
    state = cast_to(state, layout.state)
    shown = {
        name: cast_to(value, layout.info.get(name)) for name, value in shown_at_start(first).items()
    }
    counts = env.step_count(state) is None and (layout.uses_key or env.max_steps is not None)
    steps = jnp.int32(0) if counts or former_count(state) is not None else None
    return (
        AdapterState(state, key if layout.uses_key else None, steps),
        zeros_like(layout.info).update(**shown),
    )


@functools.partial(jax.jit, inline=True, static_argnums=0)
def _step(
    version: ByContents, env: SuiteAdapter, state: AdapterState, action: PyTree
) -> tuple[AdapterState, Info]:
    def count(inner: PyTree, steps: jax.Array | None) -> Any:
        return steps if (declared := env.step_count(inner)) is None else declared

    layout, episode_key = layout_of(env), state.key
    inner = cast_to(state.suite_state, layout.state)
    if episode_key is None:
        key = jax.random.key(0)
    else:
        before = count(inner, state.steps).astype(jnp.uint32)
        key = call_rewritten(jax.random.fold_in, episode_key, before + _STEP_KEYS)
    inner, info = raw_step(layout.mode, key, env, inner, action)
    inner, info = cast_to((inner, info.without(GUESSED)), (layout.state, layout.info))
    steps = None if state.steps is None else state.steps + 1
    made = count(inner, steps)
    if episode_key is not None and made is not steps and version.has_own_code:
        # A user's code may stop the suite's clock or set it back, and no key may come twice.
        other = call_rewritten(jax.random.fold_in, episode_key, _STEP_KEYS - 1)
        episode_key = select(made.astype(jnp.uint32) == before + 1, episode_key, other)
    terminated, truncated = info.terminated, info.truncated
    if env.is_timeout:
        timed_out = terminated & jnp.asarray(env.is_timeout(inner), bool).reshape(())
        terminated, truncated = terminated & ~timed_out, truncated | timed_out
    if env.max_steps is not None:
        truncated |= made >= env.max_steps
    return AdapterState(inner, episode_key, steps), info.update(
        terminated=terminated, truncated=truncated & ~terminated
    )


def refuse_no_limit(env_id: str, reason: str) -> NoReturn:
    """Refuse `max_steps=None`. The reason completes "its time limit ..."."""
    raise ValueError(
        f"{env_id} cannot run with max_steps=None, because its time limit {reason}. "
        "Pass a number, or leave max_steps out."
    )


def legal_or_any(mask: jax.Array, axis: int | None = -1) -> jax.Array:
    """The mask, but all True along `axis` where it allows nothing."""
    mask = mask.astype(bool)
    return mask | ~mask.any(axis, keepdims=True)
