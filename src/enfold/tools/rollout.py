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
    call_compiled,
    check_count,
    check_fits,
    fix_dtypes,
    size_of,
)
from enfold.core import Environment, Info, State, call, check_environment
from enfold.core.info import as_info
from enfold.tools.policies import Policy, take_turn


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


class Rollout(NamedTuple):
    """Where a rollout ended, and what it kept.

    Attributes:
        state: The last state.
        info: The last Info.
        carry: A recurrent policy's last carry.
        steps: What `keep` returned, with time as the first axis.
    """

    state: State
    info: Info
    carry: PyTree
    steps: PyTree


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
) -> Rollout:
    """Run `policy` in `env` for `num_steps` steps, as one compiled loop.

    Calls with the same functions and shapes share a compilation. Episodes restart only if `env`
    auto-resets.

    Args:
        env: Any environment or stack.
        policy: `policy(key, info) -> action`, or None for random legal actions. It may return
            `(action, extras)`, which the default `keep` stores as `steps.extras`.
        key: Seeds the policy and, without `start`, the environment.
        num_steps: How many steps each instance takes.
        keep: `keep(info, action, result)` gives what to keep of a step, from the Info that the
            policy saw and the one that followed. A fourth argument, if it has one, gets the
            policy's extras. None keeps nothing.
        start: An earlier `Rollout` to go on from, or the `(state, info)` of `init` or `step`.
            Pass a new `key` with it, or the policy draws the same numbers again.
        carry: Makes the policy recurrent: `policy(carry, key, info) -> (carry, action)`. By
            default, it is the carry of `start`.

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
        start = start.state, start.info
    if start is not None:
        info = as_info(start[1]) if isinstance(start, tuple) and len(start) == 2 else None
        if info is None:
            raise TypeError(
                "start must be an earlier Rollout, or (state, info): the policy needs the Info too."
            )
        start = start[0], info
    return call_compiled(_run, (env, policy, keep, int(num_steps)), as_key(key), start, carry)


def _run(setup: tuple[Any, ...], key: Key, start: Any, carry: PyTree) -> Rollout:
    env, policy, keep, num_steps = setup
    init_key, policy_key = jax.random.split(key)
    before = fix_dtypes((*(call(env, "init", init_key) if start is None else start), carry))

    def step(loop: Any, _: None) -> tuple[Any, PyTree]:
        before, time = loop
        after, action, extras = take_turn(env, policy, jax.random.fold_in(policy_key, time), before)
        kept = None if keep is None else _kept(keep, (before[1], action, after[1]), extras)
        check_fits(
            size_of(before) + size_of(after) + num_steps * size_of(kept),
            f"A rollout of {num_steps:,} steps",
            "Keep less with keep=, use a smaller batch, or go on in pieces with start=.",
        )
        return (after, time + 1), kept

    (after, _), steps = jax.lax.scan(step, (before, jnp.uint32(0)), length=num_steps)
    return Rollout(*after, steps)  # type: ignore[call-arg]


def _kept(keep: Callable[..., PyTree], step: tuple[PyTree, ...], extras: PyTree) -> PyTree:
    """Call `keep`, with the policy's extras if there are any and it takes them."""
    if extras is not None:
        try:
            inspect.signature(keep).bind(*step, extras)
        except TypeError:
            extras = None
    return fix_dtypes(keep(*step) if extras is None else keep(*step, extras))
