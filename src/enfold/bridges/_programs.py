"""The compiled calls behind every bridge: start, reset and step, from flat state to flat state.

A bridge decides when an episode restarts, so these call the engine's two phases and not
`env.step`. The stack always holds an auto-reset, which derives each episode's key.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from enfold._base import PyTree, check_fits, is_key, mismatch, select, size_of, zeros_like
from enfold._base.contents import ByContents
from enfold._base.keys import bits
from enfold._engine import stepping
from enfold._engine.lifting import instancewise, over_batch
from enfold.bridges._actions import ActionReader
from enfold.bridges._packing import Layout, Typed, pack
from enfold.bridges._spaces import convert_leaves, one_instance
from enfold.bridges._trees import plain
from enfold.core import AutoResetState, Environment, Fresh, Info, Result, State, conform
from enfold.core.state import find_state

Mode: TypeAlias = Literal["NextStep", "SameStep", "Disabled"]
Flat: TypeAlias = list[jax.Array]

_NOT_EXTRAS = ("obs", "reward", "terminated", "truncated")


class Programs:
    """`init`, `reset` and `step` for one stack. Each returns flat state and packed results.

    Parameters are compiled in as constants, and keys are kept as their bits: flattening an
    environment or wrapping a key would take longer than a cheap step. Flat state is the state's
    leaves, then in next-step mode the flags of the instances that ended.
    """

    def __init__(self, env: Any, mode: Mode, for_host: bool) -> None:
        self.env, self.mode, self.for_host = env, mode, for_host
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
        state, info = stepping.start(self.env, _keys(seeds), Fresh())
        self.state_shapes, self.info_shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (state, info)
        )
        self._key_kinds = [is_key(x) and jax.random.key_impl(x) for x in jax.tree.leaves(state)]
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
            state, info = stepping.reset_where(
                env, unseeded, functools.partial(stepping.restart, env), state, info
            )
            if seeding is None:
                return state, info
            mask, seed = seeding
            return stepping.reset_where(
                env, mask, lambda *_: stepping.start(env, _keys(seed), Fresh()), state, info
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
            return stepping.start(self.env, None, state)
        if not self.env.traits.shares_state:
            return over_batch(self.env, lambda env, s: stepping.start(env, None, s), state)
        node = find_state(state, AutoResetState)
        keys = jax.vmap(jax.random.fold_in)(node.key, node.episodes | jnp.uint32(1 << 30))
        return stepping.start(self.env, keys, state)

    def _step(self, flat: Flat, leaves: Flat) -> tuple[Flat, Flat]:
        env, state = self.env, self.state(flat)
        action = conform(self.read_action.structure.unflatten(leaves), env.action_space)
        if self.mode == "SameStep":
            state, last, shown = stepping.transition(env, state, action)
            finals = {f"final_{name}": value for name, value in self._seen(last).items()}
        elif self.mode == "NextStep":
            state, last = instancewise(_step_or_restart)(env, state, action, flat[-1])
            shown, finals = last, {}
        else:
            state, last = stepping.advance(env, state, action)
            shown, finals = last, {}
        outcome = {name: getattr(last, name) for name in _NOT_EXTRAS[1:]}
        return self._finish("step", state, last.done, self._seen(shown) | outcome | finals)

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

    def _finish(self, name: str, state: State, ended: Any, results: PyTree) -> tuple[Flat, Flat]:
        if problem := mismatch(self.state_shapes, state, "state", ("init", name)):
            raise TypeError(
                f"Cannot compile {self.env.unwrapped!r}: {problem}. Make init, reset and step "
                "return the same fields, shapes and dtypes."
            )
        self.layouts[name], buffers = pack(results, self.for_host)
        flat = [bits(leaf) for leaf in jax.tree.leaves(state)]
        return [*flat, ended] if self.mode == "NextStep" else flat, buffers


def _step_or_restart(env: Environment, state: State, action: PyTree, ended: jax.Array) -> Result:
    def restart(_: State, info: Info) -> Result:
        # From the state before the step, so that lasting state misses the unused action.
        fresh, first = stepping.restart(env, state, info)
        return fresh, first.update(**zeros_like({n: first.get(n) for n in _NOT_EXTRAS[1:]}))

    return stepping.reset_where(env, ended, restart, *stepping.advance(env, state, action))


def _keys(seeds: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(seeds, impl="threefry2x32")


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
