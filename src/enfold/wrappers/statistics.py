"""Counting an episode's return and length."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from enfold._base import PyTree
from enfold._base.arrays import accumulate
from enfold._engine.hook_layer import HookLayer
from enfold._engine.layer import layer_of
from enfold.core import Fresh, Info, State
from enfold.core.info import EpisodeStatistics, raw_reward
from enfold.wrappers.base import Wrapper


class _Sums(EpisodeStatistics):
    """The statistics, with what `reward` has rounded away."""

    lost: PyTree


class EpisodeStatisticsWrapper(Wrapper[_Sums]):
    """Report the running episode's `info.stats`, which are its totals on the step that ends it.

    The return is the raw one, on either side of a reward normaliser.

    Args:
        env: The environment to wrap.
    """

    per_agent: ClassVar[bool] = False

    def on_start(self, state: None, info: Info) -> tuple[_Sums, Info]:
        stats = EpisodeStatistics(jax.tree.map(jnp.zeros_like, info.reward), jnp.int32(0))
        return _Sums(stats.reward, stats.length, stats.reward), info.update(stats=stats)

    def on_step(self, state: _Sums, action: PyTree, info: Info) -> tuple[_Sums, Info]:
        reward, lost = accumulate(state.reward, state.lost, raw_reward(info))
        stats = EpisodeStatistics(reward, state.length + 1)
        return _Sums(reward, stats.length, lost), info.update(stats=stats)


@layer_of.register(EpisodeStatisticsWrapper)
class _StatisticsLayer(HookLayer[EpisodeStatisticsWrapper]):
    """Keeps `lost` as the state's `statistics`."""

    def unpack(self, state: State) -> tuple[State, PyTree, PyTree]:
        inner, own, lost = super().unpack(state)
        if not isinstance(state, Fresh):
            own = _Sums(own.reward, own.length, lost)
        return inner, own, lost

    def pack(self, inner: State, own: PyTree, statistics: PyTree) -> State:
        return super().pack(inner, EpisodeStatistics(own.reward, own.length), own.lost)
