"""Refusing a wrapper that would carry one player's turn over to another's."""

from typing import Any

import jax

from enfold._base import Key, PyTree, zeros_like
from enfold._compiler.reading import depends_on_later_arguments
from enfold._engine.layer import own_traits
from enfold._engine.lifting import one_instance
from enfold.core import Environment, Result, State, WrapperHooks, call
from enfold.core.backend import noted
from enfold.core.state import NormalizationState
from enfold.core.wrapper import defines
from enfold.spaces import Space
from enfold.struct import copy_with

_SEEN = ("obs", "unnormalized_obs", "action_mask")
_EARNED = ("reward", "unnormalized_reward")


class _Script(Environment):
    """Stands in for `env`, always gives the same `result`, and reports the action that it got."""

    env: Environment
    result: Result
    observation_space: Space
    action_space: Space

    def init(self, key: Key) -> Result:
        return self.step(None, zeros_like(self.action_space.template))

    def step(self, state: State, action: PyTree) -> Result:
        return self.result[0], self.result[1].update(_action=action)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            return object.__getattribute__(self, name)
        return getattr(self.env, name)


def check_turns(wrapper: WrapperHooks) -> None:
    """Refuse a wrapper with state, if one mover's view, action or reward reaches the next's turn.

    A normaliser pools its statistics over all players, so only its hooks' state counts.
    """
    has_state = defines(wrapper, "on_start", "init_state") or own_traits(wrapper).overrides_methods
    if not (has_state and wrapper.env.traits.mixes_turns) or wrapper.plays_opponents:
        return
    env = noted(one_instance(wrapper.env), "xla")
    state, info = jax.eval_shape(lambda: call(env, "init", jax.random.key(0)))
    own = [{name: info.get(name) for name in x if hasattr(info, name)} for x in (_SEEN, _EARNED)]

    def showing(**fields: PyTree) -> Environment:
        result = zeros_like(state), zeros_like(info).update(**fields)
        script = _Script(env, result, env.observation_space, env.action_space)
        return copy_with(wrapper, env=noted(script, "xla"))

    def next_turn(key: Key, seen: PyTree, earned: PyTree, action: PyTree) -> PyTree:
        state = call(showing(**seen), "init", key)[0]
        idle = zeros_like(action)
        state = call(showing(**seen), "step", state, idle)[0]
        state, view = call(showing(**earned), "step", state, action)
        # As a loop, so that the jaxpr shows what would come out after any number of turns.
        state, outcome = jax.lax.scan(
            lambda state, _: call(showing(), "step", state, idle), state, length=2
        )
        if issubclass(wrapper.state_type, NormalizationState):
            return state.own
        return ([view.get(name) for name in _SEEN], outcome)

    key = jax.eval_shape(jax.random.key, 0)
    if depends_on_later_arguments(jax.jit(next_turn).trace(key, *own, env.action_space.template)):
        name = type(wrapper).__name__
        raise ValueError(
            f"{name} would carry one player's turn over to another's. Write "
            f"CurrentPlayerWrapper({name}(env)), which keeps the players apart. If a wrapper of "
            "your own makes the other players' moves, set plays_opponents = True on its class."
        )
