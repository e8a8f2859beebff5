"""An enfold environment that holds its own state, as every bridge needs."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from enfold._base import check_count, mismatch, summarize
from enfold._runtime.actions import ActionReader
from enfold._runtime.kernels import seen_in
from enfold._runtime.stepper import Stepper
from enfold.adapters._state import with_counts
from enfold.bridges._instance import Mode
from enfold.bridges._programs import programs_for
from enfold.core import Environment, State, check_environment, wrappers_of
from enfold.wrappers.base import Wrapper
from enfold.wrappers.batches import VmapWrapper
from enfold.wrappers.episodes import AutoResetWrapper


class Runner(Stepper):
    """Steps one instance of an enfold environment or, given `num_envs`, a batch."""

    def __init__(
        self,
        env: Environment,
        render_mode: str | None,
        num_envs: int | None = None,
        mode: Mode = "Disabled",
        for_host: bool = True,
    ) -> None:
        self.env, self.metadata = env, _metadata(env, render_mode)
        self._options = num_envs, mode, for_host
        self.build()

    def build(self) -> None:
        num_envs, mode, for_host = self._options
        self.programs = programs = programs_for(stack_for(self.env, num_envs, mode), mode, for_host)
        self.batch, self.batch_shape = programs.batch(), programs.env.batch_shape
        self.bounds = programs.bounds
        # Reading the values of a JAX array would wait for the device.
        self.read_action = ActionReader(self.bounds["action"], self.batch_shape, jax.Array)

    def state(self) -> State:
        """A copy of the environment's state."""
        state = self.programs.state(self.started().state())
        return state if self.env.traits.auto_resets else state.inner_state

    def render(self, indices: Sequence[int]) -> list[np.ndarray]:
        """One frame for each of some instances."""
        state = self.programs.state(self.started().state())
        return [np.array(self.programs.env.render(state, index)) for index in indices]

    def replace(self, **changes: Any) -> None:
        """Go on with other parameters."""
        other = Runner(self.env.replace(**changes), None, *self._options)
        shapes = self.programs.state_shapes, other.programs.state_shapes
        if mismatch(*shapes, "state", ("before", "after")):
            raise ValueError(f"{summarize(changes)} changes the state's shape. Make a new bridge.")
        if self.has_started:
            other.batch.restore(self.batch.state(), self.seen())
        vars(self).update(vars(other), metadata=self.metadata)

    def __getstate__(self) -> dict[str, Any]:
        values = super().__getstate__()
        del values["programs"]
        if values["kept"]:
            values["kept"] = self.programs.typed(values["kept"][0]), values["kept"][1]
        return values

    def __setstate__(self, values: dict[str, Any]) -> None:
        if "kept" in values:
            super().__setstate__(values)
            return
        # Earlier releases kept XLA's buffers, and the first one two more arrays after the leaves.
        flat, last = values.pop("_flat"), values.pop("_last")
        super().__setstate__({**values, "has_started": flat is not None, "kept": None})
        if flat is not None:
            count = len(jax.tree.leaves(shapes := self.programs.state_shapes))
            flat = with_counts(shapes, flat)
            flat = flat[:count] + flat[-1:] * (self.programs.mode == "NextStep")
            self.batch.restore(flat, seen_in(last[0].unpack(last[1])))


class HasRunner:
    """What every bridge shows of the environment beneath it."""

    _runner: Any  # a `Runner`, where the runtime's classes know only a `Stepper`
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
        """A frame for each of the first `count` instances, or None without a render mode."""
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


def single_agent_runner(env: Any, bridge: str, *args: Any) -> Runner:
    """A runner for the interfaces that have one agent and one reward."""
    check_environment(env, bridge)
    if env.agents:
        raise ValueError(
            f"{bridge} is for one agent, but {env.id or type(env).__name__} has "
            f"{len(env.agents)}. Use enfold.bridges.pettingzoo or, for self-play in a turn-based "
            "game, CurrentPlayerWrapper."
        )
    runner = Runner(env, *args)
    programs = runner.programs
    if getattr(programs.info_shapes.reward, "shape", None) != programs.env.batch_shape:
        raise ValueError(
            f"{bridge} needs one number as the reward, which {env!r} does not give. "
            "Combine the rewards with MapRewardWrapper."
        )
    return runner


def count_instances(env: Any, num_envs: int | None, bridge: str) -> int:
    """`num_envs`, which a stack that is already a batch may leave out."""
    check_environment(env, bridge)
    size: Any = env.batch_shape[0] if num_envs is None and env.batch_shape else num_envs
    check_count("num_envs", size)
    return int(size)


def stack_for(env: Environment, num_envs: int | None, mode: Mode) -> Environment:
    """What a runner steps: `env` with an auto-reset and, given `num_envs`, as a batch."""
    if num_envs is None and env.batch_shape:
        raise ValueError(
            f"This bridge runs one instance, but {env!r} is a batch of {env.batch_shape}. "
            "Leave out the batch wrapper, or use to_vector_env."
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
