"""The one convention for policies.

A policy is `policy(key, info) -> action`. Given a `carry`, it is recurrent:
`policy(carry, key, info) -> (carry, action)`. None plays random legal actions. A policy that is a
pytree, such as `jax.tree_util.Partial(fn, params)`, takes new parameters without recompiling.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from enfold._base import Key, PyTree, fix_dtypes, mismatch, summarize
from enfold.core import Environment, Info, call
from enfold.core.info import like_stored

Policy: TypeAlias = Callable[..., Any] | None


def random_action(env: Environment, key: Key, mask: PyTree) -> PyTree:
    """A uniformly drawn action, which is legal if there is a `mask`."""
    space = env.action_space
    return space.sample(key) if mask is None else space.sample(key, mask)


def act(
    env: Environment, policy: Policy, carry: PyTree, key: Key, info: Info
) -> tuple[PyTree, PyTree]:
    """Ask a policy for its next carry and its action."""
    if policy is None:
        return carry, random_action(env, key, info.get("action_mask"))
    if not callable(policy):
        raise TypeError(f"A policy is a function of (key, info), or None; got {summarize(policy)}.")
    if carry is None:
        return None, policy(key, info)
    result = policy(carry, key, info)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError("With a carry, policy(carry, key, info) must return (carry, action).")
    return result


def take_turn(env: Environment, policy: Policy, key: Key, before: Any) -> tuple[Any, PyTree]:
    """Act and step, as a loop's body: from `(state, info, carry)` to the next, and the action."""
    state, info, carry = before
    carry, action = act(env, policy, carry, key, info)
    state, result = call(env, "step", state, action)
    after = state, like_stored(result, info), fix_dtypes(carry)
    for name, old, new in zip(("state", "info", "carry"), before, after, strict=True):
        if problem := mismatch(old, new, name, ("the start", "a step")):
            raise TypeError(f"Cannot loop: {problem}. Give both the same fields and types.")
    return after, action
