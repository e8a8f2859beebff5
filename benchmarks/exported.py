"""Export a task, and time a new process to its first step, and a step beside envpool's.

python -m benchmarks.exported [--id ID --envpool-id ID]

It needs the extra bench. With JAX_COMPILATION_CACHE_DIR set, a second run compiles nothing.
"""

import argparse
import importlib
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile

import envpool

import enfold
from benchmarks.bridges import cell, compare, draw_actions

FIRST_STEP = """
import exported, sys
envs = exported.make_vec(64)
envs.reset(seed=0)
envs.step(envs.action_space.sample())
assert "jax" not in sys.modules
"""


def seconds_of(command: list[str], folder: str) -> float:
    """Those of a whole process."""
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--id", default="craftax::Craftax-Classic-Symbolic-v1")
    parser.add_argument("--envpool-id", default="Craftax-Classic-Symbolic-v1")
    parser.add_argument("--envs", nargs="+", type=int, default=[1, 8, 64, 1024])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        wheel = enfold.export(enfold.create(args.id), "exported", folder)
        print(f"Export: {time.perf_counter() - start:.0f} s, {wheel.stat().st_size / 1e6:.2f} MB")
        with zipfile.ZipFile(wheel) as files:
            files.extractall(folder)
            print(files.read("exported-0.1.0.dist-info/METADATA").decode().partition("\n\n")[2])
        times = [seconds_of([sys.executable, "-c", FIRST_STEP], folder) for _ in range(7)]
        print(f"A new process to its first step and exit: {statistics.median(times):.2f} s\n")
        sys.path.append(folder)
        print("| Instances | The wheel | envpool |\n|---|---|---|")
        for size in args.envs:
            ours = importlib.import_module("exported").make_vec(size)
            pool = envpool.make_gymnasium(args.envpool_id, num_envs=size, seed=0)
            ours.reset(seed=0), pool.reset()
            calls = compare({"ours": ours, "envpool": pool}, draw_actions(ours), 11, 0.03)
            print(f"| {size:,} | {cell(calls, 'ours')} | {cell(calls, 'envpool')} |", flush=True)


if __name__ == "__main__":
    main()
