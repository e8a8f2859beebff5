"""The one convention for policies.

A policy is `policy(key, info) -> action`. Given a `carry`, it is recurrent:
`policy(carry, key, info) -> (carry, action)`. None plays random legal actions. In place of the
action, a policy may give `(action, extras)`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from enfold._base import Key, PyTree, fix_dtypes, instance_keys, mismatch, summarize, zeros_like
from enfold._base.contents import is_fixed
from enfold._base.keys import base_key, episode_key, for_each_key
from enfold._compiler.entry import fast_path
from enfold._compiler.reading import depends_on_later_arguments
from enfold._engine import stepping
from enfold._engine.extras import observed_extras
from enfold.core import Environment, Info, Result, State, call, conform
from enfold.core.backend import noted
from enfold.core.compiling import call_cached
from enfold.core.info import across_reset, like_stored
from enfold.core.state import find_states
from enfold.struct import copy_with
from enfold.wrappers.multitask import all_wrappers
from enfold.wrappers.normalization import (
    NormalizationWrapper,
    RewardNormalizationState,
    RewardNormalizationWrapper,
)
from enfold.wrappers.observations import ObserveHistoryWrapper

Policy: TypeAlias = Callable[..., Any] | None


def random_action(env: Environment, key: Key, mask: PyTree) -> PyTree:
    """A uniformly drawn action, which is legal if there is a `mask`."""
    space = env.action_space
    return space.sample(key) if mask is None else space.sample(key, mask)


def act(
    env: Environment, policy: Policy, carry: PyTree, key: Key, info: Info
) -> tuple[PyTree, PyTree, PyTree]:
    """Ask a policy for its next carry, its action, and its extras or None."""
    if policy is None:
        return carry, random_action(env, key, info.get("action_mask")), None
    if not callable(policy):
        raise TypeError(f"A policy is a function of (key, info), or None; got {summarize(policy)}.")
    if carry is None:
        return None, *_action_and_extras(env, policy(key, info))
    result = policy(carry, key, info)
    if not (isinstance(result, tuple) and len(result) in (2, 3)):
        raise TypeError(
            "With a carry, policy(carry, key, info) must return (carry, action), or "
            "(carry, action, extras)."
        )
    return result if len(result) == 3 else (result[0], *_action_and_extras(env, result[1]))


def _action_and_extras(env: Environment, given: PyTree) -> tuple[PyTree, PyTree]:
    """A pair is an action and extras if its first part is an action, and the whole is then none."""
    if type(given) is not tuple or len(given) != 2:
        return given, None
    problems = []
    for action, extras in (given, (given, None)):
        try:
            conform(action, env.action_space)
        except (TypeError, ValueError) as error:
            problems.append(error)
        else:
            return action, extras
    raise type(problems[0])(
        f"The policy returned a pair. As (action, extras): {problems[0]} "
        f"As one action: {problems[1]}"
    )


def begin(env: Environment, key: Key, state: State = None) -> Result:
    """`init` or, given a state, `reset`."""
    return call_cached(_begin, env, key, state)


def _begin(env: Environment, key: Key, state: State) -> Result:
    return call(env, "init", key) if state is None else call(env, "reset", key, state)


def _step(env: Environment, state: State, action: PyTree) -> Result:
    return call(env, "step", state, action)


def restarted(env: Environment, key: Key, time: ArrayLike, before: Any) -> Any:
    """`(state, info, carry)` as an auto-reset would have left the first two."""
    if env.traits.auto_resets:
        return before
    return *call_cached(_restart, env, key, time, *before[:2]), before[2]


def _restart(env: Environment, key: Key, time: jax.Array, state: State, last: Info) -> Result:
    bases = instance_keys(base_key(key), env.batch_shape)
    keys = for_each_key(lambda base: episode_key(base, jnp.uint32(time)), bases)
    state, first = stepping.start_where(env, last.done, keys, state, last)
    return state, across_reset(last, first, observed_extras(env))


def take_turn(
    env: Environment, policy: Policy, key: Key, before: Any
) -> tuple[Any, PyTree, PyTree]:
    """Act and step from `(state, info, carry)`. Gives the next three, the action and the extras."""
    state, info, carry = before
    carry, action, extras = act(env, policy, carry, key, info)
    state, result = call_cached(_step, env, state, conform(action, env.action_space))
    after = state, like_stored(result, info), fix_dtypes(carry)
    for name, old, new in zip(("state", "info", "carry"), before, after, strict=True):
        if problem := mismatch(old, new, name, ("the start", "a step")):
            raise TypeError(f"Cannot loop: {problem}. Give both the same fields and types.")
    return after, action, extras


def reads(fn: Callable[[Key, Info], PyTree], info: Info, *fields: str) -> bool:
    """Whether `fn(key, info)` depends on some fields of the Info."""

    def result(key: Key, values: dict[str, PyTree]) -> PyTree:
        return fn(key, copy_with(zeros_like(info), **values))

    values = {name: info.get(name) for name in fields}
    traced = jax.jit(result).trace(jax.eval_shape(jax.random.key, 0), values)
    return depends_on_later_arguments(traced)


def check_frozen(env: Environment, policy: Policy, carry: PyTree, tool: str) -> None:
    """Refuse to show a trained policy what a normaliser makes from statistics that still run."""
    stack = list(all_wrappers(env))
    running = [x for x in stack if isinstance(x, NormalizationWrapper) and x.frozen is None]
    if policy is None or not running:
        return
    seen = [x for x in running if not isinstance(x, RewardNormalizationWrapper)]
    if not (seen or any(isinstance(x, ObserveHistoryWrapper) for x in stack)):
        state, info = jax.eval_shape(lambda: begin(env, jax.random.key(0)))

        def respond(key: Key, info: Info) -> PyTree:
            return act(env, policy, carry, key, info)[:2]

        # Of enfold's own wrappers, only `ObserveHistoryWrapper` shows the reward in another field.
        is_known = all(is_fixed(copy_with(x, env=None)) for x in stack)
        if not reads(respond, info, "reward") and (is_known or not _shows(env, respond, state)):
            return
    raise ValueError(
        f"{type((seen or running)[0]).__name__} is not frozen, so the policy would not see what it "
        f"was trained on. Write {tool}(enfold.freeze(env, trained_state), ...)."
    )


def _shows(env: Environment, respond: Callable[[Key, Info], PyTree], shapes: State) -> bool:
    """Whether a reward normaliser's statistics ever reach `obs`, or what a policy makes of it."""
    env, action = noted(env, "xla"), zeros_like(env.action_space.template)
    leaves, structure = jax.tree.flatten(shapes)
    own = jax.tree.leaves([x.statistics for x in find_states(shapes, RewardNormalizationState)])
    statistics = {i: x for i, x in enumerate(leaves) if id(x) in map(id, own)}

    def play(key: Key, statistics: dict[int, jax.Array]) -> PyTree:
        def step(state: State, _: None) -> tuple[State, PyTree]:
            state, info = call(env, "step", state, action)
            return state, (info.obs, respond(key, info))

        state = [statistics.get(i, x) for i, x in enumerate(zeros_like(leaves))]
        return jax.lax.scan(step, jax.tree.unflatten(structure, state), length=2)[1]

    with fast_path(False):  # A sparse reset does not show which result needs which argument.
        traced = jax.jit(play).trace(jax.eval_shape(jax.random.key, 0), statistics)
    return depends_on_later_arguments(traced)
