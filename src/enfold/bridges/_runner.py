"""An environment that holds its own state, as every bridge needs."""

import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from enfold._base import PyTree, check_count, mismatch, summarize
from enfold.adapters._state import with_counts
from enfold.bridges._instance import Mode
from enfold.bridges._programs import programs_for
from enfold.bridges._spaces import convert_space
from enfold.core import Environment, State, check_environment, wrappers_of
from enfold.wrappers.base import Wrapper
from enfold.wrappers.batches import VmapWrapper
from enfold.wrappers.episodes import AutoResetWrapper


class Runner:
    """Steps one instance or, given `num_envs`, a batch.

    `reset` returns a dict of `obs` and `info`. `step` adds `reward`, `terminated` and `truncated`
    and, in same-step mode, `final_obs` and `final_info`.
    """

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
        self._compile()
        self._flat: list[jax.Array] | None = None
        self._last: Any = None

    def _compile(self) -> None:
        num_envs, mode, for_host = self._options
        self.programs = programs_for(_stack(self.env, num_envs, mode), mode, for_host)

    def space(self, role: str) -> spaces.Space:
        """A new Gymnasium space for one instance's "observation" or "action"."""
        return convert_space(getattr(self.programs, f"{role}_space"), role)

    def reset(
        self, seeds: Sequence[int | None], rng: np.random.Generator, mask: np.ndarray | None = None
    ) -> dict[str, PyTree]:
        """Begin anew where there is a seed, and keep lasting state elsewhere.

        On the first call, `rng` gives the seeds that are missing.
        """
        programs, shape = self.programs, self.programs.env.batch_shape
        words = np.array([_words(seed) for seed in seeds], np.uint32).reshape(*shape, 2)
        seeded = np.reshape([seed is not None for seed in seeds], shape)
        mask = np.ones(shape, bool) if mask is None else mask
        if self._flat is None and not mask.all():
            raise ResetNeeded("Reset all instances once before you use reset_mask.")
        if self._flat is None and not seeded.all():
            words = np.where(seeded[..., None], words, rng.integers(2**32, size=words.shape))
        if self._flat is None or (seeded & mask).all():
            return self._keep("init", *programs.init(words.astype(np.uint32)))
        if (~seeded & mask).all():
            return self._keep("reset", *programs.reset(self._flat, None, None, None))
        if self.env.traits.shares_state:
            raise ValueError(
                f"The instances of {self.env!r} share state, so they reset together. Leave out "
                "reset_mask, and give a seed for all instances or for none."
            )
        seeding = (seeded & mask, words) if (seeded & mask).any() else None
        return self._keep(
            "reset", *programs.reset(self._flat, self.seen(), mask & ~seeded, seeding)
        )

    def seen(self) -> dict[str, PyTree]:
        """The `obs` that the next action is for, and an `info` with its mask, if there is one."""
        self._started()
        results = self._last[0].unpack(self._last[1])
        masks = {name: x for name, x in results["info"].items() if name == "action_mask"}
        return {"obs": results["obs"], "info": masks}

    def step(self, action: PyTree) -> dict[str, PyTree]:
        """Make one compiled call. An action that is refused changes nothing."""
        programs = self.programs
        return self._keep("step", *programs.step(self._started(), programs.read_action(action)))

    def _keep(self, name: str, flat: list[jax.Array], buffers: list[jax.Array]) -> Any:
        layout = self.programs.layouts[name]
        self._flat, self._last = flat, (layout, buffers)
        return layout.unpack(buffers)

    @property
    def has_started(self) -> bool:
        """Whether there has been a reset."""
        return self._flat is not None

    def _started(self) -> list[jax.Array]:
        if self._flat is None:
            raise ResetNeeded("No episode has started. Call reset() first.")
        return self._flat

    def state(self) -> State:
        """A copy of the environment's state, since each step takes over the buffers of the last."""
        state = self.programs.state([jnp.copy(leaf) for leaf in self._started()])
        return state if self.env.traits.auto_resets else state.inner_state

    def render(self, indices: Sequence[int]) -> list[np.ndarray]:
        """One frame for each of some instances."""
        state = self.programs.state(self._started())
        return [np.array(self.programs.env.render(state, index)) for index in indices]

    def replace(self, **changes: Any) -> None:
        """Go on with other parameters."""
        other = Runner(self.env.replace(**changes), None, *self._options)
        shapes = self.programs.state_shapes, other.programs.state_shapes
        if mismatch(*shapes, "state", ("before", "after")):
            raise ValueError(f"{summarize(changes)} changes the state's shape. Make a new bridge.")
        self.env, self.programs = other.env, other.programs

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "programs"}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        self._compile()
        if self._flat:  # The first release kept two more arrays after the state's leaves.
            count = len(jax.tree.leaves(shapes := self.programs.state_shapes))
            flat = with_counts(shapes, self._flat)
            self._flat = flat[:count] + flat[-1:] * (self.programs.mode == "NextStep")


class HasRunner:
    """What every bridge shows of the environment beneath it."""

    _runner: Runner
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


def _stack(env: Environment, num_envs: int | None, mode: Mode) -> Environment:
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


def _words(seed: Any) -> Sequence[int]:
    """A seed as the two words of a key: below 2**32, those of `jax.random.key(seed)`."""
    if seed is None:
        return 0, 0
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise ValueError(f"A seed must be None or an integer from 0 up, got {seed!r}.")
    if int(seed) >= 2**64:
        return np.random.SeedSequence(int(seed)).generate_state(2).tolist()
    return divmod(int(seed), 2**32)
