"""Check every id of every suite, and print the table of docs/suites.md.

    python -m tests.adapters.sweep [SUITE ...] [--match REGEX] [--trace-only] [--x64]

Each id is traced. The cheap ones also play episodes, half of them heedless of action masks, to
hold their values against their spaces.
An id that would download its assets is counted and never built. Each suite has a process of its
own, in which connections and git are refused as well.
"""

import argparse
import concurrent.futures
import importlib.metadata
import multiprocessing
import re
import sys
from collections import Counter

import jax

import enfold
from tests.adapters import contract

DISTRIBUTIONS = {"kinetix": "kinetix-env", "mujoco_playground": "playground"}
# Ids that take a minute or so to compile, and the larger sizes of the grid worlds.
HEAVY = re.compile(
    r"(brax|kinetix|mujoco_playground)::|craftax::.*Pixels|jaxmarl::.*_\d+[x|]\d+"
    r"|(navix|xminigrid)::(?!.*(5x5|R1-9x9|MemoryS8))"
)
EPISODES, STEPS = 8, 200
COLUMNS = ("played", "traced", "unavailable", "failed")


def refuse_network(event, args):
    """An audit hook. The suites fetch with sockets, or by running git."""
    runs_git = event == "subprocess.Popen" and "git" in str(args[0])
    if runs_git or event in ("socket.getaddrinfo", "socket.connect"):
        raise PermissionError("the sweep downloads nothing")


def downloads(env_id):
    suite, _, name = env_id.partition("::")
    if suite == "mujoco_playground":
        return name not in importlib.import_module(suite).dm_control_suite.ALL_ENVS
    return env_id in ("gymnax::MNISTBandit-bsuite", "jumanji::Sokoban-v0")


def check(env_id, trace_only):
    """The column that an id counts in, and a remark."""
    if downloads(env_id):
        return "unavailable", "downloads its assets"
    if env_id == "jaxmarl::LearnedPolicyEnemySMAX":
        return "unavailable", "needs a trained policy"
    try:
        env = enfold.create(env_id)
    except (OSError, ImportError) as error:
        return "unavailable", str(error)
    contract.check_types(env)
    assert env.id == env_id
    if trace_only or HEAVY.match(env_id):
        return "traced", f"limit {env.max_steps}"
    steps = 0
    for seed in range(EPISODES):
        first, _, _, infos = contract.play(env, STEPS, seed, legal=seed % 2 == 0)
        contract.check_values(env, first, infos)
        steps += contract.episode_length(infos)
    return "played", f"limit {env.max_steps}, {steps} steps"


def sweep(suite, options):
    sys.addaudithook(refuse_network)
    sys.stdout = sys.stderr  # some suites print
    jax.config.update("jax_enable_x64", options.x64)
    jax.config.update("jax_disable_most_optimizations", True)  # compiling is all of the cost
    counts = Counter()
    for env_id in filter(re.compile(options.match).search, enfold.list_envs(suite)):
        try:
            column, remark = check(env_id, options.trace_only)
        except Exception as error:
            column, remark = "failed", f"{type(error).__name__}: {error}"
        counts[column] += 1
        print(f"{column:12}{env_id}: {' '.join(remark.split())[:300]}", flush=True)
    return counts


def main():
    suites = [suite for suite in enfold.list_suites() if suite != "enfold"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", default=suites, metavar="SUITE")
    parser.add_argument("--match", default="", help="only ids that match this expression")
    parser.add_argument("--trace-only", action="store_true", help="compile nothing")
    parser.add_argument("--x64", action="store_true", help="turn on 64-bit types")
    options = parser.parse_args()
    rows, failures = [], 0
    for suite in options.suites:
        with concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as pool:
            counts = pool.submit(sweep, suite, options).result()
        version = importlib.metadata.version(DISTRIBUTIONS.get(suite, suite))
        rows.append([f"`{suite}`", version, counts.total(), *(counts[name] for name in COLUMNS)])
        failures += counts["failed"]
    header = ["Suite", "Version", "Ids", "Played", "Traced only", "Need more", "Failed"]
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
