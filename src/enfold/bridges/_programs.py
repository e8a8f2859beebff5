"""The compiled calls behind every bridge: start, reset and step, from flat state to flat state."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from enfold._base import PyTree, check_fits, is_key, mismatch, size_of, zeros_like
from enfold._base.contents import ByContents
from enfold._base.keys import bits
from enfold._engine.lifting import instancewise
from enfold.bridges import _instance
from enfold.bridges._actions import ActionReader
from enfold.bridges._instance import Mode
from enfold.bridges._packing import Layout, Typed, pack
from enfold.bridges._spaces import convert_leaves, one_instance
from enfold.core import State, conform

Flat: TypeAlias = list[jax.Array]


class Programs:
    """`init`, `reset` and `step` for one stack. Each returns flat state and packed results.

    Parameters are compiled in as constants, and keys are kept as their bits: flattening an
    environment or wrapping a key would take longer than a cheap step. Flat state is the state's
    leaves, then in next-step mode the flags of the instances that ended.
    """

    def __init__(self, env: Any, mode: Mode, for_host: bool) -> None:
        self.env, self.mode, self.for_host, self._waits = env, mode, for_host, mode == "NextStep"
        self.made_from: ByContents | None = ByContents(env)
        self.observation_space = one_instance(env.observation_space)
        self.action_space = one_instance(env.action_space)
        self._observed = convert_leaves(self.observation_space, "observation")
        convert_leaves(self.action_space, "action")
        self.read_action = ActionReader(self.action_space, env.batch_shape)
        self.layouts: dict[str, Layout] = {}
        self.init = self._jit(self._init)
        self.reset = self._jit(self._reset, donate_argnums=0, keep_unused=True)
        self.step = self._jit(self._step, donate_argnums=0, keep_unused=True)
        results = self.init.eval_shape(jax.ShapeDtypeStruct((*env.batch_shape, 2), np.uint32))
        check_fits(2 * size_of(results), f"A batch of {env.batch_shape}", "Use fewer instances.")

    def _jit(self, fn: Callable[..., Any], **options: Any) -> Any:
        @functools.wraps(fn)
        def traced(*args: PyTree) -> Any:
            # Tracing may itself change what the environment holds, as by filling a cache.
            unchanged = self.made_from == ByContents(self.env)
            result = fn(*args)
            self.made_from = ByContents(self.env) if unchanged else None
            return result

        return jax.jit(traced, **options)

    def state(self, flat: Flat) -> State:
        """The stack's state."""
        structure: Any = jax.tree.structure(self.state_shapes)
        return structure.unflatten(
            jax.random.wrap_key_data(leaf, impl=impl) if impl else leaf
            for leaf, impl in zip(flat, self._key_kinds, strict=False)
        )

    def _init(self, seeds: jax.Array) -> tuple[Flat, Flat]:
        state, seen, info = instancewise(_instance.init, starts=True)(self.env, seeds)
        self.state_shapes, self._seen_shapes, self.info_shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (state, seen, info)
        )
        self._key_kinds = [is_key(x) and jax.random.key_impl(x) for x in jax.tree.leaves(state)]
        return self._finish("init", False, state, seen)

    def _reset(self, flat: Flat, seen: PyTree, restarts: Any, new: Any) -> tuple[Flat, Flat]:
        """As `_instance.reset_if`. With `restarts` None, all restart."""
        env, state = self.env, self.state(flat)
        if restarts is None:
            return self._finish("reset", False, *instancewise(_instance.restart, True)(env, state))
        blank = zeros_like(self._seen_shapes)
        seen = {"obs": seen["obs"], "info": blank["info"] | seen["info"]}
        seen = jax.tree.map(lambda x, like: x.astype(like.dtype), seen, blank)
        state, seen = instancewise(_instance.reset_if, starts=True)(env, state, seen, restarts, new)
        waiting = self._waits and flat[-1] & ~(restarts | (new[0] if new else False))
        return self._finish("reset", waiting, state, seen)

    def _step(self, flat: Flat, leaves: Flat) -> tuple[Flat, Flat]:
        action = conform(self.read_action.structure.unflatten(leaves), self.env.action_space)
        run = instancewise(functools.partial(_instance.step, self.mode))
        state, results = run(self.env, self.state(flat), action, flat[-1] if self._waits else None)
        return self._finish("step", results["terminated"] | results["truncated"], state, results)

    def _finish(self, name: str, ended: Any, state: State, results: Any) -> tuple[Flat, Flat]:
        def typed(space: spaces.Space, x: jax.Array) -> Typed:
            array = x.astype(jax.dtypes.canonicalize_dtype(space.dtype))
            return Typed(array, np.dtype(space.dtype), isinstance(space, spaces.Discrete))

        if problem := mismatch(self.state_shapes, state, "state", ("init", name)):
            raise TypeError(
                f"Cannot compile {self.env.unwrapped!r}: {problem}. Make init, reset and step "
                "return the same fields, shapes and dtypes."
            )
        for obs in results.keys() & {"obs", "final_obs"}:
            results[obs] = jax.tree.map(typed, self._observed, results[obs])
        self.layouts[name], buffers = pack(results, self.for_host)
        flat = [bits(leaf) for leaf in jax.tree.leaves(state)]
        return flat + [jnp.full(self.env.batch_shape, ended, bool)] * self._waits, buffers


def programs_for(env: Any, mode: Mode, for_host: bool) -> Programs:
    """Bridges over equal environments share their compiled calls, until what those read changes."""
    # A copy, since the caller may write to a NumPy array before the step is traced.
    env = jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, env)
    slot = _slot(env, mode, for_host, jax.dtypes.canonicalize_dtype(float))
    if not slot or slot[0].made_from != ByContents(env):
        slot[:] = [Programs(env, mode, for_host)]
    return slot[0]


@functools.lru_cache(maxsize=32)
def _slot(*key: Hashable) -> list[Programs]:
    return []
