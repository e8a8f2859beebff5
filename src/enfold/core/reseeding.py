"""Giving the keys in a state new values."""

from typing import Any

import jax
import numpy as np

from enfold._base import Key, as_key, is_key, is_legacy_key, named_leaves
from enfold._base.keys import for_each_key
from enfold.core.environment import State
from enfold.core.state import AutoResetState, HostState, KeyBits, RandomizeState, find_states
from enfold.struct import copy_with


def reseed(state: State, key: Key) -> State:
    """Give a state new randomness, and leave the rest of it as it is.

    A state holds the keys that its future is drawn from, so simulations from one state all see
    the outcomes that the real episode will have. Reseed it before each simulated step or rollout.

    This renews every typed key, and every legacy key in a field named `...key` or `...rng`: those
    of the environment, of its wrappers and of later episodes. What has been drawn already, such as
    the episode's parameters or a shuffled deck, stays.

    Args:
        state: A state of any stack in JAX, or a pytree of states.
        key: One key; or one for each entry of the state's leading axes.

    Returns:
        The state, in which each instance has keys of its own.

    Example:
        >>> env = enfold.ActionNoiseWrapper(enfold.create("enfold::Pendulum-v1"), 0.5)
        >>> state, info = env.init(jax.random.key(0))
        >>> other = enfold.reseed(state, jax.random.key(1))
        >>> a, b = (env.step(x, jnp.zeros(1))[1].obs for x in (state, other))
        >>> bool((a == b).all())
        False
    """
    if not is_key(key) and not is_legacy_key(key) and (is_key(state) or is_legacy_key(state)):
        raise TypeError("The arguments of reseed are swapped: write reseed(state, key).")
    key = as_key(key)
    if find_states(state, HostState):
        raise ValueError(
            "An environment on the host keeps its randomness outside the state, so the state "
            "cannot be reseeded. Start it anew with reset(key, state)."
        )
    return _reseed(state, key)


def _reseed(state: State, key: Key) -> State:
    def stops(node: Any) -> bool:
        return isinstance(node, KeyBits | RandomizeState | AutoResetState)

    def renew(index: int, path: Any, node: Any) -> Any:
        if not (stops(node) or _holds_key(jax.tree_util.keystr(path), node)):
            return node
        own = for_each_key(lambda one: jax.random.fold_in(one, index), key)
        if isinstance(node, KeyBits):
            return copy_with(node, data=_new_like(own, node.data))
        if not stops(node):
            return _new_like(own, node)
        # A key among the drawn parameters, or in the last episode's Info, is not of the future.
        live = {name: x for name, x in vars(node).items() if name in ("inner_state", "key")}
        return copy_with(node, **_reseed(live, own))

    nodes, structure = jax.tree.flatten_with_path(state, is_leaf=stops)
    return jax.tree.unflatten(structure, [renew(i, *item) for i, item in enumerate(nodes)])


def renew_keys(key: Key, state: State) -> State:
    """One instance's state, with a new value for every key in it."""
    leaves = [
        _new_like(jax.random.fold_in(key, i), leaf) if _holds_key(name, leaf) else leaf
        for i, (name, leaf) in enumerate(named_leaves(state).items())
    ]
    return jax.tree.unflatten(jax.tree.structure(state), leaves)


def _holds_key(name: str, leaf: Any) -> bool:
    is_named = name.rstrip("']").lower().endswith(("key", "rng"))
    return is_key(leaf) or (is_named and is_legacy_key(leaf))


def _new_like(key: Key, leaf: Any) -> jax.Array:
    """New keys of the shape and kind of `leaf`, which has the axes of `key` first."""
    shape = (jax.random.key_data(leaf) if is_key(leaf) else leaf).shape
    if shape[:-1][: key.ndim] != key.shape:
        raise ValueError(
            f"Got keys of shape {key.shape} for a state with keys of shape {shape[:-1]}. "
            "Pass one key, or one per instance."
        )
    data = for_each_key(lambda one: jax.random.bits(one, shape[key.ndim :], np.uint32), key)
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf)) if is_key(leaf) else data
