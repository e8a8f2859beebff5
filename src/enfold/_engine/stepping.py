"""Running a stack of wrappers over batches and episode boundaries.

No wrapper sees an Info that mixes two episodes. `advance` goes down the stack with the action and
comes up with the Info. Then, for the instances that ended, `start` does the same for a new episode.
Only the outermost call joins the two Infos and keeps `final`, so a wrapper gives the same results
on either side of auto-reset, and its start hook runs sparsely too.

A layer whose instances share state (a normaliser over a batch, a pool) needs both Infos of the
whole batch at once. From there outward, `transition` brings up the pair, and hooks run on every
instance. Everywhere else, a function that is `instancewise` gets the stack of one instance.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp

from enfold._base import (
    Key,
    PyTree,
    instance_keys,
    is_key,
    is_traced,
    mismatch,
    select,
    size_of,
    zeros_like,
)
from enfold._base.contents import is_fixed
from enfold._base.keys import episode_key
from enfold._compiler.entry import apply_where
from enfold._compiler.versions import copies
from enfold._engine.extras import observed_extras
from enfold._engine.layer import Crossing, layer_of, own_traits
from enfold._engine.lifting import instancewise, is_separable, over_batch
from enfold._engine.once import call_once
from enfold.core import (
    AutoResetState,
    Environment,
    Fresh,
    Info,
    Result,
    State,
    WrapperHooks,
    wrappers_of,
)
from enfold.core.compiling import call_compiled
from enfold.core.info import across_reset, like_stored
from enfold.core.state import edit_state, find_states
from enfold.core.wrapper import defines
from enfold.struct import copy_with

Timing: TypeAlias = Literal["SameStep", "NextStep", "Disabled"]

_SMALL_FINAL = 256  # bytes for each instance


def begin(wrapper: WrapperHooks, key: Key, state: State) -> Result:
    """A wrapper's public `init` and `reset`."""
    run = _start if wrapper.batch_shape else _start_layer  # An override may have called this.
    run = _start_with_final if wrapper.traits.auto_resets else run
    return _ready_for_donation(*run(wrapper, _keys_for(wrapper, key), state))


def step(wrapper: WrapperHooks, state: State, action: PyTree) -> Result:
    """A wrapper's public `step`."""
    if wrapper.traits.auto_resets:
        return call_compiled(_step_and_reset, wrapper, state, action)
    run = advance if wrapper.batch_shape else _advance_layer  # An override may have called this.
    if wrapper.batch_shape and is_fixed(wrapper):
        run = functools.partial(call_compiled, run)
    return _ready_for_donation(*run(wrapper, state, action))


def start(env: Environment, key: Key | None, state: State) -> Result:
    """Begin an episode: the first if `state` is `Fresh`, an automatic one if `key` is None."""
    return _start(env, key if key is None else _keys_for(env, key), state)


@instancewise
def advance(env: Environment, state: State, action: PyTree) -> Result:
    """Make a transition, and reset nothing."""
    if _has_layer(env):
        return _advance_layer(env, state, action)
    return call_once(env, "step", state, action)


@instancewise
def transition(env: Environment, state: State, action: PyTree) -> Crossing:
    """Step an auto-resetting stack. Gives the state, the step's Info, and the Info to act on next.

    The last of these is the new episode's first Info where one ended, and the step's elsewhere.
    """
    if env.traits.shares_state:
        layer = layer_of(env)
        with scope(env):
            state, last, first = layer.transition(state, action)
            return state, layer.normalize(state, last), layer.normalize(state, first)
    state, last = advance(env, state, action)
    state, first = reset_where(env, last.done, functools.partial(restart, env), state, last)
    return state, last, first


def cross(
    env: Environment, state: State, action: PyTree, timing: Timing, ended: PyTree = None
) -> Crossing:
    """As `transition`, for a caller that says when the next episode starts.

    In "NextStep", an instance that has `ended` restarts in place of the step.
    """
    if timing == "SameStep" and env.traits.auto_resets:
        return transition(env, state, action)
    if timing == "NextStep":
        state, info = _advance_or_restart(env, state, action, ended)
    else:
        state, info = advance(env, state, action)
    return state, info, info


@instancewise
def _advance_or_restart(env: Environment, state: State, action: PyTree, ended: jax.Array) -> Result:
    def start_next(_: State, info: Info) -> Result:
        # From the state before the step, so that lasting state misses the unused action.
        fresh, first = restart(env, state, info)
        outcome = {name: first.get(name) for name in ("reward", "terminated", "truncated")}
        return fresh, first.update(**zeros_like(outcome))

    return reset_where(env, ended, start_next, *advance(env, state, action))


@functools.partial(instancewise, starts=True)
def start_again(env: Environment, key: Key, seeded: jax.Array, state: State) -> Result:
    """Reset an auto-resetting stack on request: from `key` where `seeded`, else from its own."""
    before = find_states(state, AutoResetState)[0]
    if env.batch_shape:  # Instances that share state cannot begin an automatic episode at will.
        own = jax.vmap(jax.random.fold_in)(before.key, before.episodes | jnp.uint32(1 << 30))
    else:
        own = episode_key(before.key, before.episodes)

    def renewed(new: jax.Array, old: jax.Array) -> jax.Array:
        return select(seeded, new, old) if is_key(old) and old.shape == key.shape else old

    def counted(node: AutoResetState) -> AutoResetState:
        episodes = select(seeded, node.episodes, before.episodes + 1)
        return copy_with(node, key=select(seeded, node.key, before.key), episodes=episodes)

    if any(defines(x, "init_state") for x in wrappers_of(env)) and not env.traits.on_host:
        # A key that a wrapper keeps between episodes is not learnt, so the seed decides it too.
        state = jax.tree.map(renewed, start(env, key, Fresh())[0], state)
    fresh, info = start(env, select(seeded, key, own), state)
    check_boundary(state, fresh, "state")
    return fresh if env.batch_shape else edit_state(fresh, AutoResetState, counted), info


@functools.partial(instancewise, starts=True)
def start_where(env: Environment, mask: jax.Array, key: Key, state: State, other: Info) -> Result:
    """In a stack that does not auto-reset, begin new episodes where `mask` holds.

    Each instance has a key. Elsewhere, the state stays, and the Info is the `other`.
    """
    if env.traits.shares_state:
        with scope(env):
            state, first = layer_of(env).start_where(mask, key, state)
        return state, select(mask, like_stored(first, other), other)

    def begun(state: State, other: Info, key: Key) -> tuple[State, Info, Key]:
        return *restart(env, state, other, key), key

    return apply_where(_scalar(mask), begun, (state, other, key))[:2]


def restart(env: Environment, state: State, last: Info, key: Key | None = None) -> Result:
    """Begin the episode after the one that `last` ended."""
    fresh, first = start(env, key, state)
    first = like_stored(first, last)
    check_boundary(state, fresh, "state")
    check_boundary(last, first, "info")
    return fresh, first


def reset_where(
    env: Environment, mask: jax.Array, fn: Callable[..., PyTree], *args: PyTree
) -> PyTree:
    """`apply_where`, with the strategy and chunk size of the stack's auto-reset."""
    resetter = next(wrapper for wrapper in wrappers_of(env) if own_traits(wrapper).auto_resets)
    return apply_where(_scalar(mask), fn, args, resetter.strategy, resetter.chunk_size)


def _scalar(flag: jax.Array) -> jax.Array:
    if flag.shape:
        raise ValueError(
            f"The end flags of one instance have shape {flag.shape}. Give one terminated "
            "and one truncated flag for the episode, and batch with VmapWrapper."
        )
    return flag


def check_boundary(stepped: PyTree, started: PyTree, root: str) -> None:
    """Refuse a step and a start whose results cannot take each other's place."""
    if problem := mismatch(stepped, started, root, ("step", "init or reset")):
        raise TypeError(
            f"Cannot auto-reset: {problem}. Make init, reset and step return the same fields, "
            "shapes and dtypes."
        )


def scope(env: Environment) -> contextlib.AbstractContextManager[None]:
    """Name the operations of a layer after its class, for profiles."""
    return jax.named_scope(type(env).__name__)


@functools.partial(instancewise, starts=True)
def _start_with_final(wrapper: WrapperHooks, key: Key, state: State) -> Result:
    if not isinstance(state, Fresh):
        state, final = _take_final(state)
        return _with_final(*_start_layer(wrapper, key, state), final)
    state, info = _start_layer(wrapper, key, state)
    if not wrapper.batch_shape:
        return _with_final(state, info, zeros_like(info))
    # Made in the batch, the zeros are sharded as every later `final` is.
    return _with_final(state, info, over_batch(wrapper, lambda _, one: zeros_like(one), info))


@instancewise
def _step_and_reset(env: Environment, state: State, action: PyTree) -> Result:
    (state, final), observed = _take_final(state), observed_extras(env)
    if env.traits.shares_state:
        layer = layer_of(env)
        with scope(env):
            state, last, first = layer.transition(state, action)
            last, first = like_stored(last, final), like_stored(first, final)
            info = across_reset(
                layer.normalize(state, last), layer.normalize(state, first), observed
            )
            return _with_final(state, info, _keep_final(env, state, last, final))

    def roll_over(state: State, last: Info, _: Info) -> Crossing:
        state, first = restart(env, state, last)
        return state, across_reset(last, first, observed), last

    state, last = advance(env, state, action)
    last = like_stored(last, final)
    check_boundary(last, final, "info")
    return _with_final(*reset_where(env, last.done, roll_over, state, last, final))


def _keep_final(env: Environment, state: State, last: Info, final: Info) -> Info:
    """The new `final`. Large ones are normalised and copied only where an episode ended."""
    if size_of(final) <= _SMALL_FINAL * last.done.size:
        return select(last.done, layer_of(env).normalize(state, last), final)

    def keep(one: Environment, last: Info, final: Info) -> Info:
        if one.batch_shape:
            return over_batch(one, keep, last, final)

        def finish(_: Info) -> tuple[Info]:
            return (last if own_traits(env).adds_batch else layer_of(one).normalize(state, last),)

        return apply_where(last.done, finish, (final,))[0]

    return keep(env, last, final)


def _has_layer(env: Environment) -> bool:
    return isinstance(env, WrapperHooks) and not own_traits(env).overrides_methods


def _keys_for(env: Environment, key: Key) -> Key:
    """A batch that shares state splits the key itself: on the host, one key is a seed."""
    return key if env.batch_shape and not is_separable(env) else instance_keys(key, env.batch_shape)


@functools.partial(instancewise, starts=True)
def _start(env: Environment, key: Key | None, state: State) -> Result:
    if _has_layer(env):
        return _start_layer(env, key, state)
    if isinstance(state, Fresh):
        return call_once(env, "init", key)
    return call_once(env, "reset", key, state)


def _start_layer(env: Environment, key: Key | None, state: State) -> Result:
    with scope(env):
        return layer_of(env).start(key, state)


def _advance_layer(env: Environment, state: State, action: PyTree) -> Result:
    with scope(env):
        return layer_of(env).advance(state, action)


def _take_final(state: State) -> tuple[State, Info]:
    found = find_states(state, AutoResetState)
    if not found or found[0].final is None:
        raise TypeError(
            "This is not the state of an auto-resetting stack. Pass the state that init, reset or "
            "step returned for this same stack."
        )
    state = edit_state(state, AutoResetState, lambda node: copy_with(node, final=None))
    return state, found[0].final


def _with_final(state: State, info: Info, final: Info) -> Result:
    state = edit_state(state, AutoResetState, lambda node: copy_with(node, final=final))
    return state, like_stored(info, final).update(final=final)


def _ready_for_donation(state: State, info: Info) -> Result:
    """Outside `jit`, leaves may share a buffer with each other, the Info or the environment."""
    return state if is_traced((state, info)) else copies(state), info
