"""Running a stack of wrappers over batches and episode boundaries.

No wrapper sees an Info that mixes two episodes. A step has two phases: `advance` makes the
transition through every layer, then `start` begins a new episode through every layer, for the
instances that ended. Only the outermost call joins the two Infos and keeps `final`, so a wrapper
gives the same results on either side of auto-reset, and its start hook runs sparsely too.

A layer that couples instances (a normaliser over a batch, a pool) needs both Infos of the whole
batch at once. From there outward, `transition` passes the pair on and hooks run on every instance.
"""

from typing import Any

from enfold.arrays import (
    Key,
    instance_keys,
    mismatch,
    same_leaves,
    select,
    strong_tree,
    zeros_like,
)
from enfold.compiling import call_compiled
from enfold.core import hooks
from enfold.core.environment import State
from enfold.core.info import Info, across_reset
from enfold.core.lifting import is_separable, layers, over_batch
from enfold.core.sparse import apply_where
from enfold.core.state import AutoResetState, Fresh, edit_state, find_states
from enfold.memory import size_of
from enfold.struct import PyTree

_SMALL_FINAL = 256  # bytes for each instance


def start(env: Any, key: Key | None, state: State) -> tuple[State, Info]:
    """Begin an episode: the first if `state` is `Fresh`, an automatic one if `key` is None."""
    if env._is_driven:
        return _start_layer(env, key, state)
    fresh = isinstance(state, Fresh)
    return _result(env, "init" if fresh else "reset", *((key,) if fresh else (key, state)))


def advance(env: Any, state: State, action: PyTree) -> tuple[State, Info]:
    """Make a transition, and reset nothing."""
    if env._is_driven:
        return _advance_layer(env, state, action)
    return _result(env, "step", state, action)


def transition(env: Any, state: State, action: PyTree) -> tuple[State, Info, Info]:
    """Step an auto-resetting stack. Gives the state, the step's Info, and the Info to act on next.

    The last of these is the new episode's first Info where one ended, and the step's elsewhere.
    """
    if is_separable(env):
        return over_batch(env, transition, state, action)
    if env.traits.shares_state:
        state, last, first = env._transition(state, action)
        statistics = hooks.unpack(env, state)[2]
        return state, env._apply(statistics, last), env._apply(statistics, first)
    state, last = advance(env, state, action)
    state, first = _where_done(env, last, lambda s, info: restart(env, s, info), state, last)
    return state, last, first


def restart(env: Any, state: State, last: Info, key: Key | None = None) -> tuple[State, Info]:
    """Begin the episode after the one that `last` ended."""
    fresh, first = start(env, key, state)
    _check_boundary(state, fresh, "state")
    _check_boundary(last, first, "info")
    return fresh, first


def begin(env: Any, key: Key, state: State) -> tuple[State, Info]:
    """A wrapper's public `init` and `reset`."""
    if not env.traits.auto_resets:
        return _start_layer(env, key, state)
    if isinstance(state, Fresh):
        state, info = _start_layer(env, key, state)
        if not env.batch_shape:
            return _with_final(state, info, zeros_like(info))
        # Made in the batch, the zeros are sharded as every later `final` is.
        return _with_final(state, info, over_batch(env, lambda _, one: zeros_like(one), info))
    state, final = _take_final(state)
    return _with_final(*_start_layer(env, key, state), final)


def step(env: Any, state: State, action: PyTree) -> tuple[State, Info]:
    """A wrapper's public `step`."""
    if not env.traits.auto_resets:
        return _advance_layer(env, state, action)
    return call_compiled(_step_and_reset, env, state, action)


def _step_and_reset(env: Any, state: State, action: PyTree) -> tuple[State, Info]:
    if is_separable(env):
        return over_batch(env, _step_and_reset, state, action)
    state, final = _take_final(state)
    if env.traits.shares_state:
        state, last, first = env._transition(state, action)
        statistics = hooks.unpack(env, state)[2]
        info = across_reset(env._apply(statistics, last), env._apply(statistics, first))
        return _with_final(state, info, _keep_final(env, statistics, last, final))

    def roll_over(state: State, last: Info, _: Info) -> tuple[State, Info, Info]:
        state, first = restart(env, state, last)
        return state, across_reset(last, first), last

    state, last = advance(env, state, action)
    _check_boundary(last, final, "info")
    return _with_final(*_where_done(env, last, roll_over, state, last, final))


def _keep_final(env: Any, statistics: PyTree, last: Info, final: Info) -> Info:
    """The new `final`. Large ones are normalised and copied only where an episode ended."""
    if size_of(final) <= _SMALL_FINAL * last.done.size:
        return select(last.done, env._apply(statistics, last), final)

    def keep(one: Any, last: Info, final: Info) -> Info:
        if one.batch_shape:
            return over_batch(one, keep, last, final)

        def finish(_: Info) -> tuple[Info]:
            return (last if statistics is None else one._apply(statistics, last),)

        return apply_where(last.done, finish, (final,))[0]

    return keep(env, last, final)


def _where_done(env: Any, last: Info, fn: Any, *args: PyTree) -> Any:
    if last.done.shape:
        raise ValueError(
            f"The ending flags of one instance have shape {last.done.shape}. Give one terminated "
            "and one truncated flag for the episode, and batch with VmapWrapper."
        )
    return reset_where(env, last.done, fn, *args)


def reset_where(env: Any, mask: Any, fn: Any, *args: PyTree) -> Any:
    """`apply_where`, with the strategy and chunk size of the stack's auto-reset."""
    resetter = next(layer for layer in layers(env) if layer._resets)
    return apply_where(mask, fn, args, resetter.strategy, resetter.chunk_size)


def _start_layer(env: Any, key: Key | None, state: State) -> tuple[State, Info]:
    if key is not None and not env.batch_shape:
        instance_keys(key, ())
    if key is not None and is_separable(env):
        return over_batch(env, start, instance_keys(key, env.batch_shape), state)
    return env._start(key, state)


def _advance_layer(env: Any, state: State, action: PyTree) -> tuple[State, Info]:
    if is_separable(env):
        return over_batch(env, advance, state, action)
    return env._advance(state, action)


def start_with_hooks(wrapper: Any, key: Any, state: State) -> tuple[State, Info]:
    """`start` for a wrapper that is written as hooks."""
    inner, own, statistics = hooks.unpack(wrapper, state)
    inner, info = start(wrapper.env, key, inner)
    if isinstance(state, Fresh):
        own = hooks.init_state(wrapper, key, info)
    own, info = hooks.on_start(wrapper, own, info)
    statistics = wrapper._absorb(statistics, own, info, True, first=True)
    return hooks.pack(wrapper, inner, own, statistics), wrapper._apply(statistics, info)


def advance_with_hooks(wrapper: Any, state: State, action: PyTree) -> tuple[State, Info]:
    """`advance` for a wrapper that is written as hooks."""
    inner, own, statistics = hooks.unpack(wrapper, state)
    own, inner_action = hooks.on_action(wrapper, own, action)
    inner, info = advance(wrapper.env, inner, inner_action)
    own, info = hooks.on_step(wrapper, own, action, info)
    statistics = wrapper._absorb(statistics, own, info, True, first=False)
    return hooks.pack(wrapper, inner, own, statistics), wrapper._apply(statistics, info)


def transition_with_hooks(wrapper: Any, state: State, action: PyTree) -> tuple[State, Info, Info]:
    """`transition` for a wrapper that is written as hooks, before it applies its statistics."""
    inner, own, statistics = hooks.unpack(wrapper, state)
    own, inner_action = hooks.on_action(wrapper, own, action)
    inner, inner_last, inner_first = transition(wrapper.env, inner, inner_action)
    own, last = hooks.on_step(wrapper, own, action, inner_last)
    fresh, first = hooks.on_start(wrapper, own, inner_first)
    _check_boundary(last, first, "info")
    if wrapper._defines("on_start", "on_step"):
        # Where no episode ended, undo the start hook, in the fields that either hook touched.
        touched = [
            name
            for name, value in last.items()
            if not same_leaves(
                (value, first.get(name)), (inner_last.get(name), inner_first.get(name))
            )
        ]
        first = first._copy(**{n: select(last.done, first.get(n), last.get(n)) for n in touched})
    _check_boundary(own, fresh, f"{type(wrapper).__name__}'s state")
    statistics = wrapper._absorb(statistics, own, last, True, first=False)
    statistics = wrapper._absorb(statistics, fresh, first, last.done, first=True)
    state = hooks.pack(wrapper, inner, select(last.done, fresh, own), statistics)
    return state, last, first


def _result(env: Any, method: str, *args: Any) -> tuple[State, Info]:
    result = getattr(env, method)(*args)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Info)):
        raise TypeError(f"{type(env).__name__}.{method} must return (state, Info).")
    return strong_tree(result)


def _check_boundary(stepped: PyTree, started: PyTree, root: str) -> None:
    if problem := mismatch(stepped, started, root, ("step", "init or reset")):
        raise TypeError(
            f"Cannot auto-reset: {problem}. Make init, reset and step return the same fields, "
            "shapes and dtypes."
        )


def _take_final(state: State) -> tuple[State, Any]:
    found = find_states(state, AutoResetState)
    if not found or found[0].final is None:
        raise TypeError(
            "This is not the state of an auto-resetting stack. Pass the state that init, reset or "
            "step returned for this same stack."
        )
    return edit_state(state, AutoResetState, lambda node: node._copy(final=None)), found[0].final


def _with_final(state: State, info: Info, final: Info) -> tuple[State, Info]:
    state = edit_state(state, AutoResetState, lambda node: node._copy(final=final))
    return state, info.update(final=final)
