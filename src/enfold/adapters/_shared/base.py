"""What all adapters share: keys, stable types, time limits, and equality."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NoReturn, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, select, summarize, zeros_like
from enfold._base.contents import ByValue, is_fixed, is_ours
from enfold.adapters._shared.action_names import named_actions
from enfold.adapters._shared.held import Held, has_only_code_of, package_of
from enfold.adapters._shared.options import changed_params
from enfold.adapters._shared.spaces import fit_space
from enfold.adapters._shared.state import AdapterState, former_count
from enfold.adapters._shared.tracing import cast_to, shown_at_start, trace_suite
from enfold.core import Environment, Info
from enfold.core.compiling import call_compiled
from enfold.core.environment import overridable
from enfold.spaces import Space
from enfold.struct import assign, static_field

AdapterT = TypeVar("AdapterT", bound="SuiteAdapter")

# The most steps that a suite's int32 counter can hold; as a limit, it stands for none.
NO_LIMIT = 2**31 - 1

# Keeps step keys apart from those that the suite's reset, and auto-reset, draw from the same key.
_STEP_KEYS = np.uint32(1 << 30)


class SuiteAdapter(Environment[AdapterState]):
    """A suite's environment behind enfold's interface: the base class of every adapter.

    A subclass defines `suite_reset`, `suite_step` and `action_space`, and returns the suite's
    values in whatever types they have. Both methods run under `jit`, on a copy of the state's
    containers, so a suite that writes into its input does the caller no harm.

    Args:
        suite_env: The suite's own object.
        env_params: The suite's parameters. They are leaves, except those that fix a shape. enfold's
            adapters also take a dict of changes to the default ones.
        id: The name that `create` knows, if there is one.
        is_timeout: Which of the suite's ends are timeouts, as for `enfold.adapt`.
    """

    suite_env: Any = static_field()
    env_params: PyTree = None
    id: str | None = static_field(default=None, kw_only=True)
    is_timeout: Callable[[PyTree], Any] | Literal[False] | None = static_field(
        default=None, kw_only=True
    )

    # Fields of `env_params`, a dataclass, that the suite needs as Python values.
    static_params: ClassVar[tuple[str, ...]] = ()

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        """Start an episode. The reward, `suite` and fields that only steps have become zeros.

        Args:
            key: The episode's key.

        Returns:
            The suite's state, and an Info.
        """
        raise NotImplementedError

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        """Make a transition with no reset. Truncation at `max_steps` is added afterwards.

        Args:
            key: A new key for each step.
            state: The suite's state.
            action: An element of `action_space`.

        Returns:
            The suite's next state, and an Info.
        """
        raise NotImplementedError

    def step_count(self, state: PyTree) -> jax.Array | None:
        """Read the episode's clock. Without one, a count is kept beside the suite's state.

        Args:
            state: The suite's state.

        Returns:
            The number of steps made, or None if the state does not have it.
        """
        return None

    def observation_bounds(self) -> Space | None:
        """A space that bounds the observations, or None. Shapes and dtypes come from tracing."""
        return None

    @overridable
    def max_steps(self) -> Any:
        """The time limit, or None."""
        return None

    @overridable
    def metadata(self) -> Mapping[str, Any]:
        """Static facts; by default, the names of the actions in a suite that enfold knows."""
        return named_actions(self.suite_env, lambda: self.action_space)

    @property
    def observation_space(self) -> Space:
        with jax.ensure_compile_time_eval():
            declared = self.observation_bounds()
        return fit_space(declared, trace_suite(self).info.obs)

    def init(self, key: Key) -> tuple[AdapterState, Info]:
        return _init_once(self, key) if is_fixed(self) else call_compiled(_init, self, key)

    def step(self, state: AdapterState, action: PyTree) -> tuple[AdapterState, Info]:
        if not isinstance(state, AdapterState):
            raise TypeError(
                f"step takes the state that init returned, got {type(state).__name__}. To step "
                "from a state of the suite's own, pass state.replace(suite_state=...)."
            )
        if is_fixed(self):
            return _step_once(self, state, action)
        return call_compiled(_step, self, state, action)

    def __flatten__(self) -> tuple[list[Any], Any]:
        children, aux = super().__flatten__()
        names = (name for name in self.static_params if hasattr(self.env_params, name))
        if fixed := {name: getattr(self.env_params, name) for name in names}:
            children[0] = dataclasses.replace(self.env_params, **dict.fromkeys(fixed))
        return children, (*aux, ByValue(fixed) if fixed else None)

    @classmethod
    def __unflatten__(cls, aux: Any, children: Any) -> Self:
        node = super().__unflatten__(aux, children)
        if aux[2] and dataclasses.is_dataclass(node.env_params):
            assign(node, env_params=dataclasses.replace(node.env_params, **aux[2].value))  # type: ignore[type-var]
        return node

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id or vars(self)['suite_env']!r})"

    def __str__(self) -> str:
        if type(self).__repr__ is not SuiteAdapter.__repr__:
            return repr(self)
        parts = [*changed_params(self), f"max_steps={summarize(self.max_steps)}"]
        return f"{repr(self)[:-1]}, {', '.join(parts)})"


# The field stores a `Held`, and reads as the object in it.
SuiteAdapter.suite_env = property(
    lambda self: self.__dict__["suite_env"].value,
    lambda self, value: vars(self).update(
        suite_env=value if isinstance(value, Held) else Held(value)
    ),
)


def created(env: AdapterT, *recipe: Any, factory: Any = None) -> AdapterT:
    """Note that the suite's object was built from `recipe` alone, so that it is traced once.

    `factory` is what the suite's registry holds under the name, which a user may have put there.
    """
    suite, made = str(env.id).partition("::")[0], env.suite_env
    if package_of(made) == suite and has_only_code_of(suite, (recipe, factory)):
        recipe = type(made), jax.config.values["jax_enable_x64"], repr(factory), *recipe
        assign(env, suite_env=Held(made, recipe))
    return env


@is_fixed.register(SuiteAdapter)
def _is_fixed(env: SuiteAdapter) -> bool:
    known = ("builtins", "enfold", "gymnax", package_of(env.suite_env))
    has_own_code = (
        not is_ours(type(env)) or env.is_timeout or package_of(env.env_params) not in known
    )
    return not has_own_code and vars(env)["suite_env"].is_fixed


def _init(env: SuiteAdapter, key: Key) -> tuple[AdapterState, Info]:
    suite = trace_suite(env)
    state, first = suite.reset(key)
    state = cast_to(state, suite.state)
    shown = {
        name: cast_to(value, suite.info.get(name)) for name, value in shown_at_start(first).items()
    }
    counts = env.step_count(state) is None and (suite.uses_key or env.max_steps is not None)
    steps = jnp.int32(0) if counts or former_count(state) is not None else None
    return (
        AdapterState(state, key if suite.uses_key else None, steps),
        zeros_like(suite.info).update(**shown),
    )


def _step(env: SuiteAdapter, state: AdapterState, action: PyTree) -> tuple[AdapterState, Info]:
    def count(inner: PyTree, steps: jax.Array | None) -> Any:
        return steps if (declared := env.step_count(inner)) is None else declared

    suite, episode_key = trace_suite(env), state.key
    inner = cast_to(state.suite_state, suite.state)
    if episode_key is None:
        key = jax.random.key(0)
    else:
        before = count(inner, state.steps).astype(jnp.uint32)
        key = jax.random.fold_in(episode_key, before + _STEP_KEYS)
    inner, info = cast_to(suite.step(key, inner, action), (suite.state, suite.info))
    steps = None if state.steps is None else state.steps + 1
    made = count(inner, steps)
    if episode_key is not None and made is not steps and not is_fixed(env):
        # A user's code may stop the suite's clock or set it back, and no key may come twice.
        other = jax.random.fold_in(episode_key, _STEP_KEYS - 1)
        episode_key = select(made.astype(jnp.uint32) == before + 1, episode_key, other)
    terminated, truncated = info.terminated, info.truncated
    if env.is_timeout:
        timed_out = terminated & jnp.asarray(env.is_timeout(inner), bool).reshape(())
        terminated, truncated = terminated & ~timed_out, truncated | timed_out
    if env.max_steps is not None:
        truncated |= made >= env.max_steps
    return AdapterState(inner, episode_key, steps), info.update(
        terminated=terminated, truncated=truncated & ~terminated
    )


_init_once, _step_once = (jax.jit(fn, inline=True) for fn in (_init, _step))


def refuse_no_limit(env_id: str, reason: str) -> NoReturn:
    """Refuse `max_steps=None`. The reason completes "its time limit ..."."""
    raise ValueError(
        f"{env_id} cannot run with max_steps=None, because its time limit {reason}. "
        "Pass a number, or leave max_steps out."
    )


def legal_or_any(mask: jax.Array, axis: int | None = -1) -> jax.Array:
    """The mask, but all True along `axis` where it allows nothing."""
    mask = mask.astype(bool)
    return mask | ~mask.any(axis, keepdims=True)
