"""The checks that need values, made while playing random legal actions."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from enfold._base import Key, PyTree, named_leaves
from enfold._base.keys import bits
from enfold._engine.extras import declared_spaces
from enfold.core import Environment, Info, State, call
from enfold.spaces import BatchedSpace, Discrete, Space, flatten_space
from enfold.struct import copy_with
from enfold.tools.checking._errors import ContractError, blaming
from enfold.tools.checking._resets import ResetWatch

_REPEATED_CALLS = 4  # of each program, to catch a callback that answers differently


def check_play(env: Environment, key: Key, num_steps: int, find_resets: bool) -> None:
    """Play `num_steps` steps. Without auto-reset, a batch starts anew when any instance ends."""
    observations, actions = env.observation_space, env.action_space
    auto_resets, extras = env.traits.auto_resets, declared_spaces(env)
    extras.pop("global_obs", None)  # A wrapper may change or drop it without declaring that.

    def program(name: str, run: Callable[..., tuple[State, Info]]) -> "_Program":
        def judged(env: Environment, key: Key, count: int, *args: PyTree) -> Any:
            state, info = run(env, jax.random.fold_in(key, count), *args)
            inside = _inside(observations, info.obs, "info.obs")
            for extra, space in extras.items():
                if info.get(extra) is None:
                    raise ContractError(
                        f"extra_observation_spaces declares {extra}, but {name} does not report "
                        "it. Add it to the Info, or remove the declaration."
                    )
                inside |= _inside(space, info.get(extra), f"info.{extra}")
            if auto_resets:
                inside |= _inside(observations, info.next_obs, "info.next_obs")
            return state, info, inside

        return _Program(name, judged, env, key)

    init = program("init", lambda env, key: call(env, "init", key))
    reset = program("reset", lambda env, key, state: call(env, "reset", key, state))
    step = program(
        "step", lambda env, key, state, mask: call(env, "step", state, actions.sample(key, mask))
    )

    def look(info: Info, inside: dict[str, Any], before: Info | None, when: str) -> Info:
        info = jax.device_get(jax.tree.map(bits, info))
        _check_observation(observations, extras, info, inside, when)
        _check_outcome(info, before is None, when)
        _check_masks(actions.unbatched, info, len(env.batch_shape), when)
        if env.agents:
            _check_agents(env, info, before, when)
        return info

    state, info, inside = init(0)
    seen = look(info, inside, None, "at the start")
    watch = ResetWatch(env.batch_shape)
    watches = find_resets and not auto_resets
    watch.begin(state)
    for count in range(1, num_steps + 1):
        state, info, inside = step(count, state, info.get("action_mask"))
        seen = look(info, inside, seen, f"on step {count}")
        if auto_resets or not seen.done.any():
            if watches:
                watch.go_on(state)
            continue
        if watches:
            watch.end(seen, state, step(0, state, info.get("action_mask"))[0])
        start = num_steps + count
        state, info, inside = reset(start, state) if env.traits.keeps_state else init(start)
        seen = look(info, inside, None, "at a start")
        watch.begin(state)
    watch.conclude()


class _Program:
    """A compiled method that is checked for determinism.

    It is traced twice. The second trace is compiled only if it differs from the first, and then
    shows which leaf differs.
    """

    def __init__(self, name: str, fn: Callable[..., Any], env: Environment, key: Key) -> None:
        self._name, self._fixed, self._calls = name, (env, key), 0
        self._first, self._second = (jax.jit(functools.partial(fn)) for _ in range(2))

    def __call__(self, count: int, *args: PyTree) -> Any:
        args = (*self._fixed, np.uint32(count), *args)
        with blaming(f"{self._name}, with the environment as an argument of jit,"):
            if not self._calls:
                first, second = (fn.lower(*args).as_text() for fn in (self._first, self._second))
                self._second = self._first if first == second else self._second
            self._calls += 1
            result = self._first(*args)
            repeats = self._calls <= _REPEATED_CALLS or self._second is not self._first
            if repeats and not args[0].traits.on_host:
                self._compare(result, self._second(*args))
        return result

    def _compare(self, result: tuple, again: tuple) -> None:
        for root, ours, theirs in zip(("state", "info"), result, again, strict=False):
            others = named_leaves(theirs, root)
            for name, leaf in named_leaves(ours, root).items():
                a, b = np.asarray(bits(leaf)), np.asarray(bits(others[name]))
                # Accelerators may sum in any order, so floats need only agree to rounding.
                slack = 1e-5 if a.dtype.kind == "f" else 0
                if not np.allclose(a, b, rtol=slack, atol=slack, equal_nan=True):
                    raise ContractError(
                        f"{self._name} is not deterministic: {name} differs between two calls "
                        "with the same arguments. Draw all randomness with jax.random from init's "
                        "key, and keep counters and keys in the state."
                    )


def _parts(space: Space, value: PyTree, root: str) -> dict[str, tuple[Any, Any]]:
    """By path, each array space, with the batch axes of `space`, and its part of `value`."""
    if isinstance(space, BatchedSpace):
        inner = _parts(space.space, value, root)
        return {name: (copy_with(space, space=leaf), x) for name, (leaf, x) in inner.items()}
    leaves, structure = flatten_space(space)
    names = named_leaves(structure.unflatten(range(len(leaves))), root)
    return dict(zip(names, zip(leaves, structure.flatten_up_to(value), strict=True), strict=True))


def _inside(space: Space, obs: PyTree, root: str) -> dict[str, jax.Array]:
    return {name: leaf.contains(x) for name, (leaf, x) in _parts(space, obs, root).items()}


def _check_observation(
    space: Space, extras: dict[str, Space], info: Info, inside: dict[str, Any], when: str
) -> None:
    for name, holds in inside.items():
        if not holds:
            parts = _parts(space, info.obs, "info.obs")
            for extra, own in extras.items():
                parts |= _parts(own, info.get(extra), f"info.{extra}")
            leaf, x = (parts | _parts(space, info.next_obs, "info.next_obs"))[name]
            found = "holds NaN" if np.isnan(x).any() else f"runs from {x.min()} to {x.max()}"
            raise ContractError(
                f"{name} is outside the observation space {when}: it {found}, and the space is "
                f"{leaf.unbatched}. Widen the space, or keep the observation within it."
            )


def _check_outcome(info: Info, is_start: bool, when: str) -> None:
    for name, reward in named_leaves(info.reward, "info.reward").items():
        if np.isnan(reward).any():
            raise ContractError(f"{name} is NaN {when}. Guard the operation that makes it.")
    for name in ("terminated", "truncated"):
        if is_start and info.get(name).any():
            raise ContractError(f"info.{name} is True {when}. Start episodes with False flags.")
    if np.any(info.terminated & info.truncated):
        raise ContractError(
            f"info.terminated and info.truncated are both True {when}. A termination on the last "
            "allowed step is terminated alone: write truncated & ~terminated."
        )


def _check_masks(space: Space, info: Info, batch_axes: int, when: str) -> None:
    if info.get("action_mask") is None:
        return
    for name, (leaf, mask) in _parts(space, info.action_mask, "info.action_mask").items():
        if mask is not None and isinstance(leaf, Discrete):
            joint = leaf.mask_is_joint(mask.shape[batch_axes:])
            if not mask.any(tuple(range(batch_axes, mask.ndim)) if joint else -1).all():
                raise ContractError(
                    f"{name} allows no action {when}. Where nothing is legal, as after an end "
                    "or out of turn, allow everything: mask | ~mask.any()."
                )


def _check_agents(env: Environment, info: Info, before: Info | None, when: str) -> None:
    def of(agent: str, flags: Any) -> np.ndarray:
        return flags[..., env.agents.index(agent)] if env.traits.stacks_agents else flags[agent]

    movers = np.sum([of(agent, info.active) for agent in env.agents], axis=0)
    if env.turn_based and np.any((movers != 1) & ~info.done):
        raise ContractError(
            f"info.active does not name exactly one agent {when}. Make only the mover active, "
            "or set turn_based = False."
        )
    restarted = (info.done & env.traits.auto_resets) | info.get("inner_done", False)
    for agent in env.agents:
        if before and np.any(of(agent, info.alive) & ~of(agent, before.alive) & ~restarted):
            raise ContractError(
                f"info.alive[{agent!r}] turns True again {when}. Keep it False until the episode "
                "ends; for an agent that only sits out a turn, use info.active."
            )
