"""Starting episodes from a given state."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from enfold._base import Key, PyTree, as_key, fix_dtype, is_key, named_leaves, select, summarize
from enfold._engine import stepping
from enfold._engine.extras import observed_extras
from enfold._engine.hook_layer import HookLayer
from enfold._engine.layer import layer_of
from enfold.core import Fresh, Info, Result, State, Traits, WrappedState, wrappers_of
from enfold.core.info import NEXT_FIELDS
from enfold.core.reseeding import renew_keys
from enfold.core.state import STORED_COPY, NormalizationState, edit_state, find_state
from enfold.core.wrapper import acts_on_stack
from enfold.struct import copy_with, field, static_field
from enfold.wrappers.base import Wrapper
from enfold.wrappers.randomization import report_drawn


class InjectionState(WrappedState):
    """The state of a `StateInjectionWrapper`.

    Attributes:
        reset_state: The state that episodes start from, once `injected`.
        reset_info: Its Info.
        injected: Whether the instance has a state to start from.
        key: The key of the next injection.
    """

    reset_state: State = field(metadata=STORED_COPY)
    reset_info: Info = field(metadata=STORED_COPY)
    injected: jax.Array
    key: Key


class StateInjectionWrapper(Wrapper):
    """Let `set_reset_state` fix the state that episodes start from. Until then they start as usual.

    Every episode gives the keys in the injected state new values, so that no two replay the same
    random numbers.

    Args:
        env: The environment to wrap.
        legacy_keys: The names of the fields that hold keys from `jax.random.PRNGKey`, as for
            `reseed`.
    """

    legacy_keys: Sequence[str] | None = static_field(default=None, kw_only=True)

    controls_episodes: ClassVar[bool] = True

    @acts_on_stack
    def set_reset_state(
        self,
        state: State,
        reset_state: State,
        reset_obs: PyTree,
        *,
        where: ArrayLike | None = None,
        restart: bool = True,
        **fields: PyTree,
    ) -> State:
        """Start an episode from `reset_state` now or at the next reset, and on every later one.

        Call this on the outermost wrapper, whose state it takes and returns. On a restart, wrappers
        in between start a new episode too, and the Info that you hold is out of date. To get the
        first Info as they report it, call `reset` next.
        In a batch, each array is for all instances, or has the batch axes.

        Args:
            state: The state of the whole stack.
            reset_state: A state of the environment that `StateInjectionWrapper` wraps.
            reset_obs: That state's observation.
            where: Booleans of the batch's shape: the instances to change. By default, all.
            restart: Whether to cut their running episodes. If not, those go on, and the Info that
                you hold stays valid.
            **fields: Further fields of its Info. Those that the agent sees, such as `action_mask`,
                are required.

        Returns:
            The new state of the whole stack.
        """
        node = find_state(state, InjectionState)
        template, batch = node.reset_info, node.injected.shape
        if not isinstance(restart, bool):
            raise TypeError(f"restart must be True or False, got {summarize(restart)}.")
        inner = next(x.env for x in wrappers_of(self) if isinstance(x, StateInjectionWrapper))
        seen = {*NEXT_FIELDS, *observed_extras(inner)}
        seen -= {"drawn_params"} if inner.traits.draws_parameters else set()  # The state has them.
        have = [name for name, _ in template.items()]
        fields["obs"] = reset_obs
        if unknown := [name for name in fields if name not in have]:
            raise ValueError(f"The Info has no field {unknown[0]!r}; it has {', '.join(have)}.")
        if missing := [name for name in have if name in seen and name not in fields]:
            raise ValueError(f"Pass {missing[0]}=... too: the agent sees it with the observation.")
        fitted = {name: _fit(name, x, template.get(name), batch) for name, x in fields.items()}
        changes = {
            "reset_state": _fit("reset_state", reset_state, node.reset_state, batch),
            "reset_info": template.update(**fitted),
            "injected": jnp.ones(batch, bool),
        }
        if where is not None:
            where = _chosen(where, batch)
            changes = select(where, changes, {name: vars(node)[name] for name in changes})
        state = edit_state(state, InjectionState, lambda old: copy_with(old, **changes))
        if not restart:
            return state
        restarted = self.reset(node.key, state)[0]
        return restarted if where is None else _select_instances(where, restarted, state)

    @acts_on_stack
    def clear_reset_state(self, state: State, *, where: ArrayLike | None = None) -> State:
        """Let episodes start as usual again, from the next reset on.

        Args:
            state: The state of the whole stack.
            where: Booleans of the batch's shape: the instances to change. By default, all.

        Returns:
            The new state of the whole stack.
        """
        injected = find_state(state, InjectionState).injected
        injected &= ~_chosen(True if where is None else where, injected.shape)
        return edit_state(state, InjectionState, lambda old: copy_with(old, injected=injected))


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
            renew_keys(reseed_key, state.reset_state, self.wrapper.legacy_keys),
            info.update(**dict(state.reset_info.items())),
        )
        inner, info = select(state.injected, injected, (inner, info))
        return copy_with(state, inner_state=inner, key=next_key), report_drawn(
            self.env, inner, info
        )

    def advance(self, state: State, action: PyTree) -> Result:
        inner, info = stepping.advance(self.env, state.inner_state, action)
        return copy_with(state, inner_state=inner), info


def _chosen(where: ArrayLike, batch: tuple[int, ...]) -> jax.Array:
    mask = jnp.asarray(where)
    if mask.dtype != np.bool_ or mask.shape not in (batch, ()):
        raise ValueError(
            f"where must be Booleans of shape {batch}, one for each instance; got "
            f"{mask.dtype}{list(mask.shape)}. From indices: jnp.zeros(n, bool).at[i].set(True)."
        )
    return jnp.broadcast_to(mask, batch)


def _select_instances(where: jax.Array, new: State, old: State) -> State:
    """A normaliser's statistics may be those of all instances, so they stay as they were."""

    def pick(a: Any, b: Any) -> Any:
        if not isinstance(a, NormalizationState):
            return select(where, a, b)
        inner, own = _select_instances(where, (a.inner_state, a.own), (b.inner_state, b.own))
        return copy_with(b, inner_state=inner, own=own)

    return jax.tree.map(pick, new, old, is_leaf=lambda node: isinstance(node, NormalizationState))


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
