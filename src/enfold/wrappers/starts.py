"""Wrappers that choose how an episode starts: from a given state, or with drawn parameters."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import (
    Key,
    PyTree,
    as_key,
    fix_dtype,
    is_key,
    is_legacy_key,
    named_leaves,
    same_structure,
    select,
)
from enfold._engine import stepping
from enfold._engine.hook_layer import HookLayer
from enfold._engine.layer import layer_of
from enfold._engine.parameters import parameters_of, with_parameters
from enfold.core import Environment, Fresh, Info, Result, State, Traits, WrappedState, wrappers_of
from enfold.core.info import NEXT_FIELDS
from enfold.core.state import STORED_COPY, RandomizeState, edit_state, find_state
from enfold.core.wrapper import acts_on_stack
from enfold.struct import copy_with, field, static_field
from enfold.wrappers.arguments import check_function
from enfold.wrappers.base import Wrapper


class InjectionState(WrappedState):
    """The state of a `StateInjectionWrapper`.

    Attributes:
        reset_state: The state that episodes start from, once `injected`.
        reset_info: Its Info.
        injected: Whether `set_reset_state` has been called.
        key: The key of the next injection.
    """

    reset_state: State = field(metadata=STORED_COPY)
    reset_info: Info = field(metadata=STORED_COPY)
    injected: jax.Array
    key: Key


class StateInjectionWrapper(Wrapper):
    """Let `set_reset_state` fix the state that episodes start from. Until then they start as usual.

    Every episode gives the keys in the injected state new values, so that no two replay the same
    random numbers. That covers typed keys, and legacy keys in a field named `...key` or `...rng`.

    Args:
        env: The environment to wrap.
    """

    controls_episodes: ClassVar[bool] = True

    @acts_on_stack
    def set_reset_state(
        self, state: State, reset_state: State, reset_obs: PyTree, **fields: PyTree
    ) -> State:
        """Start an episode from `reset_state` now, and on every later reset.

        Call this on the outermost wrapper, whose state it takes and returns. Wrappers in between
        start a new episode too. To get the first Info as they report it, call `reset` next.
        In a batch, each array is for all instances, or has the batch axes.

        Args:
            state: The state of the whole stack.
            reset_state: A state of the environment that `StateInjectionWrapper` wraps.
            reset_obs: That state's observation.
            **fields: Further fields of its Info. Those that the agent sees, such as `action_mask`,
                are required.

        Returns:
            The new state of the whole stack.
        """
        node = find_state(state, InjectionState)
        template, batch = node.reset_info, node.injected.shape
        have = [name for name, _ in template.items()]
        fields["obs"] = reset_obs
        if unknown := [name for name in fields if name not in have]:
            raise ValueError(f"The Info has no field {unknown[0]!r}; it has {', '.join(have)}.")
        if missing := [name for name in have if name in NEXT_FIELDS and name not in fields]:
            raise ValueError(f"Pass {missing[0]}=... too: the agent sees it with the observation.")
        fitted = {name: _fit(name, x, template.get(name), batch) for name, x in fields.items()}
        changes = {
            "reset_state": _fit("reset_state", reset_state, node.reset_state, batch),
            "reset_info": template.update(**fitted),
            "injected": jnp.ones(batch, bool),
        }
        state = edit_state(state, InjectionState, lambda old: copy_with(old, **changes))
        return self.reset(node.key, state)[0]


@layer_of.register(StateInjectionWrapper)
class _InjectionLayer(HookLayer[StateInjectionWrapper]):
    declares = Traits(keeps_state=True, replaces_state=True)
    always_has_state = True

    def start(self, key: Any, state: State) -> Result:
        fresh = isinstance(state, Fresh)
        inner, info = stepping.start(self.env, key, state if fresh else state.inner_state)
        reseed_key, next_key = jax.random.split(jax.random.fold_in(key, 0x7000_0000))
        if fresh:
            return InjectionState(inner, inner, info, jnp.bool_(False), next_key), info
        injected = (
            _reseed(reseed_key, state.reset_state),
            info.update(**dict(state.reset_info.items())),
        )
        inner, info = select(state.injected, injected, (inner, info))
        return copy_with(state, inner_state=inner, key=next_key), info

    def advance(self, state: State, action: PyTree) -> Result:
        inner, info = stepping.advance(self.env, state.inner_state, action)
        return copy_with(state, inner_state=inner), info


def _fit(root: str, value: PyTree, template: PyTree, batch: tuple[int, ...]) -> PyTree:
    """Give `value` the dtypes and batch axes of `template`."""
    given, wanted = named_leaves(value, root), named_leaves(template, root)
    if given.keys() != wanted.keys():
        raise ValueError(
            f"{root} does not match the environment that StateInjectionWrapper wraps: it has "
            f"{', '.join(given) or 'no leaves'} in place of {', '.join(wanted)}."
        )

    def fit(name: str) -> jax.Array:
        like = wanted[name]
        leaf = as_key(given[name]) if is_key(like) else fix_dtype(given[name], like.dtype)
        if leaf.shape not in (like.shape, like.shape[len(batch) :]):
            raise ValueError(
                f"{name} has shape {leaf.shape}; give it the shape {like.shape[len(batch) :]}"
                + (f", or {like.shape} for one per instance." if batch else ".")
            )
        return jnp.broadcast_to(leaf, like.shape)

    return jax.tree.unflatten(jax.tree.structure(template), map(fit, wanted))


def _reseed(key: Key, state: State) -> State:
    def renew(index: int, name: str, leaf: Any) -> Any:
        named_key = is_legacy_key(leaf) and name.rstrip("']").lower().endswith(("key", "rng"))
        if not (is_key(leaf) or named_key):
            return leaf
        data = jax.random.key_data(leaf) if is_key(leaf) else leaf
        bits = jax.random.bits(jax.random.fold_in(key, index), data.shape, np.uint32)
        return bits if named_key else jax.random.wrap_key_data(bits, impl=jax.random.key_impl(leaf))

    leaves = [renew(i, *item) for i, item in enumerate(named_leaves(state).items())]
    return jax.tree.unflatten(jax.tree.structure(state), leaves)


class RandomizeWrapper(Wrapper):
    """Play each episode of each instance in `sample(key, env)`, drawn from the original `env`.

    `sample` may change numeric parameters, as in `env.replace(gravity=...)`. The spaces stay those
    of the original, so give it bounds that cover every draw.

    Args:
        env: The environment to wrap.
        sample: From a key and one instance of `env` to the episode's environment.
    """

    sample: Callable[[Key, Any], Environment] = static_field()

    controls_episodes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_function("sample", self.sample)


@layer_of.register(RandomizeWrapper)
class _RandomizeLayer(HookLayer[RandomizeWrapper]):
    declares = Traits(draws_parameters=True)

    def start(self, key: Any, state: State) -> Result:
        depth = sum(isinstance(layer, RandomizeWrapper) for layer in wrappers_of(self.wrapper))
        drawn = self.wrapper.sample(jax.random.fold_in(key, 0x6000_0000 + depth), self.env)
        if not same_structure(drawn, self.env):
            raise ValueError(
                f"sample must return the environment with other numeric parameters, got {drawn!r} "
                f"for {self.env!r}. Use env.replace(...), and leave static fields as they are."
            )
        before, after = parameters_of(self.env), parameters_of(drawn)
        fresh = isinstance(state, Fresh)
        names = (
            [name for name in after if after[name] is not before[name]] if fresh else state.params
        )
        params = {name: fix_dtype(after[name]) for name in names}
        env, inner = self.inner(RandomizeState(state if fresh else state.inner_state, params))
        inner, info = stepping.start(env, key, inner)
        return RandomizeState(inner, params), info

    def advance(self, state: State, action: PyTree) -> Result:
        inner, info = stepping.advance(*self.inner(state), action)
        return copy_with(state, inner_state=inner), info

    def inner(self, state: State) -> tuple[Environment, State]:
        return with_parameters(self.env, state.params), state.inner_state
