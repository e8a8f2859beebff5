"""Time one `step` from Python, in enfold's vector environment and its rivals.

python -m benchmarks.bridges [--tasks CartPole DoorKey] [--envs 1 8 64 1024]

It needs the extra bench. All rivals take the same random actions in next-step auto-reset mode, and
take turns in short rounds, so that a change in load falls on all alike.
"""

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Iterator
from typing import Any

import envpool
import gymnasium
import numpy as np
import psutil

import enfold
from enfold._runtime.limits import cores
from enfold.bridges.gymnasium import to_vector_env

# The ids in enfold, in envpool and, if it has a NumPy version, in Gymnasium.
TASKS = {
    "CartPole": ("enfold::CartPole-v1", "CartPole-v1", "CartPole-v1"),
    "DoorKey": ("xminigrid::MiniGrid-DoorKey-8x8", "MiniGrid-DoorKey-8x8-v0", None),
}
COLUMNS = ("enfold", "enfold on XLA", "Gymnasium's NumPy", "envpool")


def build(task: str, size: int) -> dict[str, Any]:
    """The rivals, each reset."""
    ours, pooled, plain = TASKS[task]
    backends = zip(COLUMNS, ("auto", "xla"), strict=False)
    rivals = {name: to_vector_env(enfold.create(ours, backend=x), size) for name, x in backends}
    if plain:
        rivals[COLUMNS[2]] = gymnasium.make_vec(plain, size, "vector_entry_point")
    for envs in rivals.values():
        envs.reset(seed=0)
    rivals["envpool"] = envpool.make_gymnasium(pooled, num_envs=size, seed=0)
    rivals["envpool"].reset()
    return rivals


def draw_actions(envs: Any) -> np.ndarray:
    """A table of random choices."""
    return np.random.default_rng(0).integers(envs.single_action_space.n, size=(251, envs.num_envs))


def run(envs: Any, actions: Iterator[np.ndarray], steps: int) -> float:
    """Seconds for each of some steps."""
    start = time.perf_counter()
    for action in itertools.islice(actions, steps):
        envs.step(action)
    return (time.perf_counter() - start) / steps


def compare(
    rivals: dict[str, Any], table: np.ndarray, rounds: int, seconds: float, multiple: int = 3
) -> dict:
    """Each rival's median time for a call, in microseconds. A round has a `multiple` of steps."""
    actions = {name: itertools.cycle(table) for name in rivals}
    lengths = {}
    for name, envs in rivals.items():
        run(envs, actions[name], 30)
        lengths[name] = multiple * math.ceil(seconds / run(envs, actions[name], 10) / multiple)
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, envs in rivals.items():
            times[name].append(run(envs, actions[name], lengths[name]))
    return {name: round(statistics.median(own) * 1e6, 1) for name, own in times.items()}


def cell(calls: dict[str, float], name: str) -> str:
    """A time and, for a rival, its ratio to that of the first."""
    ours, *_ = calls
    if name not in calls or name == ours:
        return f"{calls[name]:,}" if name in calls else ""
    ratio = float(f"{calls[name] / calls[ours]:.2g}")
    return f"{calls[name]:,} ({ratio:.{0 if ratio >= 10 else 1 if ratio >= 1 else 2}f}×)"  # noqa: RUF001


def watch_memory(envs: Any, table: np.ndarray, steps: int) -> str:
    """The process's resident memory at five points of a long run."""
    actions, sizes = itertools.cycle(table), []
    for _ in range(5):
        run(envs, actions, steps // 5)
        sizes.append(f"{psutil.Process().memory_info().rss / 2**20:.1f}")
    return f"Resident MiB over {steps:,} steps: {', '.join(sizes)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--envs", nargs="+", type=int, default=[1, 8, 64, 1024])
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--seconds", type=float, default=0.02, help="for one rival's round")
    parser.add_argument("--memory-steps", type=int, default=0, help="also watch enfold's memory")
    args = parser.parse_args()
    print(f"{cores()} cores, gymnasium {gymnasium.__version__}, envpool {envpool.__version__}\n")
    print(f"| Task | Instances | {' | '.join(COLUMNS)} |\n" + "|---" * 6 + "|")
    for task, size in itertools.product(args.tasks, args.envs):
        rivals = build(task, size)
        table = draw_actions(rivals["enfold"])
        calls = compare(rivals, table, args.rounds, args.seconds)
        print(f"| {task} | {size:,} | {' | '.join(cell(calls, x) for x in COLUMNS)} |", flush=True)
    if args.memory_steps >= 5:
        print("\n" + watch_memory(rivals["enfold"], table, args.memory_steps))


if __name__ == "__main__":
    main()
