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
from enfold._compiler.entry import call_rewritten
from enfold._compiler.settings import Backend
from enfold._compiler.versions import result_shapes
from enfold.core import Environment, Info, State
from enfold.tools.policies import random_action
from enfold.wrappers.base import Wrapper
from enfold.wrappers.batches import VmapWrapper
from enfold.wrappers.episodes import AutoResetWrapper
from enfold.wrappers.statistics import EpisodeStatisticsWrapper

_PIECE_SECONDS = 0.2  # between looks at the clock, the progress line and Ctrl-C


class _Totals(NamedTuple):
    """Each instance's sums over its finished episodes. No count exceeds the number of steps."""

    episodes: jax.Array
    length: jax.Array
    reward: PyTree
    lost: PyTree  # what `reward` has rounded away

    def add(self, info: Info) -> "_Totals":
        stats = select(info.done, info.stats, zeros_like(info.stats))
        reward = accumulate(self.reward, self.lost, stats.reward)
        return _Totals(
            self.episodes + info.done.astype(np.int32), self.length + stats.length, *reward
        )

    def summary(self) -> dict[str, Any]:
        """Sums over the instances, on the host, in 64 bits and in one order for any devices."""
        episodes, length = (int(np.asarray(x).sum(dtype=np.int64)) for x in self[:2])

        def mean(reward: jax.Array, lost: jax.Array) -> Any:
            with np.errstate(invalid="ignore"):
                total, error = (np.asarray(x).sum(0, dtype=np.float64) for x in (reward, lost))
                return ((total + error) / episodes).tolist()

        return {
            "episodes": episodes,
            "mean_return": jax.tree.map(mean, self.reward, self.lost) if episodes else None,
            "mean_length": length / episodes if episodes else None,
        }


class _Loop(NamedTuple):
    state: State
    obs: PyTree  # kept, or the compiler would drop work that any real policy needs
    action: PyTree  # drawn a step ahead, or the compiler would fuse the draw into a slower step
    totals: _Totals


def with_episodes(env: Environment) -> Wrapper:
    """A stack that auto-resets, and reports each episode's return."""
    counted = EpisodeStatisticsWrapper(env)
    return counted if env.traits.auto_resets else AutoResetWrapper(counted)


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
        totals = _Totals(count, count, reward, reward)
        return _Loop(state, info.obs, self._draw(seed, np.uint32(0), info), totals)

    def _draw(self, seed: jax.Array, now: Any, info: Info) -> PyTree:
        def draw() -> PyTree:
            key = jax.random.fold_in(jax.random.key(~seed), now)  # apart from the starts' key
            return random_action(self._env, key, info.get("action_mask"))

        return call_rewritten(draw)

    def _advance(self, loop: _Loop, seed: jax.Array, first: jax.Array, last: jax.Array) -> _Loop:
        def step(now: jax.Array, loop: _Loop) -> _Loop:
            state, info = self._env.step(loop.state, loop.action)
            return _Loop(state, info.obs, self._draw(seed, now + 1, info), loop.totals.add(info))

        return jax.lax.fori_loop(first, last, step, loop)

    def _check_fits(self, size: int) -> None:
        what = f"A batch of {self._env.batch_size:,}"
        check_fits(size, what, "Lower --envs.", devices=self._mesh.size)

    def compile(self) -> float:
        """Compile the start and the loop, and return the seconds taken, tracing included."""
        began, number = time.perf_counter(), np.uint32(0)
        advance = jax.jit(
            self._advance,
            in_shardings=(self._sharding, None, None, None),
            out_shardings=self._sharding,
            donate_argnums=0,
        )
        with ThreadPoolExecutor(1) as pool:  # the compiler leaves other cores idle
            start = pool.submit(self._traced_start.lower().compile)
            with recorded_choices() as made:
                lowered = advance.lower(result_shapes(self._traced_start), number, number, number)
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
        self, seed: int, steps: int, report: Callable[[int, float], None]
    ) -> tuple[dict[str, Any], float]:
        """Play `steps` steps, calling `report(steps done, seconds)`; give the summary and time."""
        loop = jax.block_until_ready(self.start(np.uint32(seed)))
        done, piece, seconds = 0, 1, 0.0
        while done < steps:
            began, last = time.perf_counter(), min(done + piece, steps)
            loop = self.loop(loop, np.uint32(seed), np.uint32(done), np.uint32(last))
            jax.block_until_ready(loop)
            took = time.perf_counter() - began
            done, seconds = last, seconds + took
            piece = max(1, int(piece * _PIECE_SECONDS / max(took, _PIECE_SECONDS / 8)))
            report(done, seconds)
        return loop.totals.summary(), seconds
