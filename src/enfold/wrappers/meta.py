"""Several episodes of one task as a single episode, for meta-RL."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from enfold._base import Key, PyTree, check_count, select, zeros_like
from enfold._compiler.entry import apply_where
from enfold._engine import stepping
from enfold._engine.extras import observed_extras
from enfold._engine.hook_layer import HookLayer
from enfold._engine.layer import layer_of
from enfold.core import Environment, Fresh, Info, Result, State, WrappedState, wrappers_of
from enfold.core.compiling import call_compiled
from enfold.core.info import EpisodeStatistics, across_reset
from enfold.core.state import RandomizeState, find_states
from enfold.spaces import Discrete, Space
from enfold.struct import copy_with, static_field
from enfold.wrappers.base import Wrapper
from enfold.wrappers.episodes import time_limit
from enfold.wrappers.multitask import MultiTaskState, MultiTaskWrapper
from enfold.wrappers.randomization import RandomizeWrapper, keeping_draw


class MetaEpisodeState(WrappedState):
    """The state of a `MetaEpisodeWrapper`.

    Attributes:
        key: The key that the starts of the later inner episodes derive from.
        episode: The index of the running inner episode.
        earlier: The totals of those before it, if the inner stack reports `stats`.
    """

    key: Key
    episode: jax.Array
    earlier: EpisodeStatistics | None


class MetaEpisodeWrapper(Wrapper):
    """Play `episodes` episodes of one task, each from a fresh start, and end only after the last.

    The task is what a `RandomizeWrapper` or a `MultiTaskWrapper` drew, inside this wrapper or
    around it. What the environment draws in its own `init` is part of the start.

    An inner episode restarts in the step that ends it. That step has `info.inner_done`, and the
    next episode's `obs` and `info.episode_index`. `terminated` and `truncated` are those of the
    last inner episode. An inner `info.stats` becomes `info.inner_stats`, and `info.stats` covers
    all the episodes.

    Args:
        env: The environment to wrap.
        episodes: The number of inner episodes.

    Example:
        >>> env = enfold.MetaEpisodeWrapper(enfold.create("enfold::Pendulum-v1", max_steps=5), 3)
        >>> enfold.evaluate(env, None, jax.random.key(0), 2).lengths.tolist()
        [15, 15]
    """

    episodes: int = static_field()

    controls_episodes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("episodes", self.episodes)

    @property
    def extra_observation_spaces(self) -> Mapping[str, Space]:
        return {"episode_index": Discrete(self.episodes)}


@time_limit.register
def _(env: MetaEpisodeWrapper) -> int | None:
    inner = time_limit(env.env)
    return inner and min(inner * env.episodes, 2**31 - 1)


@layer_of.register(MetaEpisodeWrapper)
class _MetaEpisodeLayer(HookLayer[MetaEpisodeWrapper]):
    always_has_state = True

    def start(self, key: Any, state: State) -> Result:
        inner = state if isinstance(state, Fresh) else self.inner(state)[1]
        inner, info = stepping.start(self.env, key, inner)
        depth = sum(isinstance(layer, MetaEpisodeWrapper) for layer in wrappers_of(self.env))
        earlier = (
            zeros_like(info.stats) if isinstance(info.get("stats"), EpisodeStatistics) else None
        )
        key = jax.random.fold_in(key, 0x5800_0000 + depth)
        state = MetaEpisodeState(inner, key, jnp.int32(0), earlier)
        return state, _reported(info, state.episode, earlier)

    def advance(self, state: State, action: PyTree) -> Result:
        self.inner(state)  # refuses another stack's
        return call_compiled(_advance, self.wrapper, state, action)


def _advance(wrapper: MetaEpisodeWrapper, state: MetaEpisodeState, action: PyTree) -> Result:
    env = wrapper.env

    def restart(inner: State, last: Info, key: Key, episode: jax.Array) -> tuple[PyTree, ...]:
        start_key = jax.random.fold_in(key, episode)
        fresh, first = stepping.restart(_keeping_task(env, inner), inner, last, start_key)
        return fresh, across_reset(last, first, observed_extras(env)), key, episode + 1

    inner, last = stepping.advance(env, state.inner_state, action)
    goes_on = last.done & (state.episode + 1 < wrapper.episodes)
    inner, info, key, episode = apply_where(
        goes_on, restart, (inner, last, state.key, state.episode)
    )
    info = _reported(info, episode, state.earlier)
    earlier = state.earlier and select(goes_on, info.stats, state.earlier)
    flags = {"terminated": info.terminated & ~goes_on, "truncated": info.truncated & ~goes_on}
    return MetaEpisodeState(inner, key, episode, earlier), info.update(**flags)


def _reported(info: Info, episode: jax.Array, earlier: EpisodeStatistics | None) -> Info:
    info = info.update(inner_done=info.done, episode_index=episode)
    if earlier is None:
        return info
    return info.update(inner_stats=info.stats, stats=jax.tree.map(jnp.add, earlier, info.stats))


def _keeping_task(env: Any, state: State) -> Environment:
    """The stack, in which every draw gives what `state` holds."""
    if isinstance(env, MultiTaskWrapper):
        tasks = find_states(state, MultiTaskState)[0]
        envs = tuple(map(_keeping_task, env.envs, tasks.states))
        return copy_with(env, envs=envs, task=tasks.task)
    if isinstance(env, RandomizeWrapper):
        node = find_states(state, RandomizeState)[0]
        return copy_with(
            keeping_draw(env, node.params), env=_keeping_task(env.env, node.inner_state)
        )
    return copy_with(env, env=_keeping_task(env.env, state)) if isinstance(env, Wrapper) else env
