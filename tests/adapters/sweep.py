"""Play every id of every suite, and print the table of docs/suites.md.

    python -m tests.adapters.sweep [SUITE_OR_ID ...] [--match REGEX] [--trace-only | --native-only]
        [--x64] [--log FILE]

Each id, and each observation option, plays episodes, half of them heedless of action masks. Its
values are held against its spaces, and its steps against the suite's own and the native backend's.
An id that would download its assets is counted and never built. A few cases at a time have a
process of their own, in which connections and git are refused as well. XLA has its usual settings.

With `--log`, a run that was stopped goes on where it was, and tries the failed cases again.
"""

import argparse
import functools
import gc
import importlib.metadata
import json
import math
import multiprocessing
import os
import re
import sys
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import jax
import numpy as np

import enfold
from enfold._base.arrays import fix_dtypes
from enfold._base.trees import same_structure, summarize
from enfold.registry import runs_on_host
from tests.adapters import contract
from tests.adapters.options import options
from tests.adapters.originals import original

DISTRIBUTIONS = {"kinetix": "kinetix-env", "mujoco_playground": "playground"}
PHYSICS = re.compile(r"(brax|kinetix|mujoco_playground)::|jaxmarl::.*_\d+[x|]\d+")
# The engines on the host have tests of their own, and popgym_arcade an environment of its own.
NOT_BY_DEFAULT = ("enfold", "ale", "envpool", "popgym_arcade")
COLUMNS = ("played", "options", "native", "unavailable", "failed")
CASES_IN_A_PROCESS = {"kinetix": 100, "craftax": 1, "brax": 4, "mujoco_playground": 5}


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


def build(env_id, kwargs):
    env = enfold.create(env_id, {name: x for name, x in kwargs.items() if name != "wrapper"})
    assert env.id == env_id
    if "wrapper" in kwargs:
        env = env.replace(suite_env=kwargs["wrapper"](env.suite_env))
    return env.replace(id=None)  # so that levels of one size share a compilation


def as_the_suite_shows(env, info):
    """The observation in the suite's own form, where the adapter has split it by agent."""
    if type(env).__name__ == "PgxAdapter" and env.agents:
        return next(info.obs[agent] for agent in env.agents if info.active[agent])
    return info.global_obs if type(env).__name__ == "JumanjiAdapter" and env.agents else info.obs


def assert_same(ours, theirs, tolerance):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        scale = max(1.0, float(np.abs(np.float64(b)).max(initial=0))) if tolerance > 1e-4 else 1
        np.testing.assert_allclose(np.ravel(a), np.ravel(b), rtol=tolerance, atol=tolerance * scale)


def compare(env, suite, played, seed, is_chaotic):
    """Step the suite beside an episode. Physics steps from our state, so rounding cannot grow."""
    (reset, step), (first, *steps) = suite, played
    tolerance = 1e-2 if is_chaotic else 1e-4
    state, obs = reset(jax.random.key(seed))
    assert_same(as_the_suite_shows(env, first), obs, tolerance)
    for t in range(contract.episode_length(steps[2])):
        ours, action, info = contract.at(steps, t)
        state, obs, reward, done = step(contract.step_key(ours, t), fix_dtypes(state), action)
        assert_same(as_the_suite_shows(env, info), obs, tolerance)
        assert_same(
            np.array(jax.tree.leaves(info.reward)), np.array(jax.tree.leaves(reward)), tolerance
        )
        assert info.done == done or (info.truncated and t + 1 == env.max_steps)
        if (
            is_chaotic or type(env).__name__ in ("GymnaxAdapter", "FunctionalAdapter")
        ) and same_structure(state, ours.suite_state):
            state = ours.suite_state


def check(env_id, kwargs, only):
    """The columns that a case counts in, and a remark."""
    if downloads(env_id):
        return "unavailable", "downloads its assets"
    if env_id == "jaxmarl::LearnedPolicyEnemySMAX":
        return "unavailable", "needs a trained policy"
    try:
        env = build(env_id, kwargs)
    except (OSError, ImportError) as error:
        return "unavailable", str(error)
    if only != "native":
        contract.check_types(env)
    if only == "trace":
        return "traced", f"limit {env.max_steps}"
    is_physics, episodes, total = bool(PHYSICS.match(env_id)), [], 0
    suite = None if only else original(env_id, kwargs)
    for seed in range(2 if is_physics else 8):
        played = contract.play(env, 50 if is_physics else 200, seed, legal=seed % 2 == 0)
        contract.check_values(env, played[0], played[3])
        if suite and seed < 2:
            compare(env, suite, played, seed, is_physics)
        total += contract.episode_length(played[3])
        episodes.append((seed, played))
    column, remark = "options" if kwargs else "played", f"limit {env.max_steps}, {total} steps"
    if env_id == "kinetix::random":
        return column, f"{remark}; its kernel takes minutes to compile"
    # Craftax Classic computes its observation in 16-bit floats.
    tolerance = 1e-2 if is_physics else 1e-3 if "Craftax-Classic" in env_id else 1e-4
    try:
        for seed, played in episodes:
            contract.check_native(env, played, seed, tolerance, may_tip=is_physics)
    except NotImplementedError as error:
        return column, f"{remark}; {error}"
    return column if kwargs else f"{column} native", remark


@functools.cache
def cases_of(suite):
    ids = [env_id for env_id in enfold.list_envs(suite) if not runs_on_host(env_id)]
    cases = [(env_id, {}) for env_id in ids] + options(suite)
    return {f"{id} {summarize(kwargs)}" if kwargs else id: (id, kwargs) for id, kwargs in cases}


def start_worker(x64):
    sys.addaudithook(refuse_network)
    sys.stdout = sys.stderr  # some suites print
    gc.set_threshold(200_000, 50, 100)  # Tracing makes many small objects.
    jax.config.update("jax_enable_x64", x64)


def names_of(suite):
    """For the name of each case, whether it is an id without options."""
    return {name: not kwargs for name, (_, kwargs) in cases_of(suite).items()}


def outcome(suite, name, settings):
    try:
        return check(*cases_of(suite)[name], settings.only)
    except Exception as error:
        return "failed", f"{type(error).__name__}: {error}"


def sweep(suite, ids, settings, done):
    """Count the outcomes of a suite's cases, or of these `ids`. What is `done` is not run."""

    def worker():
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(1, context, start_worker, (settings.x64,))

    pool, used, counts = worker(), 0, Counter()
    is_id = pool.submit(names_of, suite).result()
    if unknown := set(ids) - set(is_id):
        sys.exit(f"The sweep has no case {min(unknown)}.")
    for name in filter(re.compile(settings.match).search, ids or is_id):
        if (column := done.get(name, "failed")) == "failed":
            if used >= CASES_IN_A_PROCESS.get(suite, 15):
                pool.shutdown()
                pool, used = worker(), 0
            try:
                (column, remark), used = (
                    pool.submit(outcome, suite, name, settings).result(),
                    used + 1,
                )
            except BrokenProcessPool:
                column, remark, used = "failed", "the process crashed", math.inf
            print(f"{column:15}{name}: {' '.join(remark.split())[:400]}", file=sys.stderr)
            with open(settings.log, "a", encoding="utf-8") as log:
                print(json.dumps([settings.only, settings.x64, name, column, remark]), file=log)
        counts.update(column.split() + ["ids"] * is_id[name])
    pool.shutdown()
    return counts


def main():
    suites = [suite for suite in enfold.list_suites() if suite not in NOT_BY_DEFAULT]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("chosen", nargs="*", default=suites, metavar="SUITE_OR_ID")
    parser.add_argument("--match", default="", help="only cases that match this expression")
    only = {"action": "store_const", "dest": "only"}
    parser.add_argument("--trace-only", **only, const="trace", help="compile nothing")
    parser.add_argument("--native-only", **only, const="native", help="compare only the backends")
    parser.add_argument("--x64", action="store_true", help="turn on 64-bit types")
    parser.add_argument("--log", default=os.devnull, help="add to this file, and go on from it")
    settings = parser.parse_args()
    with open(settings.log, "a+", encoding="utf-8") as log:
        log.seek(0)
        entries = list(map(json.loads, log))
    done = {name: x for *how, name, x, _ in entries if how == [settings.only, settings.x64]}
    rows, failures = [], 0
    for suite in dict.fromkeys(name.partition("::")[0] for name in settings.chosen):
        ids = [name for name in settings.chosen if name.startswith(f"{suite}::")]
        counts = sweep(suite, [] if suite in settings.chosen else ids, settings, done)
        version = importlib.metadata.version(DISTRIBUTIONS.get(suite, suite))
        rows.append([f"`{suite}`", version, counts["ids"], *(counts[name] for name in COLUMNS)])
        failures += counts["failed"]
    header = [
        "Suite",
        "Version",
        "Ids",
        "Played",
        "Options played",
        "Native",
        "Need more",
        "Failed",
    ]
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
