"""Counting an episode's return and length."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from enfold._base import PyTree, zeros_like
from enfold._base.arrays import accumulate
from enfold._engine.hook_layer import HookLayer
from enfold._engine.layer import layer_of
from enfold.core import Fresh, Info, State
from enfold.core.info import EpisodeStatistics, raw_reward
from enfold.wrappers.base import Wrapper


class _Sums(EpisodeStatistics):
    """The statistics, with what `reward` has rounded away."""

    lost: PyTree


class EpisodeStatisticsWrapper(Wrapper[EpisodeStatistics]):
    """Report the running episode's `info.stats`, which are its totals on the step that ends it.

    The return is the raw one, on either side of a reward normaliser.

    Args:
        env: The environment to wrap.
    """

    per_agent: ClassVar[bool] = False

    def on_start(self, state: None, info: Info) -> tuple[EpisodeStatistics, Info]:
        stats = EpisodeStatistics(jax.tree.map(jnp.zeros_like, info.reward), jnp.int32(0))
        own = _Sums(stats.reward, stats.length, stats.reward) if _is_exact(self) else stats
        return own, info.update(stats=stats)

    def on_step(
        self, state: EpisodeStatistics, action: PyTree, info: Info
    ) -> tuple[EpisodeStatistics, Info]:
        lost = state.lost if isinstance(state, _Sums) else zeros_like(state.reward)
        reward, lost = accumulate(state.reward, lost, raw_reward(info))
        stats = EpisodeStatistics(reward, state.length + 1)
        own = _Sums(reward, stats.length, lost) if _is_exact(self) else stats
        return own, info.update(stats=stats)


def _is_exact(wrapper: EpisodeStatisticsWrapper) -> bool:
    """A subclass with hooks of its own passes on a plain `EpisodeStatistics`."""
    ours, cls = EpisodeStatisticsWrapper, type(wrapper)
    return cls.on_start is ours.on_start and cls.on_step is ours.on_step


@layer_of.register(EpisodeStatisticsWrapper)
class _StatisticsLayer(HookLayer[EpisodeStatisticsWrapper]):
    """Keeps `lost` as the state's `statistics`."""

    def unpack(self, state: State) -> tuple[State, PyTree, PyTree]:
        inner, own, lost = super().unpack(state)
        if _is_exact(self.wrapper) and not isinstance(state, Fresh):
            own = _Sums(own.reward, own.length, lost)
        return inner, own, lost

    def pack(self, inner: State, own: PyTree, statistics: PyTree) -> State:
        if not _is_exact(self.wrapper):
            return super().pack(inner, own, statistics)
        return super().pack(inner, EpisodeStatistics(own.reward, own.length), own.lost)
