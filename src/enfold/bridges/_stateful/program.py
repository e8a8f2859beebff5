"""A stack's start and step, as functions from flat state to flat state and results."""

import math
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from enfold._base import PyTree, Shape, check_fits, is_key, size_of, zeros_like
from enfold._base.keys import bits
from enfold._engine import stepping
from enfold._engine.lifting import instancewise, one_instance
from enfold._runtime.kernels import Row
from enfold._runtime.spaces import leaf_space
from enfold._runtime.trees import leaves_by_path
from enfold.bridges._stateful.agents import by_row, row_spaces
from enfold.bridges._stateful.spaces import bounds_of, instance_space, numpy_dtype
from enfold.bridges._trees import plain
from enfold.core import Environment, Fresh, Info, State, conform
from enfold.core.backend import noted
from enfold.spaces import flatten_space

Flat: TypeAlias = list[jax.Array]
Outcome: TypeAlias = tuple[Flat, dict[str, PyTree]]

_OF_A_STEP = ("reward", "terminated", "truncated")


class Program:
    """The calls of a stack that auto-resets. Each takes the stack, or one instance of it.

    Flat state is the state's leaves with keys as their bits, and then the flags of the instances
    whose episodes have ended.

    Attributes:
        agents: How many have a row of their own in actions and results; 0 if an instance is a row.
        rows: Those of one instance.
        one: The stack of one instance; of the batch, if the instances share state.
        bounds: Of one row's "observation" and "action".
        info: The shapes in one instance's first Info.
        flat: The shapes in the flat state of `one`.
    """

    def __init__(self, env: Environment, agents_as_rows: bool) -> None:
        self.env, self.agents = env, len(env.agents) if agents_as_rows else 0
        self.rows = self.agents or 1
        self.one = noted(env if env.traits.shares_state else one_instance(env), "xla")
        seeds = jax.ShapeDtypeStruct((*self.one.batch_shape, 2), np.uint32)
        self.flat, info = jax.eval_shape(self._read_shapes, seeds)
        axes, copies = len(self.one.batch_shape), math.prod(env.batch_shape)
        self.info = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[axes:], x.dtype), info)
        needed = 2 * size_of((self.flat, info)) * (1 if axes else copies)
        check_fits(needed, f"A batch of {env.batch_shape}", "Use fewer instances.")
        own = instance_space(env.observation_space), instance_space(env.action_space)
        own = row_spaces(*own, self.info) if self.agents else own
        self.action_space = own[1]
        self.bounds = {
            x: bounds_of(y, x) for x, y in zip(("observation", "action"), own, strict=True)
        }

    def actions(self, axes: Shape) -> list[jax.ShapeDtypeStruct]:
        """The shapes of an action's arrays, with these axes before those of one row."""
        lows = [x.low for x in leaves_by_path(self.bounds["action"]).values()]
        return [jax.ShapeDtypeStruct(axes + x.shape, jnp.result_type(x)) for x in lows]

    def _read_shapes(self, seeds: jax.Array) -> tuple[Flat, Info]:
        state, info = stepping.start(self.one, key_of(seeds), Fresh())
        self.structure: Any = jax.tree.structure(state)
        self._key_kinds = [is_key(x) and jax.random.key_impl(x) for x in jax.tree.leaves(state)]
        return _flatten(self.one, state, False), info

    def state(self, flat: list[Any]) -> State:
        """The stack's state, from flat state in JAX's or in NumPy's arrays."""
        pairs = zip(flat, self.flat, strict=True)
        leaves = [jnp.asarray(x if x.dtype == y.dtype else x.view(y.dtype)) for x, y in pairs]
        return self.structure.unflatten(
            jax.random.wrap_key_data(leaf, impl=impl) if impl else leaf
            for leaf, impl in zip(leaves, self._key_kinds, strict=False)
        )

    def init(self, env: Environment, seeds: jax.Array) -> Outcome:
        """Begin from nothing. The results are `obs` and `info`."""
        state, info = stepping.start(env, key_of(seeds), Fresh())
        return _flatten(env, state, False), self._results(env, info)

    def start(
        self, env: Environment, flat: Flat, seeds: jax.Array, seeded: jax.Array, mask: Any = None
    ) -> Outcome:
        """Begin the next episodes. Outside a `mask`, the results are zeros."""

        def where(env: Environment, state: State, mask: jax.Array, *args: jax.Array) -> PyTree:
            def start(state: State, _: Info) -> PyTree:
                return stepping.start_again(env, *args, state)

            return stepping.reset_where(env, mask, start, state, zeros_like(self.info))

        state, key = self.state(flat), key_of(seeds)
        if mask is None:
            state, info = stepping.start_again(env, key, seeded, state)
        else:
            state, info = instancewise(where, starts=True)(env, state, mask, key, seeded)
        return _flatten(env, state, mask is not None and flat[-1] & ~mask), self._results(env, info)

    def step(self, mode: stepping.Timing, env: Environment, flat: Flat, leaves: Flat) -> Outcome:
        """Also gives `reward`, the flags, and in same-step mode `final_obs` and `final_info`."""
        space, before = env.action_space, self.state(flat)
        parts, structure = flatten_space(space.unbatched)
        leaves = [x.reshape(env.batch_shape + y.shape) for x, y in zip(leaves, parts, strict=True)]
        action = conform(structure.unflatten(leaves), space)
        state, last, shown = stepping.cross(env, before, action, mode, flat[-1])
        stepping.check_boundary(state, before, "state")
        results = self._results(env, last, _OF_A_STEP)
        if mode == "SameStep":
            results |= {"final_obs": results["obs"], "final_info": results["info"]}
            results |= self._results(env, shown)
        return _flatten(env, state, last.done), results

    def _results(self, env: Environment, info: Info, names: tuple[str, ...] = ()) -> PyTree:
        fields = jax.tree.map(bits, dict(info.items()))
        fields["obs"] = conform(info.obs, env.observation_space, "observation")
        fields = by_row(env, fields) if self.agents else fields
        if (mask := fields.get("action_mask")) is not None:  # as `Space.sample` takes it
            fields["action_mask"] = jax.tree.map(lambda x: x.astype(jnp.int8), mask)
        extras = {name: x for name, x in fields.items() if name not in ("obs", *_OF_A_STEP)}
        results = {"obs": plain(fields["obs"]), "info": plain(extras, tuples=False)}
        results |= {name: fields[name] for name in names}
        return jax.tree.map(lambda x: x.astype(numpy_dtype(x.dtype)), results)

    def describe(self, env: Environment, results: PyTree) -> PyTree:
        """How a call's results are handed out: an observation as its Gymnasium space has it."""
        axes = len(env.batch_shape) + bool(self.agents)

        def observed(bounds: Any, x: jax.Array) -> Row:
            space = leaf_space(bounds, "observation")
            is_scalar = isinstance(space, spaces.Discrete)
            return Row(x.shape[axes:], x.dtype, np.dtype(space.dtype), is_scalar)

        rows = jax.tree.map(lambda x: Row(x.shape[axes:], x.dtype, x.dtype, True), results)
        for name in results.keys() & {"obs", "final_obs"}:
            rows[name] = jax.tree.map(observed, self.bounds["observation"], results[name])
        return rows


def key_of(seeds: Any) -> jax.Array:
    """The key of each pair of words."""
    return jax.random.wrap_key_data(seeds, impl="threefry2x32")


def _flatten(env: Environment, state: State, ended: Any) -> Flat:
    return [*map(bits, jax.tree.leaves(state)), jnp.full(env.batch_shape, ended, bool)]
