"""Freezing a stack's normalisers for evaluation."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from enfold._base import PyTree
from enfold._engine.layer import own_traits
from enfold._engine.lifting import outermost_batch
from enfold.core import Environment, HookState, State, check_environment
from enfold.core.state import find_states
from enfold.struct import copy_with
from enfold.wrappers.base import Wrapper
from enfold.wrappers.multitask import MultiTaskWrapper, all_wrappers
from enfold.wrappers.normalization import NormalizationWrapper, check_fit, is_moments


def freeze(env: Environment, trained_state: State) -> Environment:
    """Return `env` with normalisers that use the trained statistics and never update.

    `env` may have another batch size than in training, or none. Its normalisers are matched to
    the trained ones by kind, then by order. Statistics that were kept per instance are pooled.

    Args:
        env: A stack with the same normalisers as in training.
        trained_state: A state of the training stack.

    Returns:
        The frozen stack.

    Example:
        >>> env = enfold.ObservationNormalizationWrapper(enfold.create("enfold::Pendulum-v1"))
        >>> trained = enfold.rollout(env, None, jax.random.key(0), 9).state
        >>> enfold.freeze(env, trained).frozen.count.tolist()
        [10.0, 10.0, 10.0]
    """
    check_environment(env, "freeze")
    stack = [layer for layer in all_wrappers(env) if isinstance(layer, NormalizationWrapper)]
    if not stack:
        raise ValueError(f"{env!r} has no normaliser to freeze. Use it as it is.")
    trained: dict[type, list[HookState]] = {}
    for kind in {layer.state_type for layer in stack}:
        trained[kind] = [node for node in find_states(trained_state, kind) if type(node) is kind]
        wanted = sum(layer.state_type is kind for layer in stack)
        if len(trained[kind]) != wanted:
            raise ValueError(
                f"The environment needs {wanted} of {kind.__name__}, but the trained state has "
                f"{len(trained[kind])}. Pass a state of a stack with the same normalisers."
            )

    def rebuild(layer: Any, one: Any, spread: Callable[[PyTree], PyTree]) -> Environment:
        """`one` is `layer` as one instance has it, and `spread` gives a value to all instances."""
        if isinstance(layer, MultiTaskWrapper):
            pairs = zip(layer.envs, one.envs, strict=True)
            return copy_with(layer, envs=tuple(rebuild(*pair, spread) for pair in pairs))
        if not isinstance(layer, Wrapper):
            return layer
        if own_traits(one).adds_batch:
            batch = outermost_batch(one)
            inner = rebuild(layer.env, batch.instance(0), lambda x: spread(batch.spread(x)))
            return copy_with(layer, env=inner)
        if isinstance(layer, NormalizationWrapper):
            outer_axes = len(env.batch_shape) - len(one.batch_shape)
            statistics = _pooled(one, trained[layer.state_type].pop(0), outer_axes)
            layer = copy_with(layer, frozen=spread(statistics))
        return copy_with(layer, env=rebuild(layer.env, one.env, spread))

    return rebuild(env, env, lambda value: value)


def _pooled(wrapper: NormalizationWrapper, trained: HookState, outer_axes: int) -> PyTree:
    """Trained statistics without the batch axis that those of each instance have."""
    fresh = jax.eval_shape(copy_with(wrapper, frozen=None).init, jax.random.key(0))[0]
    extra = _extra_axes(trained.statistics, fresh.statistics)
    # Of the batch axes in training, one may be outside the normaliser, or as many as are now.
    in_training = _extra_axes(trained.unwrapped, fresh.unwrapped) + len(wrapper.batch_shape)
    if extra > outer_axes and max(extra, in_training) > 1:
        raise ValueError(
            f"The trained state of {type(wrapper).__name__} has a leading axis too many, as a "
            "state of several seeds does. Pick one with jax.tree.map(lambda x: x[i], state), "
            "or call freeze under jax.vmap."
        )
    statistics = trained.statistics
    if extra > 0:
        statistics = jax.tree.map(lambda m: m.pooled(extra), statistics, is_leaf=is_moments)
    check_fit(wrapper, fresh.statistics, statistics)
    return statistics


def _extra_axes(tree: PyTree, like: PyTree) -> int:
    pairs = zip(jax.tree.leaves(tree), jax.tree.leaves(like), strict=False)
    return min((np.ndim(a) - np.ndim(b) for a, b in pairs), default=0)
