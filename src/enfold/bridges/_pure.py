"""What the bridges to JAX trainers share. All of it is pure JAX, and for one instance."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, Shape, as_key, is_key
from enfold._base.keys import bits
from enfold._engine import stepping
from enfold._engine.extras import observed_extras
from enfold._engine.layer import Crossing, own_traits
from enfold._engine.order import reset_reads_state
from enfold.bridges._trees import plain
from enfold.core import Environment, Fresh, Info, State, check_environment, conform
from enfold.core.compiling import call_compiled
from enfold.core.info import across_reset
from enfold.core.state import KeyBits
from enfold.spaces import Discrete, PyTreeSpace, Space, flatten_space
from enfold.struct import FrozenPyTreeNode, declared_fields, migrate
from enfold.wrappers.actions import MapActionWrapper, RescaleActionWrapper
from enfold.wrappers.base import Wrapper
from enfold.wrappers.multitask import all_wrappers
from enfold.wrappers.normalization import NormalizationWrapper


class TrainerState(FrozenPyTreeNode):
    """A stack's state, as a trainer holds it.

    Attributes:
        arrays: The stack's state with each key as its bits, since trainers expect plain arrays.
        action_mask: The legal actions for the next step, or None.
    """

    arrays: PyTree
    action_mask: PyTree

    @property
    def enfold_state(self) -> State:
        """The stack's own state."""

        def restore(x: Any) -> Any:
            return jax.random.wrap_key_data(x.data, impl=x.impl) if isinstance(x, KeyBits) else x

        return jax.tree.map(restore, self.arrays, is_leaf=lambda x: isinstance(x, KeyBits))


def hold(state: State, info: Info) -> TrainerState:
    """A stack's state, and the mask of the Info that the agent acts on next."""
    arrays = jax.tree.map(
        lambda x: KeyBits(bits(x), str(jax.random.key_impl(x))) if is_key(x) else x, state
    )
    return TrainerState(arrays, info.get("action_mask"))


class HasStack:
    """What every bridge to a trainer shows of the environment beneath it."""

    enfold_env: Environment

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Nothing in it changes.

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        migrate(self)


def check_stack(
    env: Environment, bridge: str, *, several_agents: bool = False, resets: bool = True
) -> None:
    """Refuse a stack that a trainer's interface cannot express, or whose state it would lose."""
    check_environment(env, bridge)
    if env.batch_shape:
        raise ValueError(
            f"{bridge} takes one instance, since the trainer makes the batch; {env!r} is a batch "
            f"of {env.batch_shape}. Write {bridge}(env), with no VmapWrapper or other batch in env."
        )
    if env.agents and not several_agents:
        raise ValueError(
            f"{bridge} is for one agent, but {env.id or type(env).__name__} has {len(env.agents)}. "
            "Use to_jaxmarl, to_mava or to_jumanji or, for self-play in a turn-based game, "
            "CurrentPlayerWrapper."
        )
    for wrapper in all_wrappers(env):
        if isinstance(wrapper, NormalizationWrapper) and wrapper.frozen is None:
            raise ValueError(
                f"A trainer calls reset to evaluate, so {type(wrapper).__name__} would start from "
                "no statistics and the score would be wrong. Leave it out and use the trainer's "
                f"own normalisation, or write {bridge}(enfold.freeze(env, trained_state))."
            )
    if not (resets or env.traits.auto_resets) and loses_state(env):
        raise ValueError(
            f"{env!r} keeps state between episodes, which the trainer's reset(key) would lose. "
            f"Write {bridge}(enfold.AutoResetWrapper(env)), and leave out the trainer's auto-reset."
        )


def loses_state(env: Environment) -> bool:
    """Whether starting each episode with `init` differs from starting it with `reset`."""
    while isinstance(env, NormalizationWrapper) or (
        isinstance(env, Wrapper) and not own_traits(env).keeps_state
    ):
        env = env.env
    return reset_reads_state(env)


def first_step(env: Environment, key: Key) -> tuple[TrainerState, Info]:
    """Start from nothing. A trainer has no use for `final`, so the state keeps none."""
    state, info = stepping.start(env, as_key(key), Fresh())
    return hold(state, info), info


def next_step(
    env: Environment, state: TrainerState, action: PyTree, *, reset: bool = True
) -> tuple[TrainerState, Info, Info]:
    """The state, the step's Info, and the Info to act on next, which may be a new episode's."""
    action = _read_action(env.action_space, action)
    inner, last, first = call_compiled(_cross, (env, reset), state.enfold_state, action)
    return hold(inner, first), last, first


def _cross(setup: tuple[Environment, bool], state: State, action: PyTree) -> Crossing:
    env, resets = setup
    return stepping.cross(env, state, action, "SameStep" if resets else "Disabled")


def with_unit_actions(env: Environment) -> Environment:
    """A stack with one array of continuous actions, for a trainer whose actions are in [-1, 1].

    Those are mapped onto finite bounds. Beside an infinite one, they are only moved into the space.
    """
    space: Any = env.action_space
    low, high = np.asarray(space.low), np.asarray(space.high)
    if np.all((low == -1) & (high == 1) | np.isinf(low) & np.isinf(high)):
        return env
    if (is_open := np.isinf(low) | np.isinf(high)).any():
        start = np.where(is_open, np.clip(-1, low, high - 2), low)
        end = np.where(is_open, start + 2, high)
        rows = {x: space.replace(low=start[i], high=end[i]) for i, x in enumerate(env.agents)}
        bounded = PyTreeSpace(rows) if rows else space.replace(low=start, high=end)
        env = MapActionWrapper(env, jnp.asarray, bounded)
    return RescaleActionWrapper(env, -1.0, 1.0)


def _read_action(space: Space, action: PyTree) -> PyTree:
    """An action in dicts and tuples, with a scalar choice counted from 0, as one of `space`."""
    leaves, structure = flatten_space(space)
    order, outer = jax.tree.flatten(plain(structure.unflatten(range(len(leaves)))))
    parts = dict(zip(order, outer.flatten_up_to(action), strict=True))  # type: ignore[attr-defined]

    def read(leaf: Any, x: Any) -> Any:
        if is_choice(leaf) and np.any(leaf.low):
            return x + int(leaf.low)
        is_squeezed = leaf.shape == (1,) and not np.ndim(x)  # as rejax gives it
        return jnp.reshape(x, (1,)) if is_squeezed else x

    return conform(structure.unflatten([read(x, parts[i]) for i, x in enumerate(leaves)]), space)


def is_choice(space: Space) -> bool:
    """Whether a space is one choice, which the trainers' interfaces count from 0."""
    return isinstance(space, Discrete) and not space.shape


class SpaceKinds(NamedTuple):
    """A library's constructors of spaces."""

    choice: Callable[[int], Any]
    choices: Callable[[np.ndarray], Any] | None
    box: Callable[[Any, Any, Shape, Any], Any]
    named: Callable[[dict[str, Any]], Any]
    listed: Callable[[tuple[Any, ...]], Any]

    def leaf(self, space: Any, is_action: bool) -> Any:
        """One array's space."""
        from_zero = isinstance(space, Discrete) and not np.any(space.low)
        if is_choice(space) and (
            is_action or (from_zero and space.dtype == np.int32 and space.high < 2**16)
        ):
            return self.choice(int(space.n))
        if is_action and from_zero and self.choices is not None:
            return self.choices(np.asarray(space.n))
        return self.box(space.low, space.high, space.shape, space.dtype)

    def convert(self, space: Space, is_action: bool = False) -> Any:
        """The space of `plain` values."""

        def join(tree: PyTree) -> Any:
            if isinstance(tree, dict):
                return self.named({name: join(part) for name, part in tree.items()})
            if isinstance(tree, tuple):
                return self.listed(tuple(map(join, tree)))
            return self.leaf(tree, is_action)

        leaves, structure = flatten_space(space)
        with jax.ensure_compile_time_eval():
            return join(plain(structure.unflatten(leaves)))


def extras_of(env: Environment, last: Info, first: Info) -> dict[str, PyTree]:
    """An Info's extras as a dict, with the suite's own beside them."""
    extras = {
        name: x
        for name, x in across_reset(last, first, observed_extras(env)).items()
        if name not in declared_fields(Info).leaves
    }
    suite = extras.pop("suite") if isinstance(extras.get("suite"), dict) else {}
    return suite | extras
