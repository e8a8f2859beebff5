"""A batch whose state lives outside JAX, behind the interface of a batch that auto-resets."""

import secrets
import threading
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from enfold._base import PyTree, default_float, instance_keys, select, zeros_like
from enfold._base.contents import is_fixed
from enfold._base.keys import bits
from enfold._compiler.host import call_host
from enfold._engine.layer import Crossing, layer_of
from enfold.core import AutoResetState, Environment, Info, Result, State, Traits
from enfold.core.compiling import call_compiled
from enfold.core.info import NEXT_FIELDS
from enfold.core.state import HostState
from enfold.spaces import Space
from enfold.struct import static_field
from enfold.wrappers.batches import BatchWrapper, CopiesLayer


class Engine(Protocol):
    """Steps a batch on the host, in NumPy. It knows nothing of JAX."""

    size: int
    observation_space: Space
    action_space: Space
    extras: dict[str, PyTree]  # of one instance, as `jax.ShapeDtypeStruct`s
    max_steps: int | None
    metadata: dict[str, Any]
    env: Any

    def reset(self, seeds: np.ndarray) -> dict[str, PyTree]:
        """Start every instance anew. Gives `obs`, and `action_mask` if it is one of `extras`."""

    def step(self, action: PyTree) -> tuple[dict[str, PyTree], dict[str, PyTree]]:
        """Step, and restart what ended. Gives the step's fields, and what `reset` gives."""

    def render(self, index: int) -> np.ndarray:
        """Draw one instance."""

    def close(self) -> None:
        """Release the environments."""


class Connection:
    """An engine, and the one token that stands for its present state."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self._token, self._lock = engine, None, threading.Lock()

    def start(self, seeds: np.ndarray) -> tuple[np.ndarray, dict[str, PyTree]]:
        """A new token, and the first observations."""
        with self._lock:
            self._token = None
            seen = self.engine.reset(seeds)
            return self._issue(secrets.randbits(32), 0), seen

    def step(self, token: np.ndarray, action: PyTree) -> tuple[Any, ...]:
        """The next token, and what the engine gives."""
        with self._lock:
            start, steps = self.check(token)
            self._token = None  # A step that fails may leave the instances anywhere.
            results = self.engine.step(action)
            return self._issue(start, (steps + 1) % 2**32), *results

    def check(self, token: ArrayLike) -> list[int]:
        """Refuse a token that is not the present one."""
        if (given := np.asarray(token).tolist()) != self._token:
            raise ValueError(
                "This is not the latest state of the environment, which lives on the host and "
                "cannot go back. Use each state once, or start anew with init or reset."
            )
        return given

    def cast(self, path: Any, like: jax.ShapeDtypeStruct, value: ArrayLike) -> np.ndarray:
        """A copy in JAX's dtype. A loss beyond a float's rounding is an error."""
        value = np.asarray(value)
        if value.dtype == like.dtype or value.dtype == object:
            return value.astype(like.dtype)
        with np.errstate(all="ignore"):
            cast = value.astype(like.dtype)
        rounds = value.dtype.kind == "f" and jnp.issubdtype(like.dtype, jnp.floating)
        lost = np.isinf(cast) != np.isinf(value) if rounds else cast != value
        if lost.any():
            name = jax.tree_util.keystr(path[1:], simple=True, separator=".")
            raise ValueError(
                f"The environment gave {value[lost][0]} as {name}, which was {like.dtype} when "
                "enfold first saw it. Give it one NumPy dtype on every step that holds all its "
                "values, such as np.float32, or turn on jax_enable_x64."
            )
        return cast

    def _issue(self, *token: int) -> np.ndarray:
        self._token = list(token)  # type: ignore[assignment]
        return np.array(token, np.uint32)

    def __copy__(self) -> "Connection":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("An environment on the host cannot be pickled or copied. Create it again.")


is_fixed.register(Connection, lambda _: True)  # A program calls the engine as it then is.


class HostInstance(Environment):
    """One instance of an engine, as the wrappers around it see it. Only the batch can step."""

    connection: Connection = static_field(repr=False)
    id: str | None = static_field(default=None)

    @property
    def observation_space(self) -> Space:
        return self.connection.engine.observation_space

    @property
    def action_space(self) -> Space:
        return self.connection.engine.action_space

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self.connection.engine.metadata

    @property
    def max_steps(self) -> int | None:
        """The time limit, where the engine says."""
        return self.connection.engine.max_steps

    @property
    def suite_env(self) -> Any:
        """The engine's own vector environment."""
        return self.connection.engine.env

    def close(self) -> None:
        self.connection.engine.close()


class HostEnvironment(BatchWrapper):
    """A batch on the host. It auto-resets, and its state is a token that orders the calls."""

    controls_episodes: ClassVar[bool] = True

    @property
    def id(self) -> str | None:
        return self.env.id

    def render(self, state: State, index: int | tuple[int, ...] = 0) -> np.ndarray:
        self.connection.check(state.unwrapped.token)
        return np.array(
            self.connection.engine.render(range(self.batch_size)[np.ravel(index)[0]]), np.uint8
        )

    def __repr__(self) -> str:
        return f"HostEnvironment({self.id or self.suite_env!r}, batch_size={self.batch_size})"

    def __str__(self) -> str:
        return f"{repr(self)[:-1]}, max_steps={self.max_steps})"


def on_host(engine: Engine, env_id: str | None = None) -> HostEnvironment:
    """The environment that an engine runs."""
    return HostEnvironment(HostInstance(Connection(engine), env_id), engine.size)


@layer_of.register(HostEnvironment)
class _HostLayer(CopiesLayer[HostEnvironment]):
    declares = Traits(adds_batch=True, auto_resets=True, shares_state=True, on_host=True)

    def start(self, key: Any, state: State) -> Result:
        return call_compiled(_start, self.wrapper, key)

    def start_engine(self, key: Any) -> Result:
        keys = instance_keys(key, (self.size,))
        # `jax.random.key(s)` gives the seeds s, s + 1, ..., as the engines' own `seed=s` does.
        words = jax.lax.reduce(bits(key), np.uint32(0), jnp.bitwise_xor, [key.ndim])
        seeds = (words if key.ndim else words + jnp.arange(self.size, dtype=np.uint32)) % (
            2**31 - 1
        )
        blank = self._blank()
        token, seen = self._call(self.wrapper.connection.start, (_TOKEN, _seen(blank)), seeds)
        counts = jnp.zeros(self.size, jnp.uint32)
        return AutoResetState(HostState(token), keys, counts), Info(**zeros_like(blank) | seen)

    def transition(self, state: State, action: PyTree) -> Crossing:
        blank, connection = self._blank(), self.wrapper.connection
        token, fields, seen = self._call(
            connection.step, (_TOKEN, blank, _seen(blank)), state.inner_state.token, action
        )
        last = Info(**fields)
        first = select(last.done, Info(**zeros_like(blank) | seen), last).update(**seen)
        episodes = state.episodes + last.done.astype(jnp.uint32)
        return AutoResetState(HostState(token), state.key, episodes), last, first

    def _blank(self) -> dict[str, PyTree]:
        """The shapes and dtypes of a step's fields."""
        flag, reward = (jax.ShapeDtypeStruct((), dtype) for dtype in (bool, default_float()))
        one = {
            "obs": self.env.observation_space.template,
            "reward": reward,
            "terminated": flag,
            "truncated": flag,
        }
        one |= self.wrapper.connection.engine.extras
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((self.size, *x.shape), x.dtype), one)

    def _call(self, method: Callable[..., PyTree], shapes: PyTree, *args: PyTree) -> PyTree:
        def cast(*args: PyTree) -> PyTree:
            return jax.tree.map_with_path(self.wrapper.connection.cast, shapes, method(*args))

        return call_host(cast, shapes, *args)


def _start(env: HostEnvironment, key: Any) -> Result:
    return _HostLayer(env).start_engine(key)


_TOKEN = jax.ShapeDtypeStruct((2,), np.uint32)


def _seen(fields: dict[str, PyTree]) -> dict[str, PyTree]:
    return {name: value for name, value in fields.items() if name in NEXT_FIELDS}
