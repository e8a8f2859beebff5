"""enfold environments as jumanji's, for its own tools."""

import functools

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
from jumanji import specs
from jumanji.types import StepType, TimeStep

from enfold._base import Key, PyTree, as_key
from enfold._base.keys import base_key, bits
from enfold.bridges._pure import (
    HasStack,
    SpaceKinds,
    TrainerState,
    check_stack,
    extras_of,
    first_step,
    next_step,
)
from enfold.bridges._trees import children, plain
from enfold.core import Environment, Info
from enfold.spaces import Space, flatten_space
from enfold.wrappers.agents import StackAgentsWrapper
from enfold.wrappers.episodes import time_limit

__all__ = ["to_jumanji"]

_SPECS = SpaceKinds(
    specs.DiscreteArray,
    lambda n: specs.MultiDiscreteArray(jnp.asarray(n)),
    lambda low, high, shape, dtype: specs.BoundedArray(shape, dtype, low, high),
    dict,
    tuple,
)


def to_jumanji(env: Environment) -> jumanji.Environment:
    """Return a jumanji environment. Its extras have `next_obs`, `action_mask` and the stack's own.

    At a time limit the discount is 1. Several agents are stacked on an axis, and each has a reward
    and a discount.

    Args:
        env: One instance. With an `AutoResetWrapper`, it takes the place of jumanji's, and resets
            only the instances that ended.

    Returns:
        The jumanji environment.
    """
    check_stack(env, "to_jumanji", several_agents=True, resets=False)
    return _EnfoldJumanji(
        StackAgentsWrapper(env) if env.agents and not env.traits.stacks_agents else env
    )


class _State(TrainerState):
    key: jax.Array  # from which jumanji's own auto-reset starts the next episode


class _TreeSpec(specs.Spec):
    """The spec of any pytree; jumanji's own takes named tuples and dataclasses alone."""

    def __init__(self, tree: PyTree) -> None:
        parts, self._structure = children(tree)
        names = [jax.tree_util.keystr(path, simple=True) for path, _ in parts]
        parts = [(name, x) for name, (_, x) in zip(names, parts, strict=True)]
        self._tree = tree
        nested = {
            name: x if isinstance(x, specs.Spec) else _TreeSpec(x)
            for name, x in parts
            if x is not None
        }
        super().__init__(
            lambda **values: self._structure.unflatten(map(values.get, names)), "TreeSpec", **nested
        )

    def validate(self, value: PyTree) -> PyTree:
        return jax.tree.map(lambda spec, x: spec.validate(x), self._tree, value)


def _spec(space: Space, is_action: bool) -> specs.Spec:
    leaves, structure = flatten_space(space)
    tree = structure.unflatten([_SPECS.leaf(leaf, is_action) for leaf in leaves])
    return tree if isinstance(tree, specs.Spec) else _TreeSpec(plain(tree) if is_action else tree)


class _EnfoldJumanji(HasStack, jumanji.Environment):
    def __init__(self, env: Environment) -> None:
        self.enfold_env, self.time_limit, self.num_agents = (
            env,
            time_limit(env),
            len(env.agents) or 1,
        )
        with jax.ensure_compile_time_eval():
            super().__init__()

    def __repr__(self) -> str:
        return f"to_jumanji({self.enfold_env!r})"

    @functools.cached_property
    def observation_spec(self) -> specs.Spec:
        return _spec(self.enfold_env.observation_space, is_action=False)

    @functools.cached_property
    def action_spec(self) -> specs.Spec:
        return _spec(self.enfold_env.action_space, is_action=True)

    @functools.cached_property
    def reward_spec(self) -> specs.Array:
        return specs.Array((self.num_agents,) if self.enfold_env.agents else (), float, "reward")

    @functools.cached_property
    def discount_spec(self) -> specs.BoundedArray:
        return specs.BoundedArray(self.reward_spec.shape, float, 0.0, 1.0, "discount")

    def reset(self, key: Key) -> tuple[_State, TimeStep]:
        state, info = first_step(self.enfold_env, key)
        following = bits(base_key(base_key(as_key(key))))
        return _State(state.arrays, state.action_mask, following), self._timestep(
            StepType.FIRST, info, info
        )

    def step(self, state: _State, action: PyTree) -> tuple[_State, TimeStep]:
        after, last, first = next_step(self.enfold_env, state, action)
        kind = jnp.where(last.done, StepType.LAST, StepType.MID)
        return _State(after.arrays, after.action_mask, state.key), self._timestep(kind, last, first)

    def render(self, state: _State) -> np.ndarray:
        return self.enfold_env.render(state.enfold_state)

    def close(self) -> None:
        self.enfold_env.close()

    def _timestep(self, kind: jax.Array, last: Info, first: Info) -> TimeStep:
        alive = last.get("alive", True) if self.enfold_env.agents else True
        discount = jnp.where(last.terminated, 0, jnp.where(alive, jnp.ones_like(last.reward), 0))
        extras = extras_of(self.enfold_env, last, first) | {"next_obs": last.obs}
        return TimeStep(
            step_type=kind,
            reward=last.reward,
            discount=discount,
            observation=first.obs,
            extras=extras,
        )
