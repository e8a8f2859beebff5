"""What the NumPy bridges do for one instance: plain functions from arrays to a state and results.

A bridge decides when an episode restarts, so these call the engine's phases and not `env.step`.
The stack always holds an auto-reset, which derives each episode's key. Where instances share
state, `init`, `restart` and a step in same-step mode get the whole batch.
"""

from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp

from enfold._base import PyTree, zeros_like
from enfold._base.keys import bits
from enfold._engine import stepping
from enfold.bridges._trees import plain
from enfold.core import AutoResetState, Environment, Fresh, Info, Result, State, conform
from enfold.core.state import find_state

Mode: TypeAlias = Literal["NextStep", "SameStep", "Disabled"]
Outcome: TypeAlias = tuple[State, dict[str, PyTree]]

_OF_A_STEP = ("reward", "terminated", "truncated")


def init(env: Environment, seed: jax.Array) -> tuple[State, dict[str, PyTree], Info]:
    """Begin anew from the two words of a key. The results are `obs` and `info`."""
    state, info = stepping.start(env, jax.random.wrap_key_data(seed, impl="threefry2x32"), Fresh())
    return state, _seen(env, info), info


def restart(env: Environment, state: State) -> Outcome:
    """Begin the next episode, and keep what outlives episodes."""
    node = find_state(state, AutoResetState)
    count = node.episodes | jnp.uint32(1 << 30)
    keys = jax.vmap(jax.random.fold_in)(node.key, count) if env.batch_shape else None
    fresh, info = stepping.start(env, keys, state)
    stepping.check_boundary(state, fresh, "state")
    return fresh, _seen(env, info)


def reset_if(
    env: Environment, state: State, seen: PyTree, restarts: PyTree, new: PyTree
) -> Outcome:
    """`restart` if `restarts` holds, and `init` if `new = (flag, seed)` says so. Else as `seen`."""
    now = stepping.reset_where(env, restarts, lambda state, _: restart(env, state), state, seen)
    return stepping.reset_where(env, new[0], lambda *_: init(env, new[1])[:2], *now) if new else now


def step(mode: Mode, env: Environment, state: State, action: PyTree, ended: PyTree) -> Outcome:
    """Adds `reward`, the flags, and in same-step mode `final_obs` and `final_info` to the results.

    In next-step mode, an instance that has `ended` restarts in place of the step.
    """

    def start_next(_: State, info: Info) -> Result:
        # From the state before the step, so that lasting state misses the unused action.
        fresh, first = stepping.restart(env, state, info)
        return fresh, first.update(**zeros_like({name: first.get(name) for name in _OF_A_STEP}))

    if mode == "SameStep":
        after, last, shown = stepping.transition(env, state, action)
        results = _seen(env, shown) | {f"final_{name}": x for name, x in _seen(env, last).items()}
    else:
        after, last = stepping.advance(env, state, action)
        if mode == "NextStep":
            after, last = stepping.reset_where(env, ended, start_next, after, last)
        results = _seen(env, last)
    return after, results | {name: last.get(name) for name in _OF_A_STEP}


def _seen(env: Environment, info: Info) -> dict[str, PyTree]:
    extras = {name: value for name, value in info.items() if name not in ("obs", *_OF_A_STEP)}
    if (mask := extras.get("action_mask")) is not None:  # as `Space.sample` takes it
        extras["action_mask"] = jax.tree.map(lambda x: x.astype(jnp.int8), mask)
    obs = plain(conform(info.obs, env.observation_space, "observation"))
    return {"obs": obs, "info": plain(jax.tree.map(bits, extras), tuples=False)}
