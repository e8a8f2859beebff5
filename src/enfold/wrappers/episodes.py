"""Wrappers that end, restart and count episodes."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from enfold.arrays import Key, check_count, select, zeros_like
from enfold.compiling import call_compiled
from enfold.core import driver
from enfold.core.environment import State
from enfold.core.info import Info
from enfold.core.keys import base_key, episode_key
from enfold.core.state import AutoResetState, Fresh, HookState
from enfold.core.tuning import STRATEGIES, Strategy
from enfold.core.wrapper import Wrapper
from enfold.struct import FrozenPyTreeNode, PyTree, static_field


class AutoResetWrapper(Wrapper):
    """Start a new episode in the step that ends one, and report the ended one as `info.final`.

    In a batch, only the instances that ended are reset. An episode's key derives from its
    instance's key and episode count, so no setting below changes a result.

    Attributes:
        strategy: "sparse" resets chunks of finished instances in a loop; "select" resets every
            instance on every step, with no branch; "auto" chooses from the reset's cost and the
            backend.
        chunk_size: The one chunk size for a sparse reset. By default, sizes follow the cost.
    """

    strategy: Strategy = static_field(default="auto", kw_only=True)
    chunk_size: int | None = static_field(default=None, kw_only=True)

    controls_episodes: ClassVar[bool] = True
    _resets: ClassVar[bool] = True
    _has_state = True

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise ValueError(f"strategy must be one of {STRATEGIES}, got {self.strategy!r}.")
        if self.chunk_size is not None:
            check_count("chunk_size", self.chunk_size)

    def _start(self, key: Key | None, state: State) -> tuple[State, Info]:
        inner = state if isinstance(state, Fresh) else state.inner_state
        if key is not None:
            inner, info = driver.start(self.env, key, inner)
            return AutoResetState(inner, base_key(key), jnp.uint32(0)), info
        inner, info = driver.start(self.env, episode_key(state.key, state.episodes), inner)
        return state._copy(inner_state=inner, episodes=state.episodes + 1), info

    def _advance(self, state: State, action: PyTree) -> tuple[State, Info]:
        inner, info = driver.advance(self.env, state.inner_state, action)
        return state._copy(inner_state=inner), info


class TruncationState(HookState):
    """The state of a `TruncationWrapper`; `own` counts the episode's steps."""


class TruncationWrapper(Wrapper):
    """Truncate an episode after `max_steps` steps, and report `info.elapsed_steps`.

    An inner limit still applies; to lengthen a suite's episodes, pass `max_steps` to `create`.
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


class EpisodeStatistics(FrozenPyTreeNode):
    """An episode's return and length so far. With several agents, `reward` is per agent."""

    reward: PyTree
    length: jax.Array


class EpisodeStatisticsWrapper(Wrapper):
    """Report the running episode's `info.stats`, which are its totals on the step that ends it."""

    per_agent: ClassVar[bool] = False

    def on_start(self, state: None, info: Info) -> tuple[EpisodeStatistics, Info]:
        stats = EpisodeStatistics(jax.tree.map(jnp.zeros_like, info.reward), jnp.int32(0))
        return stats, info.update(stats=stats)

    def on_step(
        self, state: EpisodeStatistics, action: PyTree, info: Info
    ) -> tuple[EpisodeStatistics, Info]:
        stats = EpisodeStatistics(
            jax.tree.map(jnp.add, state.reward, info.reward), state.length + 1
        )
        return stats, info.update(stats=stats)


class ActionRepeatWrapper(Wrapper):
    """Apply each action `repeats` times, or until the episode ends, and sum the rewards."""

    repeats: int = static_field()

    controls_episodes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("repeats", self.repeats)
        if self.env.turn_based or self.env.unwrapped.turn_based:
            raise ValueError(
                "ActionRepeatWrapper would play one agent's move in another's turn. "
                "Leave it out for a turn-based game."
            )

    def _advance(self, state: State, action: PyTree) -> tuple[State, Info]:
        return call_compiled(ActionRepeatWrapper._repeat, self, state, action)

    def _repeat(self, state: State, action: PyTree) -> tuple[State, Info]:
        def once(carry: Any, _: None) -> tuple[Any, None]:
            state, info = driver.advance(self.env, carry[0], action)
            totals = {
                name: jax.tree.map(jnp.add, carry[1].get(name), info.get(name))
                for name in ("reward", "unnormalized_reward")
                if info.get(name) is not None
            }
            return select(carry[1].done, carry, (state, info.update(**totals))), None

        shapes = jax.eval_shape(lambda: driver.advance(self.env, state, action))[1]
        return jax.lax.scan(once, (state, zeros_like(shapes)), length=self.repeats)[0]
