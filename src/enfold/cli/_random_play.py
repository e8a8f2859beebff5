"""Random play in a batch, for any number of steps in constant memory."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from enfold._base import PyTree, check_fits, select, size_of, zeros_like
from enfold._base.arrays import accumulate
from enfold._compiler.choices import recorded_choices
from enfold._compiler.settings import Backend
from enfold._compiler.versions import result_shapes
from enfold.core import Environment, Info, State
from enfold.tools.policies import random_action
from enfold.wrappers.base import Wrapper
from enfold.wrappers.batches import VmapWrapper
from enfold.wrappers.episodes import AutoResetWrapper, time_limit
from enfold.wrappers.statistics import EpisodeStatisticsWrapper

_PIECE_SECONDS = 0.2  # between looks at the clock, the progress line and Ctrl-C


class _Totals(NamedTuple):
    """Each instance's sums. No count exceeds the number of steps.

    A run's last episodes finish only if they are short. So the means are over the episodes that
    start before a step called the cutoff, and there are none until all of those have finished.
    """

    finished: jax.Array
    counted: jax.Array
    length: jax.Array
    reward: PyTree
    lost: PyTree  # what `reward` has rounded away

    def add(self, info: Info, cutoff: jax.Array) -> "_Totals":
        counts = info.done & (self.length < cutoff)
        stats = select(counts, info.stats, zeros_like(info.stats))
        reward = accumulate(self.reward, self.lost, stats.reward)
        return _Totals(
            self.finished + info.done, self.counted + counts, self.length + stats.length, *reward
        )

    def summary(self, cutoff: int) -> dict[str, Any]:
        """Sums over the instances, on the host, in 64 bits and in one order for any devices."""
        finished, episodes, length = (int(np.asarray(x).sum(dtype=np.int64)) for x in self[:3])
        is_whole = np.asarray(self.length).min() >= cutoff

        def mean(reward: jax.Array, lost: jax.Array) -> Any:
            with np.errstate(invalid="ignore"):
                total, error = (np.asarray(x).sum(0, dtype=np.float64) for x in (reward, lost))
                return ((total + error) / episodes).tolist()

        return {
            "episodes": finished,
            "mean_return": jax.tree.map(mean, self.reward, self.lost) if is_whole else None,
            "mean_length": length / episodes if is_whole else None,
        }


class _Loop(NamedTuple):
    state: State
    obs: PyTree  # kept, or the compiler would drop work that any real policy needs
    action: PyTree  # drawn a step ahead, or the compiler would fuse the draw into a slower step
    totals: _Totals


def with_episodes(env: Environment) -> Wrapper:
    """A stack that auto-resets, and reports each episode's return."""
    counted = _counted(env)
    return counted if env.traits.auto_resets else AutoResetWrapper(counted)


def _counted(env: Environment) -> Wrapper:
    """Where one agent plays every side, each side's return is counted beneath that wrapper."""
    if env.traits.mixes_turns and isinstance(env, Wrapper):
        return env.replace(env=_counted(env.env))
    return EpisodeStatisticsWrapper(env)


class RandomPlay:
    """A batch of `env` over `devices`. One that cannot fit is refused before it is compiled."""

    def __init__(
        self, env: Environment, batch_size: int, devices: Sequence[Any], backend: Backend = "xla"
    ) -> None:
        self._mesh = Mesh(np.array(devices), ("batch",))
        mesh = self._mesh if len(devices) > 1 else None
        self._env = with_episodes(env)
        self.backend, self.reason = "xla", "the environment runs on the host"
        if not env.traits.on_host:
            self.reason = "it was asked for"
            self._env = VmapWrapper(self._env, batch_size, mesh, backend=backend)
        began = time.perf_counter()
        # A mesh is part of each array's type, so with one the environment is traced a second time.
        self._sharding = mesh and NamedSharding(mesh, PartitionSpec("batch"))
        self._traced_start = jax.jit(self._start, out_shardings=self._sharding).trace(np.uint32(0))
        self._trace_seconds = time.perf_counter() - began
        self._check_fits(size_of(result_shapes(self._traced_start)))

    def _start(self, seed: jax.Array) -> _Loop:
        state, info = self._env.init(jax.random.key(seed))
        count, reward = zeros_like((info.stats.length, info.stats.reward))
        totals = _Totals(count, count, count, reward, reward)
        return _Loop(state, info.obs, self._draw(seed, np.uint32(0), info), totals)

    def _draw(self, seed: jax.Array, now: Any, info: Info) -> PyTree:
        key = jax.random.fold_in(jax.random.key(~seed), now)  # apart from the starts' key
        return random_action(self._env, key, info.get("action_mask"))

    def _advance(self, loop: _Loop, seed: Any, first: Any, last: Any, cutoff: Any) -> _Loop:
        def step(now: jax.Array, loop: _Loop) -> _Loop:
            state, info = self._env.step(loop.state, loop.action)
            totals = loop.totals.add(info, cutoff.astype(np.int32))
            return _Loop(state, info.obs, self._draw(seed, now + 1, info), totals)

        return jax.lax.fori_loop(first, last, step, loop)

    def _check_fits(self, size: int) -> None:
        what = f"A batch of {self._env.batch_size:,}"
        check_fits(size, what, "Lower --envs.", devices=self._mesh.size)

    def compile(self) -> float:
        """Compile the start and the loop, and return the seconds taken, tracing included."""
        began, number = time.perf_counter(), np.uint32(0)
        advance = jax.jit(
            self._advance,
            in_shardings=(self._sharding, *[None] * 4),
            out_shardings=self._sharding,
            donate_argnums=0,
        )
        with ThreadPoolExecutor(1) as pool:  # the compiler leaves other cores idle
            start = pool.submit(self._traced_start.lower().compile)
            with recorded_choices() as made:
                lowered = advance.lower(result_shapes(self._traced_start), *[number] * 4)
            self.loop = lowered.compile()
        self.backend, self.reason = made[-1] if made else (self.backend, self.reason)
        self.start = start.result()
        self._check_program(self.loop)
        self._check_program(self.start)
        return self._trace_seconds + time.perf_counter() - began

    def _check_program(self, program: Any) -> None:
        if (use := program.memory_analysis()) is not None:
            held = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
            self._check_fits((held + use.temp_size_in_bytes) * self._mesh.size)

    def run(
        self, seed: int, steps: int, report: Callable[[int], Any]
    ) -> tuple[dict[str, Any], float]:
        """Play `steps` steps, reporting each further count of them; give the summary and time."""
        loop = jax.block_until_ready(self.start(np.uint32(seed)))
        limit = time_limit(self._env)
        cutoff = max(1, steps // 2 if limit is None else steps - int(limit) + 1)
        done, piece, seconds = 0, 1, 0.0
        while done < steps:
            began, last = time.perf_counter(), min(done + piece, steps)
            loop = self.loop(loop, *map(np.uint32, (seed, done, last, cutoff)))
            jax.block_until_ready(loop)
            took = time.perf_counter() - began
            report(last - done)
            done, seconds = last, seconds + took
            piece = max(1, int(piece * _PIECE_SECONDS / max(took, _PIECE_SECONDS / 8)))
        return loop.totals.summary(cutoff), seconds
