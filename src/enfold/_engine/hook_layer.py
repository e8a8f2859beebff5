"""The layer of a wrapper that is written as hooks, and the base of all other layers."""

import functools
from typing import Any, ClassVar, Generic, TypeVar

import jax
from jax.typing import ArrayLike

from enfold._base import Key, PyTree, same_structure, select, zeros_like
from enfold._base.trees import same_leaves
from enfold._engine import stepping
from enfold._engine.hook_keys import HookKeyState, first_keys, takes_keys
from enfold._engine.hooks import Hooks, init_state
from enfold._engine.layer import Crossing, layer_of, overrides
from enfold._engine.probing import read_probe, with_probe
from enfold.core import Environment, Fresh, Info, Result, State, Traits, WrappedState, WrapperHooks
from enfold.core.state import unwrapped_state
from enfold.core.wrapper import defines
from enfold.struct import copy_with

WrapperT = TypeVar("WrapperT", bound=WrapperHooks)


@layer_of.register(WrapperHooks)
class HookLayer(Generic[WrapperT]):
    """Runs the hooks around the inner environment, and keeps their state in a `HookState`."""

    declares: ClassVar[Traits] = Traits()  # whatever the wrapper's class defines
    always_has_state: ClassVar[bool] = False

    def __init__(self, wrapper: WrapperT) -> None:
        self.wrapper, self.env = wrapper, wrapper.env

    @property
    def traits(self) -> Traits:
        wrapper = self.wrapper
        keeps_state = defines(wrapper, "init_state") or overrides(wrapper, "reset")
        return self.declares._replace(
            keeps_state=keeps_state or self.declares.keeps_state,
            controls_episodes=wrapper.controls_episodes,
            overrides_methods=overrides(wrapper, "init", "reset", "step"),
            observes_state=defines(wrapper, "on_env_state"),
            mixes_turns=self.env.turn_based and not wrapper.turn_based,
        )

    def start(self, key: Any, state: State) -> Result:
        inner, own, statistics = self.unpack(state)
        before = self._take_keys(inner)[0]
        inner, info = stepping.start(self.env, key, before)
        keys = first_keys(self.wrapper, key, before) if takes_keys(self.wrapper) else None
        own = init_state(self.wrapper, key, info) if isinstance(state, Fresh) else own
        own, info = self.begin(Hooks(self.wrapper, inner, keys), own, info)
        return self._report(_put_keys(inner, keys), own, statistics, info, first=True)

    def advance(self, state: State, action: PyTree) -> Result:
        inner, own, statistics = self.unpack(state)
        hooks = Hooks(self.wrapper, *self._take_keys(inner, steps=True))
        own, inner_action = hooks.act(own, action)
        inner, info = stepping.advance(self.env, hooks.inner, inner_action)
        own, info = hooks._replace(inner=inner).step(own, action, unwrapped_state(inner), info)
        return self._report(_put_keys(inner, hooks.keys), own, statistics, info, first=False)

    def _report(self, inner: State, own: Any, statistics: Any, info: Info, first: bool) -> Result:
        state = self.pack(inner, own, self.count(statistics, own, info, True, first))
        return state, self.normalize(state, info)

    def transition(self, state: State, action: PyTree) -> Crossing:
        """Both sides of the boundary run for every instance, and then each instance keeps one."""
        inner, own, statistics = self.unpack(state)
        hooks = Hooks(self.wrapper, *self._take_keys(inner, steps=True))
        own, inner_action = hooks.act(own, action)
        inner, ended, begun = self._cross(hooks.inner, inner_action)
        own, last = hooks.step(own, action, *ended)
        keys = hooks.keys and first_keys(self.wrapper, None, hooks.inner)
        fresh, first = Hooks(self.wrapper, inner, keys).start(own, *begun)
        stepping.check_boundary(last, first, "info")
        stepping.check_boundary(own, fresh, f"{type(self.wrapper).__name__}'s state")
        if keys or defines(self.wrapper, "on_start", "on_step"):
            first = _where_ended(last, first, ended[1], begun[1])
        statistics = self.count(statistics, own, last, True, first=False)
        statistics = self.count(statistics, fresh, first, last.done, first=True)
        own, keys = select(last.done, (fresh, keys), (own, hooks.keys))
        return self.pack(_put_keys(inner, keys), own, statistics), last, first

    def start_where(self, mask: jax.Array, key: Key, state: State) -> Result:
        inner, own, statistics = self.unpack(state)
        before, keys = self._take_keys(inner)
        blank = zeros_like(jax.eval_shape(lambda: stepping.start(self.env, key, before)[1]))
        inner, info = stepping.start_where(self.env, mask, key, before, blank)
        new_keys = keys and first_keys(self.wrapper, key, before)
        fresh, info = self.begin(Hooks(self.wrapper, inner, new_keys), own, info)
        statistics = self.count(statistics, fresh, info, mask, first=True)
        own, keys = select(mask, (fresh, new_keys), (own, keys))
        state = self.pack(_put_keys(inner, keys), own, statistics)
        return state, self.normalize(state, info)

    def begin(self, hooks: Hooks, own: PyTree, info: Info) -> Result:
        """The wrapper's own state and its Info at the start of an episode."""
        return hooks.start(own, unwrapped_state(hooks.inner), info)

    def _cross(self, state: State, action: PyTree) -> tuple[State, Result, Result]:
        """The inner transition. Each Info has the environment's state, if a hook reads that."""
        if not defines(self.wrapper, "on_env_state"):
            state, last, first = stepping.transition(self.env, state, action)
            return state, (None, last), (None, first)
        probed = with_probe(self.env)
        state, last, first = stepping.transition(probed, state, action)
        read = functools.partial(read_probe, self.wrapper, remove=probed is not self.env)
        return state, read(last), read(first)

    def _take_keys(self, inner: State, steps: bool = False) -> tuple[State, HookKeyState | None]:
        """The wrapped environment's state, and the hooks' keys: if it `steps`, the next step's."""
        if isinstance(inner, Fresh) or not takes_keys(self.wrapper):
            return inner, None
        if not isinstance(inner, HookKeyState):
            raise self._foreign(inner)
        count = inner.steps + 1 if steps else inner.steps
        return inner.inner_state, HookKeyState(None, inner.key, count)

    def _foreign(self, state: State) -> TypeError:
        return TypeError(
            f"{type(self.wrapper).__name__} got a {type(state).__name__} as its state. Pass "
            "the state that init, reset or step returned for this same stack."
        )

    def count(
        self, statistics: PyTree, own: PyTree, info: Info, mask: ArrayLike, first: bool
    ) -> PyTree:
        """The wrapper's statistics, if it has any, updated with the instances in `mask`."""
        return None if isinstance(statistics, Fresh) else statistics

    def normalize(self, state: State, info: Info) -> Info:
        return info

    def inner(self, state: State) -> tuple[Environment, State]:
        if not (self._has_state or self.init_added_state(state)):
            return self.env, self._take_keys(state)[0]
        if not isinstance(state, WrappedState):
            raise TypeError(
                f"The inner state cannot be found in that of {type(self.wrapper).__name__}. Pass "
                "the state of this stack, and keep a wrapper's own in a subclass of WrappedState."
            )
        return self.env, self._take_keys(state.inner_state)[0]

    def init_added_state(self, state: State) -> bool:
        """Whether an overridden `init` put state of its own around the inner one."""
        one = self.wrapper
        if not overrides(one, "init") or self._has_state or one.batch_shape or takes_keys(one):
            return False
        return not same_structure(state, jax.eval_shape(self.env.init, jax.random.key(0))[0])

    @property
    def _has_state(self) -> bool:
        return self.always_has_state or defines(self.wrapper, "init_state", "on_start")

    def unpack(self, state: State) -> tuple[State, PyTree, PyTree]:
        """The inner state, the wrapper's own, and its statistics."""
        if isinstance(state, Fresh):
            return state, state, state
        if not self._has_state:
            return state, None, None
        if not isinstance(state, self.wrapper.state_type):
            raise self._foreign(state)
        return state.inner_state, state.own, state.statistics

    def pack(self, inner: State, own: PyTree, statistics: PyTree) -> State:
        """The inverse of `unpack`. A wrapper without state passes the inner one through."""
        if self._has_state:
            return self.wrapper.state_type(inner, own, statistics)
        if jax.tree.leaves(own):
            raise TypeError(
                f"A hook of {type(self.wrapper).__name__} returned state, but nothing starts it. "
                "Define on_start(state, info) to give its first value."
            )
        return inner


def _where_ended(last: Info, first: Info, *given: Info) -> Info:
    """`first` where an episode ended, else `last`. What the hooks left as `given` is so already."""
    kept = {
        name: select(last.done, first.get(name), value)
        for name, value in last.items()
        if not same_leaves((value, first.get(name)), [info.get(name) for info in given])
    }
    return copy_with(first, **kept)


def _put_keys(inner: State, keys: HookKeyState | None) -> State:
    return inner if keys is None else copy_with(keys, inner_state=inner)
