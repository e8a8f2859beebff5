"""Drawing an environment's parameters for each episode."""

import collections
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np

from enfold._base import Key, PyTree, fix_dtype, same_structure, summarize
from enfold._engine import stepping
from enfold._engine.hook_layer import HookLayer
from enfold._engine.layer import layer_of
from enfold._engine.parameters import parameters_of, with_parameters
from enfold.core import Environment, Fresh, Info, Result, State, Traits, wrappers_of
from enfold.core.state import RandomizeState, find_states
from enfold.struct import copy_with, field, static_field
from enfold.wrappers.arguments import check_function
from enfold.wrappers.base import Wrapper


class RandomizeWrapper(Wrapper):
    """Play each episode of each instance in `sample(key, env)`, drawn from the original `env`.

    `sample` may change numeric parameters, as in `env.replace(gravity=...)`. The spaces stay those
    of the original, so give it bounds that cover every draw. `info.drawn_params` has the values, by
    name, for the episode that `info.obs` is from.

    Args:
        env: The environment to wrap.
        sample: From a key and one instance of `env` to the episode's environment. If it is a
            pytree, such as `jax.tree_util.Partial(fn, weights)`, its arrays are leaves of the
            wrapper, so `replace(sample=...)` with new ones needs no new compilation.

    Example:
        >>> def sample(masses, key, env):
        ...     return env.replace(mass=jax.random.choice(key, masses))
        >>> heavy = jax.tree_util.Partial(sample, jnp.array([4.0, 4.0]))
        >>> env = enfold.RandomizeWrapper(enfold.create("enfold::Pendulum-v1"), heavy)
        >>> float(env.init(jax.random.key(0))[1].drawn_params["mass"])
        4.0
    """

    sample: Callable[[Key, Any], Environment] = static_field()
    sample_arrays: tuple[PyTree, ...] = field(default=(), init=False, repr=False)

    controls_episodes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_function("sample", self.sample)


class _Outline:
    """A sampler that is a pytree, with `...` in place of each of its arrays."""

    def __init__(self, sampler: PyTree) -> None:
        self.sampler = sampler

    def __eq__(self, other: object) -> bool:
        flatten = jax.tree.flatten
        return isinstance(other, _Outline) and flatten(self.sampler) == flatten(other.sampler)

    def __hash__(self) -> int:
        return hash(type(self.sampler))

    def __repr__(self) -> str:
        return summarize(getattr(self.sampler, "func", type(self.sampler)))


def _get_sample(wrapper: RandomizeWrapper) -> Any:
    sample, arrays = vars(wrapper)["sample"], iter(wrapper.sample_arrays)
    if not isinstance(sample, _Outline):
        return sample
    return jax.tree.map(lambda leaf: next(arrays) if leaf is ... else leaf, sample.sampler)


def _set_sample(wrapper: RandomizeWrapper, sample: Any) -> None:
    def is_array(leaf: Any) -> bool:
        return isinstance(leaf, jax.Array | np.ndarray)

    if arrays := tuple(filter(is_array, jax.tree.leaves(sample))) if callable(sample) else ():
        sample = _Outline(jax.tree.map(lambda leaf: ... if is_array(leaf) else leaf, sample))
    vars(wrapper).update(sample=sample, sample_arrays=arrays)


# The static field stores the sampler without its arrays, and reads as the whole.
RandomizeWrapper.sample = property(_get_sample, _set_sample)  # type: ignore[assignment]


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
        return RandomizeState(inner, params), self._reported(params, info)

    def advance(self, state: State, action: PyTree) -> Result:
        inner, info = stepping.advance(*self.inner(state), action)
        return copy_with(state, inner_state=inner), self._reported(state.params, info)

    def inner(self, state: State) -> tuple[Environment, State]:
        return with_parameters(self.env, state.params), state.inner_state

    def _reported(self, params: dict[str, jax.Array], info: Info) -> Info:
        """What a wrapper further in drew from these is what the environment has."""
        return info.update(drawn_params=_by_name(self.env, params) | info.get("drawn_params", {}))


def report_drawn(env: Environment, state: State, info: Info) -> Info:
    """`info`, with the parameters that one instance's `state` holds."""
    wrappers = [layer for layer in wrappers_of(env) if isinstance(layer, RandomizeWrapper)]
    for wrapper, node in zip(wrappers, find_states(state, RandomizeState), strict=False):
        known = info.get("drawn_params", {})
        info = info.update(drawn_params=known | _by_name(wrapper.env, node.params))
    return info


def keeping_draw(wrapper: RandomizeWrapper, params: dict[str, jax.Array]) -> RandomizeWrapper:
    """The wrapper, with the same leaves, and a sampler that always gives `params`."""
    kept = copy_with(wrapper)
    vars(kept)["sample"] = lambda key, env: with_parameters(env, params)
    return kept


def _by_name(env: Environment, params: dict[str, jax.Array]) -> dict[str, jax.Array]:
    """Parameters by path, under names that no other wrapper in the stack changes.

    The environment's have the names that `env_params=` takes. A wrapper's start with its class.
    """
    wrappers, seen = list(wrappers_of(env)), collections.Counter[str]()
    prefixes = [""]
    for name in (type(wrapper).__name__ for wrapper in reversed(wrappers)):
        seen[name] += 1
        prefixes.insert(0, f"{name}{seen[name] if seen[name] > 1 else ''}.")
    named = {}
    for path, _ in jax.tree.leaves_with_path(env):
        if (old := jax.tree_util.keystr(path).removeprefix(".")) not in params:
            continue
        parts = [jax.tree_util.keystr((part,), simple=True) for part in path]
        depth = next(i for i, part in enumerate(parts) if part != "env" or i == len(wrappers))
        parts = parts[depth:]
        if parts[0] == "env_params" and parts[1:] and parts[1] not in vars(env.unwrapped):
            parts = parts[1:]
        named[prefixes[depth] + ".".join(parts)] = params[old]
    return named
