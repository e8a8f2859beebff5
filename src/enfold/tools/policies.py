"""The one convention for policies.

A policy is `policy(key, info) -> action`. Given a `carry`, it is recurrent:
`policy(carry, key, info) -> (carry, action)`. None plays random legal actions. A policy that is a
pytree, such as `jax.tree_util.Partial(fn, params)`, takes new parameters without recompiling.
In place of the action, a policy may give `(action, extras)`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from enfold._base import Key, PyTree, fix_dtypes, mismatch, summarize
from enfold.core import Environment, Info, call, conform
from enfold.core.info import like_stored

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
    """A pair is an action and extras unless the pair itself is an action."""
    if type(given) is not tuple or len(given) != 2:
        return given, None
    space = env.action_space

    def is_action(value: PyTree) -> bool:
        try:
            conform(value, space)
        except (TypeError, ValueError):
            return False
        return True

    # Where neither fits, the error should be about the likelier one.
    has_extras = is_action(given[0]) if type(space.template) is tuple else not is_action(given)
    return given if has_extras else (given, None)


def take_turn(
    env: Environment, policy: Policy, key: Key, before: Any
) -> tuple[Any, PyTree, PyTree]:
    """Act and step from `(state, info, carry)`. Gives the next three, the action and the extras."""
    state, info, carry = before
    carry, action, extras = act(env, policy, carry, key, info)
    state, result = call(env, "step", state, action)
    after = state, like_stored(result, info), fix_dtypes(carry)
    for name, old, new in zip(("state", "info", "carry"), before, after, strict=True):
        if problem := mismatch(old, new, name, ("the start", "a step")):
            raise TypeError(f"Cannot loop: {problem}. Give both the same fields and types.")
    return after, action, extras
