"""Giving the keys in a state new values."""

from collections.abc import Collection, Iterator
from typing import Any

import jax
import numpy as np

from enfold._base import Key, as_key, is_key, is_legacy_key
from enfold._base.contents import is_ours
from enfold._base.keys import for_each_key
from enfold.core.environment import State
from enfold.core.info import Info
from enfold.core.state import (
    AutoResetState,
    HostState,
    KeyBits,
    RandomizeState,
    WrappedState,
    find_states,
)
from enfold.struct import copy_with

# Classes of states whose uint32 arrays are known to be no keys.
KEYLESS: set[type] = {Info, KeyBits, HostState}

Names = Collection[str] | None


def reseed(state: State, key: Key, *, legacy_keys: Names = None) -> State:
    """Give a state new randomness, and leave the rest of it as it is.

    A state holds the keys that its future is drawn from, so simulations from one state all see
    the outcomes that the real episode will have. Reseed it before each simulated step or rollout.

    This renews the keys of the environment, of its wrappers and of later episodes. What has been
    drawn already, such as the episode's parameters or a shuffled deck, stays.

    Args:
        state: A state of any stack in JAX, or a pytree of states.
        key: One key; or one for each entry of the state's leading axes.
        legacy_keys: The names of the fields that hold keys from `jax.random.PRNGKey`. By default
            those are `...key` and `...rng`, and any other pair of uint32 is an error.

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
    _refuse_unclear(state, legacy_keys, "reseed")
    return _reseed(state, key, legacy_keys)


def _reseed(state: State, key: Key, names: Names) -> State:
    def stops(node: Any) -> bool:
        return isinstance(node, KeyBits | RandomizeState | AutoResetState)

    def renew(index: int, path: Any, node: Any) -> Any:
        if not (stops(node) or _holds_key(path, node, names)):
            return node
        own = for_each_key(lambda one: jax.random.fold_in(one, index), key)
        if isinstance(node, KeyBits):
            return copy_with(node, data=_new_like(own, node.data))
        if not stops(node):
            return _new_like(own, node)
        # A key among the drawn parameters, or in the last episode's Info, is not of the future.
        live = {name: x for name, x in vars(node).items() if name in ("inner_state", "key")}
        return copy_with(node, **_reseed(live, own, names))

    nodes, structure = jax.tree.flatten_with_path(state, is_leaf=stops)
    return jax.tree.unflatten(structure, [renew(i, *item) for i, item in enumerate(nodes)])


def renew_keys(key: Key, state: State, names: Names) -> State:
    """One instance's state, with a new value for every key in it."""
    _refuse_unclear(state, names, "StateInjectionWrapper")
    leaves = [
        _new_like(jax.random.fold_in(key, i), leaf) if _holds_key(path, leaf, names) else leaf
        for i, (path, leaf) in enumerate(jax.tree.leaves_with_path(state))
    ]
    return jax.tree.unflatten(jax.tree.structure(state), leaves)


def _field(path: Any) -> str:
    return jax.tree_util.keystr(path[-1:], simple=True)


def _holds_key(path: Any, leaf: Any, names: Names) -> bool:
    if not is_legacy_key(leaf):
        return is_key(leaf)
    return _field(path).lower().endswith(("key", "rng")) if names is None else _field(path) in names


def _refuse_unclear(state: State, names: Names, taker: str) -> None:
    """A legacy key is a pair of integers, so only the caller can tell it from other data."""
    leaves = [(path, x) for path, x in jax.tree.leaves_with_path(state) if is_legacy_key(x)]
    if names is not None:
        found = {_field(path) for path, _ in leaves}
        if isinstance(names, str) or not found >= set(names):
            raise ValueError(f"legacy_keys must be a list from {sorted(found)}, got {names!r}.")
    elif (name := next(_unclear(state), None)) is not None:
        usual = sorted({_field(path) for path, x in leaves if _holds_key(path, x, None)})
        raise ValueError(
            f"The field {name!r} of the state may hold a key or plain integers. Give {taker} the "
            f"fields that hold keys, as in legacy_keys={[*usual, name]} or legacy_keys={usual}; "
            "or make the keys with jax.random.key."
        )


def _unclear(state: State) -> Iterator[str]:
    known = tuple(KEYLESS)
    for path, node in jax.tree.leaves_with_path(state, lambda x: isinstance(x, known) or _ours(x)):
        if _ours(node):
            yield from _unclear(node.inner_state)
        elif is_legacy_key(node) and node.shape[-1] == 2 and not _holds_key(path, node, None):
            yield _field(path)


def _ours(node: Any) -> bool:
    """Whether a node is enfold's own, with no user's values beside the inner state."""
    return isinstance(node, WrappedState) and is_ours(type(node)) and not hasattr(node, "own")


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
