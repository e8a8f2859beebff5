"""What all adapters share: keys, stable types, time limits, and equality."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import (
    Key,
    PyTree,
    fix_dtype,
    is_key,
    named_leaves,
    same_structure,
    select,
    summarize,
    zeros_like,
)
from enfold._base.contents import ByContents
from enfold._base.jit import note_trace, version_of
from enfold._compiler.boundary import call_rewritten
from enfold._compiler.reading import reads_first_argument
from enfold._compiler.versions import enable_x64, result_shapes
from enfold.adapters._action_names import named_actions
from enfold.adapters._options import changed_params
from enfold.adapters._spaces import fit_space
from enfold.adapters._state import AdapterState, former_count
from enfold.core import Environment, Info
from enfold.core.backend import noted
from enfold.core.environment import overridable
from enfold.spaces import Space
from enfold.struct import assign, copy_with, declared_fields, static_field

# The most steps that a suite's int32 counter can hold; as a limit, it stands for none.
NO_LIMIT = 2**31 - 1

# Keeps step keys apart from those that the suite's reset, and auto-reset, draw from the same key.
_STEP_KEYS = np.uint32(1 << 30)

# The extra with which a step says that it told a timeout by the names of these fields.
GUESSED = "guessed_clocks"

_TO_32_BITS = {np.dtype(f"{kind}8"): np.dtype(f"{kind}4") for kind in "fiu"}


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
        return fit_space(declared, _layout(noted(self, "xla")).info.obs)

    def init(self, key: Key) -> tuple[AdapterState, Info]:
        return _init(_version(self), self, key)

    def step(self, state: AdapterState, action: PyTree) -> tuple[AdapterState, Info]:
        if not isinstance(state, AdapterState):
            raise TypeError(
                f"step takes the state that init returned, got {type(state).__name__}. To step "
                "from a state of the suite's own, pass state.replace(suite_state=...)."
            )
        return _step(_version(self), self, state, action)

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


def _version(env: SuiteAdapter) -> ByContents:
    return version_of(_code_and_settings(env))


def _code_and_settings(env: SuiteAdapter) -> tuple[Any, ...]:
    static = (vars(env)[name] for name in declared_fields(type(env)).static)
    return type(env), type(env.env_params), *static


class _Mode(NamedTuple):
    """What a trace of the suite's code depends on, beside its arguments."""

    version: ByContents
    in_32_bits: bool


# Each of these is traced once for environments that are built alike.
@functools.partial(jax.jit, inline=True, static_argnums=0)
def _raw_reset(mode: _Mode, env: SuiteAdapter, key: Key) -> tuple[PyTree, Info]:
    return _call(mode, type(env).suite_reset, env, key)


@functools.partial(jax.jit, inline=True, static_argnums=0)
def _raw_step(
    mode: _Mode, key: Key, env: SuiteAdapter, state: PyTree, action: PyTree
) -> tuple[PyTree, Info]:
    return _call(mode, type(env).suite_step, env, key, state, action)


def _call(mode: _Mode, method: Callable[..., Any], *args: PyTree) -> tuple[PyTree, Info]:
    """Call a suite; if `mode.in_32_bits`, as though x64 were off."""
    if mode.in_32_bits:
        args = jax.tree.map(
            lambda x: x.astype(_TO_32_BITS[x.dtype]) if x.dtype in _TO_32_BITS else x, args
        )
    with enable_x64(jax.config.values["jax_enable_x64"] and not mode.in_32_bits):
        result = call_rewritten(method, *args)
    note_trace(mode.version, _code_and_settings(args[0]))
    return result


@functools.partial(jax.jit, inline=True, static_argnums=0)
def _init(_: ByContents, env: SuiteAdapter, key: Key) -> tuple[AdapterState, Info]:
    layout = _layout(env)
    state, first = _raw_reset(layout.mode, env, key)
    state = _cast(state, layout.state)
    shown = {name: _cast(value, layout.info.get(name)) for name, value in _shown(first).items()}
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

    layout, episode_key = _layout(env), state.key
    inner = _cast(state.suite_state, layout.state)
    if episode_key is None:
        key = jax.random.key(0)
    else:
        before = count(inner, state.steps).astype(jnp.uint32)
        key = call_rewritten(jax.random.fold_in, episode_key, before + _STEP_KEYS)
    inner, info = _raw_step(layout.mode, key, env, inner, action)
    inner, info = _cast((inner, info.without(GUESSED)), (layout.state, layout.info))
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


class _Layout(NamedTuple):
    """Shapes and dtypes that hold what both the suite's reset and its step return."""

    state: PyTree
    info: Info
    uses_key: bool
    mode: _Mode


def _layout(env: SuiteAdapter) -> _Layout:
    # With x64 on, many suites give the branches of a cond unlike types. They run in 32 bits.
    try:
        return _trace_layout(env, _Mode(_version(env), in_32_bits=False))
    except TypeError:
        if not jax.config.values["jax_enable_x64"]:
            raise
    return _trace_layout(env, _Mode(_version(env), in_32_bits=True))


def _trace_layout(env: SuiteAdapter, mode: _Mode) -> _Layout:
    key = jax.eval_shape(jax.random.key, 0)
    state, first = _raw_reset.eval_shape(mode, env, key)
    state = _join(state, state, "state")
    action = env.action_space.template
    while True:  # A leaf that a step widens may widen others on the next.
        traced = _raw_step.trace(mode, key, env, state, action)
        stepped, info = result_shapes(traced)
        state, before = _join(state, stepped, "state"), state
        if jax.tree.leaves(state) == jax.tree.leaves(before):
            break
    shown = {name: _join(value, info.get(name), name) for name, value in _shown(first).items()}
    if info.get(GUESSED):
        _warn_of_guess(env, list(info.get(GUESSED)))
    info = copy_with(info.without(GUESSED), **shown)
    return _Layout(state, info, reads_first_argument(traced), mode)


def _warn_of_guess(env: SuiteAdapter, clocks: list[str]) -> None:
    """Warn once for an adapter and all its copies, which share the holder of the suite's object."""
    holder = vars(env)["suite_env"]
    if not getattr(holder, "warned", False):
        warnings.warn(
            f"{type(env.suite_env).__name__} ends an episode on {' or '.join(clocks)}, and enfold "
            "guesses from the name that this is a timeout. Say which ends are timeouts with "
            "adapt(obj, is_timeout=lambda state: ...), or that none is with is_timeout=False.",
            stacklevel=6,  # the caller of `adapt`
        )
        holder.warned = True


def _shown(first: Info) -> dict[str, PyTree]:
    blank = ("reward", "terminated", "truncated", "suite")
    return {name: value for name, value in first.items() if name not in blank}


def _join(started: PyTree, stepped: PyTree, root: str) -> PyTree:
    if not same_structure(started, stepped):
        odd = sorted(named_leaves(started, root).keys() ^ named_leaves(stepped, root).keys())
        raise TypeError(
            f"The suite's reset and step disagree on {odd[0] if odd else f'the type of {root}'}. "
            "Make them return the same fields."
        )

    def widen(a: Any, b: Any) -> jax.ShapeDtypeStruct:
        shape = a.shape if a.size == b.size else np.broadcast_shapes(a.shape, b.shape)
        with jax.numpy_dtype_promotion("standard"):
            return jax.ShapeDtypeStruct(
                shape, a.dtype if is_key(a) else jnp.result_type(a.dtype, b.dtype)
            )

    return jax.tree.map(widen, started, stepped)


def _cast(tree: PyTree, layout: PyTree) -> PyTree:
    def cast(leaf: Any, like: Any) -> jax.Array:
        leaf = fix_dtype(leaf, like.dtype)
        if leaf.shape == like.shape:
            return leaf
        fits = leaf.size == like.size
        return leaf.reshape(like.shape) if fits else jnp.broadcast_to(leaf, like.shape)

    return jax.tree.map(cast, tree, layout)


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
