"""Wrappers that end and restart episodes."""

import functools
import math
from collections.abc import Callable
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, check_count, is_traced, select, zeros_like
from enfold._base.keys import base_key, episode_key
from enfold._compiler.settings import STRATEGIES, Strategy
from enfold._engine import stepping
from enfold._engine.hook_layer import HookLayer
from enfold._engine.layer import layer_of
from enfold.core import AutoResetState, Environment, Fresh, HookState, Info, Result, State, Traits
from enfold.core.compiling import call_compiled
from enfold.struct import copy_with, static_field
from enfold.wrappers.base import Wrapper


class AutoResetWrapper(Wrapper):
    """Start a new episode in the step that ends one, and report the ended one as `info.final`.

    In a batch, only the instances that ended are reset. An episode's key derives from its
    instance's key and episode count, so no setting below changes a result.

    Args:
        env: The environment to wrap.
        strategy: "sparse" resets chunks of finished instances in a loop; "select" resets every
            instance on every step, with no branch; "auto" chooses from the reset's cost and the
            device.
        chunk_size: The one chunk size for a sparse reset. By default, sizes follow the cost.

    Example:
        >>> env = enfold.AutoResetWrapper(enfold.create("enfold::CartPole-v1", max_steps=1))
        >>> state, info = env.step(env.init(jax.random.key(0))[0], 1)
        >>> bool(info.truncated), bool((info.next_obs == info.final.obs).all())
        (True, True)
    """

    strategy: Strategy = static_field(default="auto", kw_only=True)
    chunk_size: int | None = static_field(default=None, kw_only=True)

    controls_episodes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise ValueError(f"strategy must be one of {STRATEGIES}, got {self.strategy!r}.")
        if self.chunk_size is not None:
            check_count("chunk_size", self.chunk_size)


@layer_of.register(AutoResetWrapper)
class _AutoResetLayer(HookLayer[AutoResetWrapper]):
    """Derives each episode's key. `stepping` decides when an episode starts."""

    declares = Traits(auto_resets=True)
    always_has_state = True

    def start(self, key: Key | None, state: State) -> Result:
        inner = state if isinstance(state, Fresh) else state.inner_state
        if key is not None:
            inner, info = stepping.start(self.env, key, inner)
            return AutoResetState(inner, base_key(key), jnp.uint32(0)), info
        inner, info = stepping.start(self.env, episode_key(state.key, state.episodes), inner)
        return copy_with(state, inner_state=inner, episodes=state.episodes + 1), info

    def advance(self, state: State, action: PyTree) -> Result:
        inner, info = stepping.advance(self.env, state.inner_state, action)
        return copy_with(state, inner_state=inner), info


class TruncationState(HookState):
    """The state of a `TruncationWrapper`; `own` counts the episode's steps."""


class TruncationWrapper(Wrapper[jax.Array]):
    """Truncate an episode after `max_steps` steps, and report `info.elapsed_steps`.

    An inner limit still applies; to lengthen a suite's episodes, pass `max_steps` to `create`.

    Args:
        env: The environment to wrap.
        max_steps: The time limit, which may be traced.
    """

    max_steps: int | jax.Array

    controls_episodes: ClassVar[bool] = True
    state_type: ClassVar[type[HookState]] = TruncationState

    def __post_init__(self) -> None:
        check_count("max_steps", self.max_steps, traceable=True)

    def on_start(self, state: None, info: Info) -> tuple[jax.Array, Info]:
        return jnp.int32(0), info.update(elapsed_steps=jnp.int32(0))

    def on_step(self, state: jax.Array, action: PyTree, info: Info) -> tuple[jax.Array, Info]:
        steps = state + 1
        with jax.numpy_dtype_promotion("standard"):
            truncated = (info.truncated | (steps >= self.max_steps)) & ~info.terminated
        if truncated.shape != info.truncated.shape:
            raise ValueError(
                f"max_steps has shape {jnp.shape(self.max_steps)}, but is for one instance. For "
                "a limit each, build the wrappers with jax.vmap and use VmapEnvsWrapper."
            )
        return steps, info.update(truncated=truncated, elapsed_steps=steps)


class ActionRepeatWrapper(Wrapper):
    """Apply each action `repeats` times, or until the episode ends, and sum the rewards.

    Args:
        env: The environment to wrap.
        repeats: The inner steps in one step.
    """

    repeats: int = static_field()

    controls_episodes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("repeats", self.repeats)
        if self.env.turn_based or self.env.traits.mixes_turns:
            raise ValueError(
                "ActionRepeatWrapper would play one agent's move in another's turn. "
                "Leave it out for a turn-based game."
            )


@layer_of.register(ActionRepeatWrapper)
class _ActionRepeatLayer(HookLayer[ActionRepeatWrapper]):
    def advance(self, state: State, action: PyTree) -> Result:
        return call_compiled(_repeat, self.wrapper, state, action)


def _repeat(wrapper: ActionRepeatWrapper, state: State, action: PyTree) -> Result:
    def once(carry: Result, _: None) -> tuple[Result, None]:
        state, info = stepping.advance(wrapper.env, carry[0], action)
        totals = {
            name: jax.tree.map(jnp.add, carry[1].get(name), info.get(name))
            for name in ("reward", "unnormalized_reward")
            if info.get(name) is not None
        }
        return select(carry[1].done, carry, (state, info.update(**totals))), None

    shapes = jax.eval_shape(lambda: stepping.advance(wrapper.env, state, action))[1]
    return jax.lax.scan(once, (state, zeros_like(shapes)), length=wrapper.repeats)[0]


@functools.singledispatch
def time_limit(env: Environment) -> int | None:
    """The most steps that an episode of a stack can last, if it says so."""
    if not isinstance(env, Wrapper):
        limit = getattr(env, "max_steps", None)
        return None if limit is None or is_traced(limit) else int(np.max(limit))
    inner = time_limit(env.env)
    if isinstance(env, TruncationWrapper) and not is_traced(env.max_steps):
        return min(int(np.max(env.max_steps)), inner or 2**31)
    return (
        math.ceil(inner / env.repeats) if inner and isinstance(env, ActionRepeatWrapper) else inner
    )


def beneath_auto_reset(env: Environment, wrap: Callable[[Environment], Environment]) -> Environment:
    """A stack that auto-resets, with `wrap` applied just inside the auto-reset."""
    if not env.traits.auto_resets:
        return AutoResetWrapper(wrap(env))
    inner = cast(Wrapper, env).env
    return copy_with(
        env, env=beneath_auto_reset(inner, wrap) if inner.traits.auto_resets else wrap(inner)
    )
