"""Wrappers that normalise with running statistics."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from enfold._base import PyTree, Shape, is_traced, mismatch, select, summarize
from enfold._base.trees import same_leaves
from enfold._engine.agents import AgentView, for_agent
from enfold._engine.extras import declared_spaces
from enfold._engine.hook_layer import HookLayer
from enfold._engine.layer import layer_of
from enfold._engine.lifting import check_spaces, one_instance, per_instance
from enfold.core import Fresh, HookState, Info, State, Traits
from enfold.core.info import check_extra_name, raw_reward
from enfold.core.observed import space_like
from enfold.core.state import NormalizationState
from enfold.spaces import Continuous, Space, flatten_space, map_space
from enfold.struct import assign, field, static_field
from enfold.transforms.moments import Moments
from enfold.wrappers.base import Wrapper


class ObservationNormalizationState(NormalizationState):
    """`statistics` is shaped like an observation, with None for leaves that pass through."""


class ExtraNormalizationState(NormalizationState):
    """`statistics` is shaped like the extra, with None for leaves that pass through."""


class RewardNormalizationState(NormalizationState):
    """`own` is each instance's discounted return, and `statistics` has its `Moments`."""


def is_moments(node: Any) -> bool:
    """Whether a node of a tree of statistics is one of its `Moments`."""
    return isinstance(node, Moments)


class NormalizationWrapper(Wrapper):
    """A wrapper with running statistics: shared outside `VmapWrapper`, per instance inside.

    After the usual hooks, enfold calls `measure` for each instance, updates the statistics
    over the batch, then calls `normalize` for each instance. If that changes the reward, the raw
    one stays as `info.unnormalized_reward`.

    Args:
        env: The environment to wrap.
        frozen: Trained statistics to use in place of running ones. `freeze` sets this.
    """

    frozen: PyTree = field(default=None, kw_only=True, repr=False)

    state_type: ClassVar[type[HookState]] = NormalizationState

    def init_statistics(self, info: Info) -> PyTree:
        """Begin the statistics.

        Args:
            info: One instance's first Info.

        Returns:
            A tree of empty `Moments`, shaped like what `measure` returns.
        """
        raise NotImplementedError(f"{type(self).__name__} must define init_statistics(info).")

    def measure(self, state: PyTree, info: Info, first: bool) -> PyTree:
        """Pick the values to count.

        Args:
            state: What the hooks pass on.
            info: One instance's Info.
            first: Whether `info` starts an episode.

        Returns:
            The values, or None to count nothing.
        """
        raise NotImplementedError(f"{type(self).__name__} must define measure(state, info, first).")

    def normalize(self, statistics: PyTree, info: Info) -> Info:
        """Apply the statistics.

        Args:
            statistics: The tree of `Moments`, which includes this step.
            info: One instance's Info.

        Returns:
            The Info to report.
        """
        raise NotImplementedError(f"{type(self).__name__} must define normalize(statistics, info).")


@layer_of.register(NormalizationWrapper)
class _NormalizationLayer(HookLayer[NormalizationWrapper]):
    always_has_state = True

    @property
    def traits(self) -> Traits:
        return super().traits._replace(keeps_state=True, shares_state=bool(self.env.batch_shape))

    def count(
        self, statistics: PyTree, own: PyTree, info: Info, mask: ArrayLike, first: bool
    ) -> PyTree:
        if isinstance(statistics, Fresh):
            statistics = self._first_statistics(info)
        if self.wrapper.frozen is not None:
            return statistics

        def measure(one: NormalizationWrapper, own: PyTree, info: Info) -> tuple[PyTree, PyTree]:
            values = one.measure(own, info, first)
            alive = info.get("alive") if isinstance(one.env, AgentView) else None
            return values, None if alive is None else jax.tree.map(lambda _: alive, values)

        values, alive = per_instance(self.wrapper, measure, own, info)
        if values is None:
            return statistics
        alive = jax.tree.map(lambda _: None, values) if alive is None else alive
        mask = jnp.asarray(mask)
        return jax.tree.map(
            lambda *xs: _count(*xs, mask), statistics, values, alive, is_leaf=is_moments
        )

    def normalize(self, state: State, info: Info) -> Info:
        def apply(one: NormalizationWrapper, statistics: PyTree, given: Info) -> tuple[Info]:
            info = one.normalize(statistics, given)
            if not same_leaves(info.reward, given.reward):
                info = info.update(unnormalized_reward=raw_reward(given))
            return (info,)

        return per_instance(self.wrapper, apply, info, shared=[state.statistics])[0]

    def _first_statistics(self, info: Info) -> PyTree:
        [each] = per_instance(self.wrapper, lambda one, info: (one.init_statistics(info),), info)
        empty = jax.tree.map(lambda leaf: leaf[(0,) * len(self.wrapper.batch_shape)], each)
        if self.wrapper.frozen is None:
            return empty
        check_fit(self.wrapper, empty, self.wrapper.frozen)
        return self.wrapper.frozen


def check_fit(wrapper: NormalizationWrapper, empty: PyTree, trained: PyTree) -> None:
    """Refuse trained statistics that are not shaped like the `empty` ones."""
    if problem := mismatch(empty, trained, "statistics", ("this stack", "training")):
        raise ValueError(
            f"The frozen statistics do not fit {type(wrapper).__name__}: {problem}. "
            "Put the same wrappers beneath it as in training."
        )


# Under `jit`, leaves of one shape share a trace.
@jax.jit
def _count(
    moments: Moments, values: jax.Array, alive: jax.Array | None, mask: jax.Array
) -> Moments:
    return moments.update(values, mask if alive is None else select(mask, alive, False))


@jax.jit
def _standardize(x: jax.Array, moments: Moments, clip: Any) -> jax.Array:
    # As vectors: on a CPU, a short last axis such as an image's channels is slow.
    mean, scale = (jnp.broadcast_to(m, x.shape).ravel() for m in (moments.mean, moments.scale))
    return _clip(((x.ravel().astype(mean.dtype) - mean) * scale).astype(x.dtype), clip).reshape(
        x.shape
    )


_empty = jax.jit(Moments.empty, static_argnums=(0, 1))


def _check_clip(clip: Any) -> None:
    if clip is not None and not is_traced(clip) and not np.all(np.asarray(clip) > 0):
        raise ValueError(f"clip must be positive, or None for no limit; got {summarize(clip)}.")


def _limit(clip: Any) -> Any:
    return np.inf if clip is None else clip


def _clip(x: jax.Array, clip: Any) -> jax.Array:
    limit = jnp.asarray(_limit(clip)).astype(x.dtype)
    return jnp.clip(x, -limit, limit)


def _is_shape(node: Any) -> bool:
    return isinstance(node, tuple) and all(isinstance(size, int) for size in node)


class ObservationNormalizationWrapper(NormalizationWrapper):
    """Standardise float observations, clip them, and keep the raw ones as `info.unnormalized_obs`.

    Every observation counts once, an episode's first and last included, and counts before it is
    normalised. Values that are not finite, and those of an agent that is not `alive`, do not count.
    Integer and Boolean leaves pass through.

    Args:
        env: The environment to wrap.
        frozen: Trained statistics to use in place of running ones. `freeze` sets this.
        stats_spec: The statistics' shape, as a tuple or a `jax.ShapeDtypeStruct`, or a tree of
            those like the observation. Values are pooled along the axes on which it broadcasts:
            `(1, 1, 3)` gives one mean for each channel of an image. None means per element.
        clip: The largest magnitude of a result, or None.
    """

    stats_spec: PyTree = static_field(default=None)
    clip: float | None = 10.0

    state_type: ClassVar[type[HookState]] = ObservationNormalizationState

    def __post_init__(self) -> None:
        _check_settings(self)
        check_spaces(self)

    @property
    def observation_space(self) -> Space:
        return _standard_space(self, self.env.observation_space)

    def init_statistics(self, info: Info) -> PyTree:
        return _map_counted(self, self.env.observation_space, _empty_like, info.obs)

    def measure(self, state: None, info: Info, first: bool) -> PyTree:
        return _map_counted(self, self.env.observation_space, lambda x, shape: x, info.obs)

    def normalize(self, statistics: PyTree, info: Info) -> Info:
        raw = info.get("unnormalized_obs", info.obs)
        return info.update(obs=_standardized(info.obs, statistics, self.clip), unnormalized_obs=raw)


class ExtraNormalizationWrapper(NormalizationWrapper):
    """Standardise and clip an extra that belongs with `obs`, such as `global_obs`.

    It is counted as `ObservationNormalizationWrapper` counts observations, once for all agents.
    The raw value stays as `info.unnormalized_<name>`.

    Args:
        env: The environment to wrap.
        frozen: Trained statistics to use in place of running ones. `freeze` sets this.
        name: One of `env.extra_observation_spaces`.
        stats_spec: The statistics' shape, as for `ObservationNormalizationWrapper`.
        clip: The largest magnitude of a result, or None.

    Example:
        >>> env = enfold.create("enfold::Rendezvous-v0")
        >>> env = enfold.ExtraNormalizationWrapper(env, "global_obs")
        >>> env.extra_observation_spaces["global_obs"]
        Continuous(-10, 10, shape=(6,))
    """

    name: str = static_field(default="critic_obs")
    stats_spec: PyTree = static_field(default=None)
    clip: float | None = 10.0

    per_agent: ClassVar[bool] = False
    state_type: ClassVar[type[HookState]] = ExtraNormalizationState

    def __post_init__(self) -> None:
        check_extra_name(self.name)
        _check_settings(self)
        declared_spaces(one_instance(self))

    @property
    def extra_observation_spaces(self) -> Mapping[str, Space]:
        is_world = self.name == "global_obs"  # Only that one can be there undeclared.
        spaces = self.env.extra_observation_spaces if is_world else declared_spaces(self.env)
        if self.name not in spaces:
            raise ValueError(
                f"{self.name!r} is not an extra that belongs with obs; this stack has "
                f"{', '.join(self.env.extra_observation_spaces) or 'none'}. Add it with "
                "ObserveStateWrapper, or declare it in extra_observation_spaces."
            )
        space, raw = spaces[self.name], f"unnormalized_{self.name}"
        return {self.name: _standard_space(self, space), raw: spaces.get(raw, space)}

    def init_statistics(self, info: Info) -> PyTree:
        value = getattr(info, self.name)
        return _map_counted(self, space_like(value), _empty_like, value)

    def measure(self, state: None, info: Info, first: bool) -> PyTree:
        value = getattr(info, self.name)
        return _map_counted(self, space_like(value), lambda x, shape: x, value)

    def normalize(self, statistics: PyTree, info: Info) -> Info:
        value, raw = info.get(self.name), f"unnormalized_{self.name}"
        standard = _standardized(value, statistics, self.clip)
        return info.update(**{self.name: standard, raw: info.get(raw, value)})


def _fit(spec: Shape | None, leaf: Any) -> Shape | None:
    if not isinstance(leaf, Continuous):
        return None
    if spec is None:
        return leaf.shape
    if np.broadcast_shapes(spec, leaf.shape) != leaf.shape:
        raise ValueError(spec)
    return (1,) * (len(leaf.shape) - len(spec)) + tuple(spec)


class RewardNormalizationWrapper(NormalizationWrapper):
    """Divide rewards by the standard deviation of the discounted return, and clip them.

    The return starts anew with each episode. The raw reward stays as `info.unnormalized_reward`.

    Args:
        env: The environment to wrap.
        frozen: Trained statistics to use in place of running ones. `freeze` sets this.
        gamma: The discount, from 0 to 1.
        clip: The largest magnitude of a result, or None. It tames the first steps, on which the
            deviation is still near zero.
    """

    gamma: float = 0.99
    clip: float | None = 10.0

    state_type: ClassVar[type[HookState]] = RewardNormalizationState

    def __post_init__(self) -> None:
        _check_clip(self.clip)
        if not is_traced(self.gamma) and not np.all((self.gamma >= 0) & (self.gamma <= 1)):
            raise ValueError(f"gamma must be from 0 to 1, got {summarize(self.gamma)}.")

    def on_start(self, state: None, info: Info) -> tuple[jax.Array, Info]:
        return jnp.zeros_like(info.reward), info

    def on_step(self, state: jax.Array, action: PyTree, info: Info) -> tuple[jax.Array, Info]:
        gamma = jnp.asarray(self.gamma).astype(state.dtype)
        return gamma * state + jnp.where(jnp.isfinite(info.reward), info.reward, 0), info

    def init_statistics(self, info: Info) -> Moments:
        return Moments.empty(info.reward.shape, info.reward.dtype)

    def measure(self, state: jax.Array, info: Info, first: bool) -> jax.Array | None:
        return None if first else jnp.where(jnp.isfinite(info.reward), state, jnp.nan)

    def normalize(self, statistics: Moments, info: Info) -> Info:
        return info.update(reward=_clip(info.reward * statistics.scale, self.clip))


def _shapes(wrapper: Any, space: Space) -> list[Shape | None]:
    """Each leaf's statistics shape, at the leaf's rank; None if it passes through."""
    leaves, structure = flatten_space(space)
    spec = for_agent(wrapper.env, wrapper.stats_spec)
    one_for_all = spec is None or _is_shape(spec)
    try:
        specs = [spec] * len(leaves) if one_for_all else structure.flatten_up_to(spec)
        return [_fit(s, leaf) for s, leaf in zip(specs, leaves, strict=True)]
    except (ValueError, TypeError):
        raise ValueError(
            f"stats_spec {spec} does not fit the observation space, {space}. Give shapes that "
            "broadcast to its own."
        ) from None


def _map_counted(
    wrapper: Any, space: Space, fn: Callable[[jax.Array, Shape], Any], obs: PyTree
) -> PyTree:
    """`fn(leaf, statistics shape)` for each leaf that is normalised, and None for the rest."""
    leaves, structure = jax.tree.flatten(obs)
    pairs = zip(leaves, _shapes(wrapper, space), strict=True)
    return jax.tree.unflatten(structure, [None if s is None else fn(x, s) for x, s in pairs])


def _check_settings(wrapper: Any) -> None:
    _check_clip(wrapper.clip)
    shapes = jax.tree.map(lambda s: getattr(s, "shape", s), wrapper.stats_spec, is_leaf=_is_shape)
    assign(wrapper, stats_spec=shapes)


def _standard_space(wrapper: Any, space: Space) -> Space:
    _shapes(wrapper, space)
    limit = _limit(wrapper.clip)
    return map_space(
        lambda leaf: (
            Continuous.from_shape(-limit, limit, leaf.shape, leaf.dtype)
            if isinstance(leaf, Continuous)
            else leaf
        ),
        space,
    )


def _empty_like(x: jax.Array, shape: Shape) -> Moments:
    return _empty(shape, np.promote_types(x.dtype, np.float32))


def _standardized(obs: PyTree, statistics: PyTree, clip: Any) -> PyTree:
    return jax.tree.map(lambda x, m: x if m is None else _standardize(x, m, clip), obs, statistics)
