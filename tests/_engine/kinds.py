"""Each wrapper that the random stacks draw from, beside its reference and what it declares."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import enfold as e
from enfold.spaces import map_space
from tests._engine import reference as ref


class EpisodeBonus(e.Wrapper):
    """A user's wrapper with lasting state: it pays the episode's number on each step."""

    def init_state(self, key, info):
        return 0

    def on_start(self, episodes, info):
        return episodes + 1, info

    def on_step(self, episodes, action, info):
        return episodes, info.update(reward=info.reward + episodes.astype(info.reward.dtype))


class Tip(e.Wrapper):
    """A user's wrapper that overrides `step`."""

    def step(self, state, action):
        state, info = self.env.step(state, action)
        return state, info.update(reward=jax.tree.map(lambda x: x + 0.5, info.reward))


def double_floats(obs):
    return jax.tree.map(lambda x: 2 * x if x.dtype.kind == "f" else x, obs)


def halve(x):
    return x / 2


def negate(x):
    return -x


def lower_rewards(info):
    return info.update(reward=jax.tree.map(lambda x: 0.75 * x, info.reward))


def double_gain(key, env):
    return env.replace(gain=2 * env.gain)


def first_place(state):
    """Drift's, also where that is one of several tasks."""
    return (state.states[0] if isinstance(state, e.MultiTaskState) else state)["places"][0]


def binned(env, one):
    """Choose among bins, and then round a continuous action to one of them."""
    space = one.action_space
    return e.MapActionWrapper(e.DiscretizeActionWrapper(env, 4), to_bin, space)


def to_bin(x):
    return jnp.clip(jnp.floor(x + 0.03), 0, 3).astype(jnp.int32)


def one_hot(env, one):
    """Observe whether each value is large, as one of two."""

    def flag(leaf):
        return e.Discrete.from_shape(2, leaf.shape)

    return e.OneHotObservationWrapper(
        e.MapObservationWrapper(env, is_large, map_space(flag, one.observation_space))
    )


def is_large(obs):
    """A threshold that no observation comes near by rounding."""
    return jax.tree.map(lambda x: (x > 0.3217).astype(np.int32), obs)


def squeeze(env, one):
    """Leave the advertised space, then clip back into it."""

    def narrow(leaf):
        is_float = isinstance(leaf, e.Continuous)
        return e.Continuous.from_shape(-1, 1, leaf.shape, leaf.dtype) if is_float else leaf

    space = map_space(narrow, one.observation_space)
    return e.ClipObservationWrapper(e.MapObservationWrapper(env, double_floats, space))


def squeezed(obs):
    return jax.tree.map(lambda x: np.clip(2 * x, -1, 1) if ref.is_float(x) else x, obs)


def flattened(obs):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(obs)], dtype=float)


def mirror(env, one):
    space = one.action_space
    return e.MapActionWrapper(env, negate, e.Continuous(-space.high, -space.low))


def vary(env, one):
    envs = jax.vmap(lambda factor: env.replace(gain=env.gain * factor))(jnp.array([1.0, 0.5]))
    return e.VmapEnvsWrapper(envs, 2)


@dataclasses.dataclass(frozen=True)
class Kind:
    """How to build one wrapper, and what should come of it.

    Attributes:
        wrap: Takes the stack so far, and a stack with the spaces of one instance and agent.
        layers: The reference layers, from the inner action's bounds and shape and a shared list.
        action: The outer action's bounds and shape, from the inner ones.
        tags: What the order rules need to know.
        batch: The size of the axis that it adds.
    """

    wrap: Callable
    layers: Callable = lambda low, high, shape, seen: []
    action: Callable = lambda low, high, shape: (low, high, shape)
    tags: str = ""
    batch: int = 0


def plain(cls, *args, **kwargs):
    return lambda env, one: cls(env, *args, **kwargs)


def layer(cls, *args):
    return lambda *_: [cls(*args)]


def clipping(low, high, shape, seen):
    return [ref.Act(lambda x: np.clip(x, low, high))]


KINDS = {
    "AutoReset": Kind(plain(e.AutoResetWrapper), tags="controls resets"),
    "Vmap": Kind(plain(e.VmapWrapper, 3), batch=3),
    "VmapEnvs": Kind(vary, batch=2),
    "PooledInitVmap": Kind(plain(e.PooledInitVmapWrapper, 3, 2), tags="controls resets", batch=3),
    "Truncation": Kind(plain(e.TruncationWrapper, 3), layer(ref.Truncate, 3), tags="controls"),
    "ActionRepeat": Kind(plain(e.ActionRepeatWrapper, 2), layer(ref.Repeat, 2), tags="controls"),
    "StateInjection": Kind(plain(e.StateInjectionWrapper), tags="controls keeps"),
    "Randomize": Kind(plain(e.RandomizeWrapper, double_gain), tags="controls"),
    "Tip": Kind(plain(Tip), layer(ref.Pay, lambda x: x + 0.5), tags="controls"),
    "EpisodeBonus": Kind(plain(EpisodeBonus), layer(ref.EpisodeBonus), tags="keeps"),
    "EpisodeStatistics": Kind(plain(e.EpisodeStatisticsWrapper), layer(ref.Statistics)),
    "ObservationNormalization": Kind(
        plain(e.ObservationNormalizationWrapper, clip=2.0),
        lambda low, high, shape, seen: [
            ref.CountObservations(seen),
            ref.NormalizeObservations(seen),
        ],
        tags="keeps normalises spaces",
    ),
    "RewardNormalization": Kind(
        plain(e.RewardNormalizationWrapper, 0.9, clip=4.0),
        lambda low, high, shape, seen: [ref.CountReturns(seen), ref.NormalizeRewards(seen)],
        tags="keeps normalises",
    ),
    "MapReward": Kind(plain(e.MapRewardWrapper, halve), layer(ref.Pay, halve)),
    "MapInfo": Kind(plain(e.MapInfoWrapper, lower_rewards), layer(ref.Pay, lambda x: 0.75 * x)),
    "Metadata": Kind(plain(e.MetadataWrapper, dict)),
    "StackAgents": Kind(plain(e.StackAgentsWrapper)),
    "ClipObservation": Kind(squeeze, layer(ref.Observe, squeezed), tags="spaces"),
    "FlattenObservation": Kind(
        plain(e.FlattenObservationWrapper), layer(ref.Observe, flattened), tags="spaces"
    ),
    "ContinuousObservation": Kind(
        plain(e.ContinuousObservationWrapper),
        layer(ref.Observe, lambda obs: jax.tree.map(np.float64, obs)),
        tags="spaces",
    ),
    "FrameStack": Kind(plain(e.FrameStackWrapper, 2), layer(ref.Frames), tags="spaces"),
    "ObserveHistory": Kind(
        plain(e.ObserveHistoryWrapper),
        lambda low, high, shape, seen: [ref.History(low, high, shape)],
        tags="spaces",
    ),
    "ClipAction": Kind(plain(e.ClipActionWrapper), clipping),
    "RelaxedClipAction": Kind(
        plain(e.ClipActionWrapper, relax=True),
        clipping,
        lambda low, high, shape: (-np.inf, np.inf, shape),
        tags="spaces",
    ),
    "RescaleAction": Kind(
        plain(e.RescaleActionWrapper, -1.0, 3.0),
        lambda low, high, *_: [ref.Act(lambda x: np.interp(x, [-1, 3], [low, high]))],
        lambda low, high, shape: (-1.0, 3.0, shape),
        tags="spaces",
    ),
    "ScaleAction": Kind(
        plain(e.ScaleActionWrapper, -2.0),
        layer(ref.Act, lambda x: x / -2),
        lambda low, high, shape: (-2 * high, -2 * low, shape),
        tags="spaces",
    ),
    "FlattenAction": Kind(
        plain(e.FlattenActionWrapper),
        lambda low, high, shape, seen: [ref.Act(lambda x: x.reshape(shape))],
        lambda low, high, shape: (low, high, (2,)),
        tags="spaces",
    ),
    "MetaEpisode": Kind(plain(e.MetaEpisodeWrapper, 2), layer(ref.Trial, 2), tags="controls"),
    "ObserveState": Kind(plain(e.ObserveStateWrapper, first_place)),
    "ObservationDelay": Kind(plain(e.ObservationDelayWrapper, 2), layer(ref.LateObservations, 2)),
    "ActionDelay": Kind(
        plain(e.ActionDelayWrapper, 2),
        lambda low, high, shape, seen: [ref.LateActions(2, np.clip(np.zeros(shape), low, high))],
    ),
    # The reference draws no numbers, so these three are set to what is certain.
    "StickyAction": Kind(plain(e.StickyActionWrapper, 1.0), layer(ref.FirstAction)),
    "ActionNoise": Kind(plain(e.ActionNoiseWrapper, 0.0), clipping),
    "ObservationNoise": Kind(plain(e.ObservationNoiseWrapper, 0.0), tags="spaces"),
    "DiscretizeAction": Kind(
        binned,
        lambda low, high, *_: [
            ref.Act(lambda x: low + (high - low) * np.clip(np.floor(x + 0.03), 0, 3) / 3)
        ],
        tags="spaces",
    ),
    "OneHotObservation": Kind(
        one_hot,
        layer(ref.Observe, lambda obs: jax.tree.map(lambda x: np.eye(2)[x], is_large(obs))),
        tags="spaces",
    ),
    "MapAction": Kind(
        mirror,
        layer(ref.Act, negate),
        lambda low, high, shape: (-high, -low, shape),
        tags="spaces",
    ),
}
