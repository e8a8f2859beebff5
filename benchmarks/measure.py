"""Time the rivals on one environment, in this process, and print one JSON line.

python -m benchmarks.measure gymnax::CartPole-v1 --envs 1024 --steps 1000
"""

import argparse
import contextlib
import json
import math
import os
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import enfold
from benchmarks.others import OtherRunner, serve
from benchmarks.ports import PORTS, EngineRunner, PortRunner
from benchmarks.rivals import ALL, EndAtRandom, Rival, build
from enfold._base.arrays import fix_dtype, fix_dtypes
from enfold._base.memory import size_of

SLICES = 8  # The rivals take turns after each slice of the steps.
ACTION_ROWS = 251


class Runner:
    """One rival's compiled loop.

    Each step's observations are written out in full and carried on, as for a policy. Rewards and
    ends are summed, and so is one instance's observation, or with `sum_all` everyone's.
    """

    def __init__(self, rival: Rival, actions: Any, sum_all: bool = False) -> None:
        def loop(state: Any, actions: Any, first: jax.Array, last: jax.Array) -> Any:
            @jax.jit(inline=True)
            def step(t: jax.Array, state: Any) -> Any:
                action = jax.tree.map(lambda table: table[t % len(table)], actions)
                key = jax.random.fold_in(jax.random.key(1), t)
                after, obs, reward, done = rival.step(key, state, action)
                # Some suites change a dtype between reset and step.
                return jax.tree.map(_like, after, state), (obs, reward, done.astype(jnp.int32))

            def consume(t: jax.Array, carry: Any) -> Any:
                state, (obs, *counted) = step(t, carry[0])
                read = [x if sum_all else x[t % len(x)] for x in jax.tree.leaves(obs)]
                total = carry[2] + sum(x.sum(dtype=jnp.float32) for x in read)
                return state, obs, total, *jax.tree.map(jnp.add, list(carry[3:]), counted)

            obs, *counted = jax.tree.map(jnp.zeros_like, step.eval_shape(first, state)[1])
            return jax.lax.fori_loop(first, last, consume, (state, obs, jnp.float32(0), *counted))

        jax.clear_caches()
        self.actions = actions
        began = time.perf_counter()
        init = jax.jit(lambda key: fix_dtypes(rival.init(key)))
        self.start = jax.block_until_ready(init(jax.random.key(0)))
        self.loop = jax.jit(loop).lower(self.start, actions, np.int32(0), np.int32(0)).compile()
        self.compile_seconds = time.perf_counter() - began
        memory = self.loop.memory_analysis()
        self.peak_bytes = (
            memory.temp_size_in_bytes + memory.output_size_in_bytes + size_of(self.start)
        )
        self.best = np.full(SLICES, np.inf)
        self.episodes = np.zeros(SLICES, int)
        jax.block_until_ready(self.loop(self.start, actions, np.int32(0), np.int32(1)))  # warm-up

    def run_slice(self, index: int, length: int) -> None:
        state = self.state if index else self.start
        began = time.perf_counter()
        result = self.loop(
            state, self.actions, np.int32(index * length), np.int32((index + 1) * length)
        )
        self.state, *totals = jax.block_until_ready(result)
        self.best[index] = min(self.best[index], time.perf_counter() - began)
        self.episodes[index] = np.sum(np.asarray(totals[-1]))


def _like(new: Any, old: Any) -> Any:
    return fix_dtype(new, old.dtype)


def draw_actions(env: Any, size: int, rows: int) -> Any:
    """Uniform actions, legal or not, drawn ahead so that the timing holds no policy."""
    space = enfold.BatchedSpace(enfold.BatchedSpace(env.action_space, size), rows)
    actions = space.sample(jax.random.key(2))
    return dict.fromkeys(env.agents, actions[env.agents[0]]) if env.turn_based else actions


def measure(options: argparse.Namespace) -> dict[str, Any]:
    """Compile every rival, then time them in turns. Each slice counts with its best pass."""
    limit = {} if options.max_steps is None else {"max_steps": options.max_steps}
    env = enfold.create(options.id, **limit)
    names = options.rivals.split(",") + ["other"] * bool(options.other)
    if options.end_share:
        env = EndAtRandom(env, options.end_share)
        if not all(name.startswith("enfold") for name in names):
            raise SystemExit("Only enfold takes --end-share. Try --rivals enfold,enfold-select.")
    size, length = options.envs, math.ceil(options.steps / SLICES)
    steps = length * SLICES
    actions = draw_actions(env, size, min(ACTION_ROWS, steps))
    jax.jit(jnp.sin)(1.0)  # The first compilation also starts the compiler.
    if options.serve:
        sys.exit(serve(Runner(build("enfold-auto", env, size, 1), actions, options.sum_all)))
    runners: dict[str, Any] = {}
    failed, pool = {}, 1
    for name in names:
        try:
            if name == "other":
                runners[name] = OtherRunner(options.other, SLICES)
            elif name == "mujoco":
                data = runners[names[0]].start.unwrapped.suite_state.data
                runners[name] = EngineRunner(env.suite_env, data, np.asarray(actions), SLICES)
            elif name == "envpool":
                if options.id in PORTS:
                    moves = np.asarray(actions[env.agents[0]] if env.turn_based else actions)
                    runners[name] = PortRunner(options.id, moves, SLICES, **limit)
            elif rival := build(name, env, size, pool):
                runners[name] = Runner(rival, actions, options.sum_all)
        except Exception as error:
            if name.startswith("enfold"):
                raise
            failed[name] = f"{type(error).__name__}: {str(error).splitlines()[0][:200]}"
        if name == "enfold" and "envelope-pooled" in names:  # Its pool holds the mean ends a step.
            for index in range(SLICES):
                runners[name].run_slice(index, length)
            pool = max(1, math.ceil(runners[name].episodes.sum() / steps))
            runners[name].best[:] = np.inf  # This pass would give it one more try than the others.
    # Resetting every instance takes the same time on each step, so a few steps will do.
    lengths = {name: min(length, 4) if name == "reset" else length for name in runners}
    began, passes = time.perf_counter(), 0
    while not passes or (passes < 25 and time.perf_counter() - began < options.seconds):
        passes += 1
        for index in range(SLICES):
            for name, runner in runners.items():
                runner.run_slice(index, lengths[name])
    if limit:  # Some suites' own auto-reset knows nothing of it, and would do less work.
        ends = runners[names[0]].episodes.sum()
        for name in [name for name in runners if name.startswith(("suite", "stoa"))]:
            if runners[name].episodes.sum() < 0.85 * ends:
                failed[name] = "It does not take the time limit."
                del runners[name]
    results = {
        name: {
            "step_seconds": float(f"{runner.best.sum() / SLICES / lengths[name]:.4g}"),
            "episodes": int(runner.episodes.sum()),
            "compile_seconds": round(runner.compile_seconds, 2),
            "peak_bytes": runner.peak_bytes,
        }
        for name, runner in runners.items()
    }
    return {
        "id": options.id,
        "envs": size,
        "steps": steps,
        **limit,
        "end_share": options.end_share,
        "sum_all": options.sum_all,
        "pool": pool,
        "passes": passes,
        "avx2": options.avx2,
        "cores": len(os.sched_getaffinity(0)),
        "devices": f"{jax.device_count()} {jax.devices()[0].device_kind}",
        "jax": jax.__version__,
        "results": results,
        "failed": failed,
    }


def only_avx2() -> None:
    """Make XLA and enfold's compiler take this processor for one without AVX-512."""
    import llvmlite.binding as llvm

    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_max_isa=AVX2"
    features = llvm.get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
    llvm.get_host_cpu_features = lambda: features


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("id")
    parser.add_argument("--envs", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=256)
    parser.add_argument("--max-steps", type=int, help="a time limit in place of the suite's")
    parser.add_argument("--end-share", type=float, default=0, help="end so many more at random")
    parser.add_argument("--rivals", "--contenders", default=ALL, help=f"default: {ALL}")
    parser.add_argument("--seconds", type=float, default=4, help="repeat passes for this long")
    parser.add_argument("--sum-all", action="store_true", help="also sum every observation")
    parser.add_argument("--avx2", action="store_true", help="use no wider vectors")
    parser.add_argument("--other", help="another checkout of enfold, to time beside this one")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.avx2:
        only_avx2()
    with contextlib.redirect_stdout(sys.stderr):  # Suites print.
        row = measure(options)
    print(json.dumps(row))


if __name__ == "__main__":
    main()
