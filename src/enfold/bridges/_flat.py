"""A stack's start, reset and step as functions from flat state to flat state and typed results.

XLA compiles them for a whole batch, and the native backend for one instance.
"""

import functools
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from enfold._base import PyTree, is_key, mismatch, zeros_like
from enfold._base.keys import bits
from enfold._engine.lifting import instancewise
from enfold._runtime.spaces import Bounds, leaf_space
from enfold.bridges import _instance
from enfold.bridges._instance import Mode
from enfold.bridges._packing import Typed
from enfold.core import Environment, State, conform
from enfold.spaces import flatten_space

Flat: TypeAlias = list[jax.Array]
Outcome: TypeAlias = tuple[Flat, dict[str, PyTree]]


class FlatCalls:
    """Flat state is the state's leaves, with keys as their bits. If it `has_flags`, as it must in
    next-step mode, the flags of the instances that ended follow.

    Tracing `init` sets `state_shapes` and `info_shapes`, which the other calls need.
    """

    def __init__(self, observed: PyTree, mode: Mode, has_flags: bool) -> None:
        self._observed, self._mode, self._has_flags = observed, mode, has_flags

    def state(self, flat: Flat) -> State:
        """The stack's state."""
        structure: Any = jax.tree.structure(self.state_shapes)
        return structure.unflatten(
            jax.random.wrap_key_data(leaf, impl=impl) if impl else leaf
            for leaf, impl in zip(flat, self._key_kinds, strict=False)
        )

    def init(self, env: Environment, seeds: jax.Array) -> Outcome:
        """As `_instance.init`."""
        state, seen, info = instancewise(_instance.init, starts=True)(env, seeds)
        self.state_shapes, self._seen_shapes, self.info_shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (state, seen, info)
        )
        self._key_kinds = [is_key(x) and jax.random.key_impl(x) for x in jax.tree.leaves(state)]
        return self._finish(env, "init", False, state, seen)

    def restart(self, env: Environment, flat: Flat) -> Outcome:
        """As `_instance.restart`."""
        run = instancewise(_instance.restart, starts=True)
        return self._finish(env, "reset", False, *run(env, self.state(flat)))

    def reset_some(
        self, env: Environment, flat: Flat, seen: PyTree, restarts: Any, new: Any
    ) -> Outcome:
        """As `_instance.reset_if`."""
        blank = zeros_like(self._seen_shapes)
        seen = {"obs": seen["obs"], "info": blank["info"] | seen["info"]}
        seen = jax.tree.map(lambda x, like: x.astype(like.dtype), seen, blank)
        run = instancewise(_instance.reset_if, starts=True)
        waiting = self._has_flags and flat[-1] & ~(restarts | (new[0] if new else False))
        return self._finish(env, "reset", waiting, *run(env, self.state(flat), seen, restarts, new))

    def step(self, env: Environment, flat: Flat, leaves: Flat) -> Outcome:
        """As `_instance.step`."""
        space = env.action_space
        action = conform(flatten_space(space.unbatched)[1].unflatten(leaves), space)
        run = instancewise(functools.partial(_instance.step, self._mode))
        state, results = run(env, self.state(flat), action, flat[-1] if self._has_flags else None)
        ended = results["terminated"] | results["truncated"]
        return self._finish(env, "step", ended, state, results)

    def _finish(
        self, env: Environment, name: str, ended: Any, state: State, results: Any
    ) -> Outcome:
        if problem := mismatch(self.state_shapes, state, "state", ("init", name)):
            raise TypeError(
                f"Cannot compile {env.unwrapped!r}: {problem}. Make init, reset and step "
                "return the same fields, shapes and dtypes."
            )
        for obs in results.keys() & {"obs", "final_obs"}:
            results[obs] = jax.tree.map(_typed, self._observed, results[obs])
        flat = [bits(leaf) for leaf in jax.tree.leaves(state)]
        return flat + [jnp.full(env.batch_shape, ended, bool)] * self._has_flags, results


def _typed(bounds: Bounds, x: jax.Array) -> Typed:
    space = leaf_space(bounds, "observation")
    array = x.astype(jax.dtypes.canonicalize_dtype(space.dtype))
    return Typed(array, np.dtype(space.dtype), isinstance(space, spaces.Discrete))
