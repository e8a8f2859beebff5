"""Time CartPole through NumPy in four vector environments, and watch enfold's memory.

python -m benchmarks.bridges --envs 1024

It needs gymnasium, envpool and psutil. All rivals take the same random actions in next-step
auto-reset mode, and take turns in short rounds, so that a change in load falls on all alike.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterator
from typing import Any

import envpool
import gymnasium
import jax
import numpy as np
import psutil

import enfold
from enfold.bridges.gymnasium import to_vector_env

OURS = "enfold to_vector_env"


def build(size: int) -> dict[str, Any]:
    """The rivals, each reset."""
    rivals = {
        OURS: to_vector_env(enfold.create("enfold::CartPole-v1"), size),
        "Gymnasium SyncVectorEnv": gymnasium.make_vec("CartPole-v1", size, "sync"),
        "Gymnasium NumPy CartPole": gymnasium.make_vec("CartPole-v1", size, "vector_entry_point"),
    }
    for envs in rivals.values():
        envs.reset(seed=0)
    rivals["envpool"] = envpool.make_gymnasium("CartPole-v1", num_envs=size, seed=0)
    rivals["envpool"].reset()
    return rivals


def run(envs: Any, actions: Iterator[np.ndarray], steps: int) -> float:
    """Seconds for each of some steps."""
    start = time.perf_counter()
    for action in itertools.islice(actions, steps):
        envs.step(action)
    return (time.perf_counter() - start) / steps


def compare(rivals: dict[str, Any], table: np.ndarray, rounds: int, seconds: float) -> None:
    """Print each rival's median time, and its ratio to enfold's."""
    actions = {name: itertools.cycle(table) for name in rivals}
    lengths, ends = {}, {}
    for name, envs in rivals.items():
        run(envs, actions[name], 30)
        results = (envs.step(next(actions[name])) for _ in range(50))
        ends[name] = np.mean([result[2] | result[3] for result in results])
        lengths[name] = max(3, round(seconds / run(envs, actions[name], 10)))
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, envs in rivals.items():
            times[name].append(run(envs, actions[name], lengths[name]))
    calls = {name: round(statistics.median(own) * 1e6, 1) for name, own in times.items()}
    print("| Rival | Ends a step | µs a call | Times as long as enfold |\n|---|---|---|---|")
    for name, call in calls.items():
        print(f"| {name} | {ends[name]:.1%} | {call:,} | {call / calls[OURS]:.2f} |")


def watch_memory(envs: Any, table: np.ndarray, steps: int) -> None:
    """Print the process's resident memory and live JAX arrays at five points of a long run."""
    actions, process = itertools.cycle(table), psutil.Process()
    print("| Steps | Resident MiB | Live JAX arrays |\n|---:|---:|---:|")
    for quarter in range(5):
        if quarter:
            run(envs, actions, steps // 4)
        resident = process.memory_info().rss / 2**20
        print(f"| {quarter * (steps // 4):,} | {resident:.1f} | {len(jax.live_arrays())} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--envs", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=0.05, help="for one rival's round")
    parser.add_argument("--memory-steps", type=int, default=100_000, help="0 to leave it out")
    args = parser.parse_args()
    print(
        f"CartPole-v1, {args.envs:,} instances, {jax.default_backend()}, jax {jax.__version__}, "
        f"gymnasium {gymnasium.__version__}, envpool {envpool.__version__}\n"
    )
    table = np.random.default_rng(0).integers(2, size=(251, args.envs))
    rivals = build(args.envs)
    compare(rivals, table, args.rounds, args.seconds)
    if args.memory_steps >= 4:
        print()
        watch_memory(rivals[OURS], table, args.memory_steps)


if __name__ == "__main__":
    main()
