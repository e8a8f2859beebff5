"""An enfold environment that holds its own state, and what every bridge shows of it."""

import contextlib
import warnings
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from enfold._base import check_count, summarize
from enfold._base.keys import base_key, bits
from enfold._compiler.choices import report_choice
from enfold._compiler.entry import ruled_out
from enfold._engine.once import tracing_once
from enfold._engine.stepping import Timing
from enfold._runtime.actions import ActionReader
from enfold._runtime.runner import Batch, Runner, seed_words
from enfold.bridges._stateful.agents import check_agents
from enfold.bridges._stateful.program import Program, key_of
from enfold.bridges._stateful.xla import XlaBatch
from enfold.core import AutoResetState, Environment, State, check_environment, wrappers_of
from enfold.core.backend import backend_of
from enfold.core.state import edit_state
from enfold.struct import copy_with
from enfold.wrappers.base import Wrapper
from enfold.wrappers.batches import VmapWrapper
from enfold.wrappers.episodes import AutoResetWrapper


class StackRunner(Runner):
    """Steps one instance of a stack or, given `num_envs`, a batch, with the code that it has now.

    A `bridge` is named if its interface has one action and one reward in each row.
    """

    def __init__(
        self,
        env: Environment,
        render_mode: str | None,
        num_envs: int | None = None,
        mode: Timing = "Disabled",
        for_host: bool = True,
        bridge: str | None = None,
    ) -> None:
        super().__init__(env, render_mode, num_envs, mode, for_host, bridge)

    def build(self, *options: Any) -> tuple[Batch, dict[str, Any], ActionReader]:
        self.env, render_mode, num_envs, mode, for_host, bridge = options
        with tracing_once():
            self.program = program = program_of(self.env, num_envs, mode, bridge)
            self.metadata = _metadata(self.env, render_mode)
            batch = (for_host and _direct(program, mode)) or XlaBatch(program, mode, for_host)
        unread = () if for_host else jax.Array  # Reading its values would wait for the device.
        reader = ActionReader(program.bounds["action"], batch.shape, batch.rows, unread)
        return batch, program.bounds, reader

    def state(self) -> State:
        """A copy of the environment's state."""
        state = self.program.state(self.snapshot()[0])
        return state if self.env.traits.auto_resets else state.inner_state

    def render(self, rows: Iterable[int]) -> list[np.ndarray]:
        """One frame for each of some rows."""
        state, render = self.program.state(self.snapshot()[0]), self.program.env.render
        return [np.array(render(state, row // self.batch.rows)) for row in rows]  # type: ignore[call-arg]

    def seed_later_episodes(self, seeds: Iterable[int]) -> None:
        """Go on with the running episodes, and then with those that follow a reset from `seeds`."""
        (flat, seen), words = self.snapshot(), np.array(list(map(seed_words, seeds)), np.uint32)
        keys = jax.vmap(base_key)(key_of(words))
        state = edit_state(
            self.program.state(flat),
            AutoResetState,
            lambda node: copy_with(node, key=keys, episodes=0 * node.episodes),
        )
        self.restore([*(np.array(bits(x)) for x in jax.tree.leaves(state)), flat[-1]], seen)

    def replace(self, **changes: Any) -> None:
        """Go on with other parameters."""
        other = StackRunner(self.env.replace(**changes), *self.options[1:])
        if other.program.flat != self.program.flat:
            raise ValueError(f"{summarize(changes)} changes the state's shape. Make a new bridge.")
        if self.has_started:
            other.restore(*self.snapshot())
        vars(self).update(vars(other))


def _direct(program: Program, mode: Timing) -> Batch | None:
    """The batch that calls kernels with no XLA round them, if there can be one."""
    env, backend = program.env, backend_of(program.env)
    is_sharded = any(isinstance(x, VmapWrapper) and x.mesh for x in wrappers_of(env))
    if backend == "xla" or env.traits.shares_state or is_sharded or ruled_out(backend):
        return None
    from enfold.bridges._stateful.kernels import kernel_batch

    # Whatever fails here, XLA's calls meet again, and there the backend says what becomes of it.
    with contextlib.suppress(Exception):
        batch = kernel_batch(program, mode, backend)
        report_choice("native", "the bridge calls its kernels directly")
        return batch
    return None


class HasRunner:
    """What every bridge shows of the environment beneath it."""

    _runner: Any  # a `StackRunner`, where the runtime's classes know only a `Runner`
    render_mode: str | None

    @property
    def enfold_env(self) -> Environment:
        """The enfold environment."""
        return self._runner.env

    @property
    def enfold_state(self) -> State:
        """A copy of its current state, such as `enfold.freeze` takes."""
        return self._runner.state()

    def _frames(self, count: int) -> list[np.ndarray] | None:
        """A frame for each of the first `count` rows, or None without a render mode."""
        if self.render_mode is None:
            warnings.warn("Nothing is drawn without render_mode='rgb_array'.", stacklevel=3)
            return None
        return self._runner.render(range(count))


class HasOneInstance(HasRunner):
    """`render` and `close` for a bridge that is no batch."""

    def render(self) -> Any:
        frames = self._frames(1)
        return frames[0] if frames else None

    def close(self) -> None:
        self._runner.env.close()


def program_of(env: Any, num_envs: int | None, mode: Timing, bridge: str | None) -> Program:
    """The program that a `StackRunner` compiles."""
    if bridge:
        check_environment(env, bridge)
        check_agents(env, bridge)
    program = Program(_stack_for(env, num_envs, mode), agents_as_rows=bool(bridge))
    one_each = (program.agents,) if program.agents else ()
    if bridge and getattr(program.info.reward, "shape", None) != one_each:
        raise ValueError(
            f"{bridge} needs one number as the reward, which {env!r} does not give. "
            "Combine the rewards with MapRewardWrapper."
        )
    return program


def count_instances(env: Any, num_envs: int | None, bridge: str) -> int:
    """`num_envs`, which a stack that is already a batch may leave out."""
    check_environment(env, bridge)
    size: Any = env.batch_shape[0] if num_envs is None and env.batch_shape else num_envs
    check_count("num_envs", size)
    return int(size)


def _stack_for(env: Environment, num_envs: int | None, mode: Timing) -> Environment:
    """What a runner steps: `env` with an auto-reset and, given `num_envs`, as a batch."""
    if num_envs is None and env.batch_shape:
        stacked = "enfold.StackAgentsWrapper(env)" if env.agents else "env"
        raise ValueError(
            f"This bridge runs one instance, but {env!r} is a batch of {env.batch_shape}. "
            f"Leave out the batch wrapper, or write to_vector_env({stacked})."
        )
    if env.batch_shape not in ((), (num_envs,)):
        raise ValueError(
            f"num_envs is {num_envs}, but the environment is already a batch of {env.batch_shape}. "
            "Pass one instance, or a batch with one axis of that size."
        )
    if env.traits.shares_state and not (env.traits.auto_resets and mode == "SameStep"):
        raise ValueError(
            f"The instances of {env!r} share state, so none can wait for a reset while the others "
            "step. Put AutoResetWrapper beneath what they share, and use "
            "autoreset_mode=AutoresetMode.SAME_STEP."
        )
    env = env if env.traits.auto_resets else AutoResetWrapper(env)
    return env if num_envs is None or env.batch_shape else VmapWrapper(env, num_envs)


def _metadata(env: Environment, render_mode: str | None) -> dict[str, Any]:
    draws = "rgb_array" in env.metadata.get("render_modes", ["rgb_array"]) and any(
        type(layer).render not in (Environment.render, Wrapper.render)
        for layer in (*wrappers_of(env), env.unwrapped)
    )
    metadata = {**env.metadata, "render_modes": ["rgb_array"] if draws else []}
    if render_mode is not None and render_mode not in metadata["render_modes"]:
        remedy = "Use 'rgb_array' or None." if draws else "It has no renderer, so use None."
        raise ValueError(f"{env!r} has no render_mode {render_mode!r}. {remedy}")
    return {"render_fps": 30, **metadata} if draws else metadata
