"""The compiled calls behind every bridge: start, reset and step, from flat state to flat state.

A bridge decides when an episode restarts, so these call the driver's two phases and not
`env.step`. The stack always holds an auto-reset, which derives each episode's key.
"""

import functools
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from enfold.arrays import is_key, mismatch, select, zeros_like
from enfold.bridges._actions import ActionReader
from enfold.bridges._packing import Layout, Typed, bits, pack
from enfold.bridges._spaces import convert_leaves, one_instance
from enfold.bridges._spares import Spares
from enfold.bridges._trees import plain
from enfold.core import driver
from enfold.core.environment import State, conform
from enfold.core.info import Info
from enfold.core.lifting import over_batch
from enfold.core.state import AutoResetState, Fresh, find_state
from enfold.memory import check_fits, size_of
from enfold.struct import PyTree

Mode: TypeAlias = Literal["NextStep", "SameStep", "Disabled"]
Flat: TypeAlias = list[jax.Array]

_NOT_EXTRAS = ("obs", "reward", "terminated", "truncated")


class Programs:
    """`init`, `reset` and `step` for one stack. Each returns flat state and packed results.

    Parameters are compiled in as constants, and keys are kept as their bits: flattening an
    environment or wrapping a key would take longer than a cheap step. Flat state is the state's
    leaves, then any spares, then in next-step mode the flags of the instances that ended.
    """

    def __init__(self, env: Any, mode: Mode, for_host: bool) -> None:
        self.env, self.mode, self.for_host = env, mode, for_host
        self.observation_space = one_instance(env.observation_space)
        self.action_space = one_instance(env.action_space)
        self._observed = convert_leaves(self.observation_space, "observation")
        convert_leaves(self.action_space, "action")
        self.read_action = ActionReader(self.action_space, env.batch_shape)
        self.layouts: dict[str, Layout] = {}
        self.init = jax.jit(self._init)
        self.reset = jax.jit(self._reset, donate_argnums=0, keep_unused=True)
        self.step = jax.jit(self._step, donate_argnums=0, keep_unused=True)
        results = self.init.eval_shape(jax.ShapeDtypeStruct((*env.batch_shape, 2), np.uint32))
        check_fits(2 * size_of(results), f"A batch of {env.batch_shape}", "Use fewer instances.")

    def state(self, flat: Flat) -> State:
        """The stack's state."""
        structure: Any = jax.tree.structure(self.state_shapes)
        return structure.unflatten(
            jax.random.wrap_key_data(leaf, impl=impl) if impl else leaf
            for leaf, impl in zip(flat, self._key_kinds, strict=False)
        )

    def without_spares(self, flat: Flat) -> Flat:
        """The state's leaves, and the flags of the instances that ended."""
        return flat[: len(self._key_kinds)] + flat[-1:] * (self.mode == "NextStep")

    def with_new_spares(self, flat: Flat) -> Flat:
        """The inverse of `without_spares`."""
        count = len(self._key_kinds)
        return flat[:count] + (self._spares.empty() if self._spares else []) + flat[count:]

    def _init(self, seeds: jax.Array) -> tuple[Flat, Flat]:
        state, info = driver.start(self.env, _keys(seeds), Fresh())
        self.state_shapes, self.info_shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (state, info)
        )
        self._key_kinds = [is_key(x) and jax.random.key_impl(x) for x in jax.tree.leaves(state)]
        spares = None if self.mode == "Disabled" else Spares(self.env, state, info)
        self._spares = spares if spares and spares.pay else None
        ended = jnp.zeros(self.env.batch_shape, bool)
        return self._finish("init", state, ended, self._seen(info))

    def _reset(self, flat: Flat, shown: PyTree, unseeded: Any, seeding: Any) -> tuple[Flat, Flat]:
        """Restart where `unseeded` holds, and begin anew where `seeding = (mask, seeds)` says.

        With `unseeded` None, all restart. Elsewhere the observation stays `shown`.
        """
        state = self.state(flat)
        if unseeded is None:
            state, info = self._restart_all(state)
            ended = jnp.zeros(self.env.batch_shape, bool)
            return self._finish("reset", state, ended, self._seen(info))

        def one(env: Any, state: State, info: Info, unseeded: Any, seeding: Any) -> Any:
            state, info = driver.reset_where(
                env, unseeded, functools.partial(driver.restart, env), state, info
            )
            if seeding is None:
                return state, info
            mask, seed = seeding
            return driver.reset_where(
                env, mask, lambda *_: driver.start(env, _keys(seed), Fresh()), state, info
            )

        blank = zeros_like(self.info_shapes)
        state, info = over_batch(self.env, one, state, blank, unseeded, seeding)
        mask = unseeded if seeding is None else unseeded | seeding[0]
        results = self._seen(info)
        for new, old in zip(*map(jax.tree.leaves, (results["obs"], shown)), strict=True):
            new.array = select(mask, new.array, old.astype(new.array.dtype))
        waiting = flat[-1] & ~mask if self.mode == "NextStep" else None
        return self._finish("reset", state, waiting, results)

    def _restart_all(self, state: State) -> tuple[State, Info]:
        if not self.env.batch_shape:
            return driver.start(self.env, None, state)
        if not self.env.traits.shares_state:
            return over_batch(self.env, lambda env, s: driver.start(env, None, s), state)
        node = find_state(state, AutoResetState)
        keys = jax.vmap(jax.random.fold_in)(node.key, node.episodes | jnp.uint32(1 << 30))
        return driver.start(self.env, keys, state)

    def _step(self, flat: Flat, leaves: Flat) -> tuple[Flat, Flat]:
        env, state = self.env, self.state(flat)
        action = conform(self.read_action.structure.unflatten(leaves), env.action_space)
        held = flat[len(self._key_kinds) :][:2]
        if self.mode == "SameStep":
            held, state, last, shown = self._step_and_restart(held, state, action)
            finals = {f"final_{name}": value for name, value in self._seen(last).items()}
        elif self.mode == "NextStep":
            held, state, last = self._step_or_restart(held, state, action, flat[-1])
            shown, finals = last, {}
        else:
            state, last = driver.advance(env, state, action)
            shown, finals = last, {}
        outcome = {name: getattr(last, name) for name in _NOT_EXTRAS[1:]}
        return self._finish("step", state, last.done, self._seen(shown) | outcome | finals, held)

    def _step_and_restart(self, held: Flat, state: State, action: PyTree) -> Any:
        if self._spares:
            state, last = driver.advance(self.env, state, action)
            held, state, first = self._spares.restart(held, last.done, state, last)
            return held, state, last, first
        return held, *driver.transition(self.env, state, action)

    def _step_or_restart(self, held: Flat, state: State, action: PyTree, ended: Any) -> Any:
        def one(env: Any, state: State, action: PyTree, ended: Any) -> tuple[State, Info]:
            # From the state before the step, so that lasting state misses the unused action.
            stepped = driver.advance(env, state, action)
            return driver.reset_where(
                env, ended, lambda _, info: driver.restart(env, state, info), *stepped
            )

        if self._spares:
            stepped = driver.advance(self.env, state, action)
            held, state, info = self._spares.restart(held, ended, *stepped)
        else:
            state, info = over_batch(self.env, one, state, action, ended)
        outcome = {name: getattr(info, name) for name in _NOT_EXTRAS[1:]}
        return held, state, info.update(**select(ended, zeros_like(outcome), outcome))

    def _seen(self, info: Info) -> dict[str, PyTree]:
        """The observation in the dtypes of the converted space, and the extras as dicts."""

        def typed(space: spaces.Space, x: jax.Array) -> Typed:
            array = x.astype(jax.dtypes.canonicalize_dtype(space.dtype))
            return Typed(array, np.dtype(space.dtype), isinstance(space, spaces.Discrete))

        obs = plain(conform(info.obs, self.env.observation_space, "observation"))
        extras = {name: value for name, value in info.items() if name not in _NOT_EXTRAS}
        if (mask := extras.get("action_mask")) is not None:  # as `Space.sample` takes it
            extras["action_mask"] = jax.tree.map(lambda x: x.astype(jnp.int8), mask)
        return {
            "obs": jax.tree.map(typed, self._observed, obs),
            "info": plain(jax.tree.map(bits, extras), tuples=False),
        }

    def _finish(
        self, name: str, state: State, ended: Any, results: PyTree, held: Flat | None = None
    ) -> tuple[Flat, Flat]:
        if problem := mismatch(self.state_shapes, state, "state", ("init", name)):
            raise TypeError(
                f"Cannot compile {self.env.unwrapped!r}: {problem}. Make init, reset and step "
                "return the same fields, shapes and dtypes."
            )
        self.layouts[name], buffers = pack(results, self.for_host)
        flat = [bits(leaf) for leaf in jax.tree.leaves(state)]
        if self._spares:
            flat += self._spares.empty() if held is None else held
        return [*flat, ended] if self.mode == "NextStep" else flat, buffers


def _keys(seeds: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(seeds, impl="threefry2x32")


def programs_for(env: Any, mode: Mode, for_host: bool) -> Programs:
    """Bridges over equal environments share their compiled calls."""
    return _cached(env, mode, for_host, jax.dtypes.canonicalize_dtype(float))


@functools.lru_cache(maxsize=32)
def _cached(env: Any, mode: Mode, for_host: bool, precision: Any) -> Programs:
    return Programs(env, mode, for_host)
