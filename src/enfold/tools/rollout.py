"""A compiled loop of a policy in an environment."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from enfold._base import (
    Key,
    PyTree,
    as_key,
    check_count,
    check_fits,
    fix_dtypes,
    is_key,
    select,
    size_of,
    summarize,
)
from enfold.core import Environment, Info, State, check_environment
from enfold.core.compiling import call_compiled
from enfold.core.info import as_info
from enfold.struct import with_pickled_keys
from enfold.tools.policies import Policy, act, begin, reads, restarted, take_turn


class Transition(NamedTuple):
    """One step, as a learner needs it. `next_obs` is the true successor, also at an episode end.

    Attributes:
        obs: What the policy saw.
        action: What it did.
        reward: The step's reward.
        terminated: Whether the task ended.
        truncated: Whether a time limit ended the episode.
        next_obs: The observation that the action led to.
    """

    obs: PyTree
    action: PyTree
    reward: PyTree
    terminated: jax.Array
    truncated: jax.Array
    next_obs: PyTree


class TransitionWithExtras(NamedTuple):
    """A `Transition`, and what the policy handed back beside its action.

    Attributes:
        obs: What the policy saw.
        action: What it did.
        reward: The step's reward.
        terminated: Whether the task ended.
        truncated: Whether a time limit ended the episode.
        next_obs: The observation that the action led to.
        extras: The policy's extras, such as log-probabilities and values.
    """

    obs: PyTree
    action: PyTree
    reward: PyTree
    terminated: jax.Array
    truncated: jax.Array
    next_obs: PyTree
    extras: PyTree


class _Ending(NamedTuple):
    state: State
    info: Info
    carry: PyTree
    steps: PyTree


class Rollout(_Ending):
    """Where a rollout ended, and what it kept: a named tuple.

    Attributes:
        state: The last state.
        info: The last Info.
        carry: A recurrent policy's last carry.
        steps: What `keep` returned, with time as the first axis.
    """

    reset_carry: PyTree = None  # for a rollout that goes on from this one; no part of the pytree

    def __reduce__(self) -> tuple[Any, ...]:
        return Rollout, with_pickled_keys(tuple(self)), with_pickled_keys(vars(self))

    def __copy__(self) -> "Rollout":
        return self


def keep_transition(
    info: Info, action: PyTree, result: Info, extras: PyTree = None
) -> Transition | TransitionWithExtras:
    """What `rollout` keeps by default."""
    step = Transition(
        info.obs, action, result.reward, result.terminated, result.truncated, result.next_obs
    )
    return step if extras is None else TransitionWithExtras(*step, extras)


def rollout(
    env: Environment,
    policy: Policy,
    key: Key,
    num_steps: int,
    *,
    keep: Callable[..., PyTree] | None = keep_transition,
    start: Rollout | tuple[State, Info] | None = None,
    carry: PyTree = None,
    reset_carry: PyTree = None,
) -> Rollout:
    """Run `policy` in `env` for `num_steps` steps, as one compiled loop.

    A new episode follows each one that ends, with or without an auto-reset in `env`.

    Args:
        env: Any environment or stack.
        policy: `policy(key, info) -> action`, or None for random legal actions. It may return
            `(action, extras)`, which the default `keep` stores as `steps.extras`.
        key: Seeds the policy and the environment.
        num_steps: How many steps each instance takes.
        keep: `keep(info, action, result)` gives what to keep of a step, from the Info that the
            policy saw and the one that followed. A fourth argument, if it has one, gets the
            policy's extras. None keeps nothing.
        start: An earlier `Rollout` to go on from, or the `(state, info)` of `init` or `step`.
        carry: Makes the policy recurrent: `policy(carry, key, info) -> (carry, action)`. By
            default, it is the carry of `start`.
        reset_carry: The carry that each new episode starts from; by default, the first one. False
            keeps the carry across episodes. So does a policy that updates it from `info.done`.

    Returns:
        A `Rollout`.

    Example:
        >>> env = enfold.create("enfold::CartPole-v1")
        >>> enfold.rollout(env, None, jax.random.key(0), 5).steps.obs.shape
        (5, 4)
    """
    check_count("num_steps", num_steps)
    check_environment(env, "rollout")
    if isinstance(start, Rollout):
        carry = start.carry if carry is None else carry
        reset_carry = start.reset_carry if reset_carry is None else reset_carry
        start = start.state, start.info
    elif start is None and reset_carry is None:
        reset_carry = carry
    if start is not None:
        info = as_info(start[1]) if isinstance(start, tuple) and len(start) == 2 else None
        if info is None:
            raise TypeError(
                "start must be an earlier Rollout, or (state, info): the policy needs the Info too."
            )
        start = start[0], info
    setup = env, policy, keep, int(num_steps), reset_carry is False
    first = None if reset_carry is False else reset_carry
    run = call_compiled(_run, setup, as_key(key), start, carry, first)
    run.reset_carry = reset_carry
    return run


def _run(setup: tuple[Any, ...], key: Key, start: Any, carry: PyTree, first: PyTree) -> Rollout:
    env, policy, keep, num_steps, keeps_carry = setup
    init_key, policy_key = jax.random.split(key)
    before = fix_dtypes((*(begin(env, init_key) if start is None else start), carry))

    def next_carry(key: Key, info: Info) -> PyTree:
        return act(env, policy, before[2], key, info)[0]

    keeps_carry = keeps_carry or carry is None or policy is None
    keeps_carry = keeps_carry or reads(next_carry, before[1], "terminated", "truncated")

    def step(loop: Any, _: None) -> tuple[Any, PyTree]:
        before, time = loop
        state, info, carry = restarted(env, init_key, time, before)
        before = state, info, carry if keeps_carry else _cleared(info.done, first, carry)
        after, action, extras = take_turn(env, policy, jax.random.fold_in(policy_key, time), before)
        kept = None if keep is None else _kept(keep, (info, action, after[1]), extras)
        check_fits(
            size_of(before) + size_of(after) + num_steps * size_of(kept),
            f"A rollout of {num_steps:,} steps",
            "Keep less with keep=, use a smaller batch, or go on in pieces with start=.",
        )
        return (after, time + 1), kept

    (after, _), steps = jax.lax.scan(step, (before, jnp.uint32(0)), length=num_steps)
    return Rollout(*after, steps)  # type: ignore[call-arg]


def _cleared(done: jax.Array, first: PyTree, carry: PyTree) -> PyTree:
    """`first` where an episode has ended. Keys go on, and so does a scalar that a batch shares."""
    remedy = "reset_carry=False, or clear it in the policy where info.done is True."
    if first is None:
        raise ValueError(
            "The policy's carry would pass from one episode to the next. Pass the carry that an "
            f"episode starts from as reset_carry, or {remedy}"
        )

    def clear(new: Any, old: jax.Array) -> jax.Array:
        if is_key(old) or old.ndim < done.ndim:
            return old
        if old.shape[: done.ndim] != done.shape:
            raise ValueError(
                f"The carry has an array {summarize(old)}, which does not start with the batch's "
                f"axes {done.shape}, so rollout cannot clear it for one instance. Pass {remedy}"
            )
        return select(done, jnp.full_like(old, new), old)

    return jax.tree.map(clear, first, carry)


def _kept(keep: Callable[..., PyTree], step: tuple[PyTree, ...], extras: PyTree) -> PyTree:
    """Call `keep`, with the policy's extras if there are any and it takes them."""
    if extras is not None:
        try:
            inspect.signature(keep).bind(*step, extras)
        except TypeError:
            extras = None
    return fix_dtypes(keep(*step) if extras is None else keep(*step, extras))
