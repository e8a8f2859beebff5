"""Play every id of every suite, and print the table of docs/suites.md.

    python -m tests.adapters.sweep [SUITE ...] [--match REGEX] [--trace-only] [--x64]

Each id, and each observation option, plays episodes, half of them heedless of action masks. Its
values are held against its spaces, and its steps against the suite's own and the native backend's.
An id that would download its assets is counted and never built. A few cases at a time have a
process of their own, in which connections and git are refused as well.
"""

import argparse
import concurrent.futures
import importlib.metadata
import multiprocessing
import re
import sys
from collections import Counter

import jax
import numpy as np

import enfold
import tests.conftest  # noqa: F401  Compiling is all of the cost.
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


def check(env_id, kwargs, trace_only):
    """The columns that a case counts in, and a remark."""
    if downloads(env_id):
        return "unavailable", "downloads its assets"
    if env_id == "jaxmarl::LearnedPolicyEnemySMAX":
        return "unavailable", "needs a trained policy"
    try:
        env = build(env_id, kwargs)
    except (OSError, ImportError) as error:
        return "unavailable", str(error)
    contract.check_types(env)
    if trace_only:
        return "traced", f"limit {env.max_steps}"
    is_physics, suite, total = bool(PHYSICS.match(env_id)), original(env_id, kwargs), 0
    episodes = []
    for seed in range(2 if is_physics else 8):
        played = contract.play(env, 50 if is_physics else 200, seed, legal=seed % 2 == 0)
        contract.check_values(env, played[0], played[3])
        if seed < 2:
            compare(env, suite, played, seed, is_physics)
        total += contract.episode_length(played[3])
        episodes.append((seed, played))
    column, remark = "options" if kwargs else "played", f"limit {env.max_steps}, {total} steps"
    if env_id == "kinetix::random":
        return column, f"{remark}; too long to compile natively"
    # Craftax Classic computes its observation in 16-bit floats.
    tolerance = 1e-2 if is_physics else 1e-3 if "Craftax-Classic" in env_id else 1e-4
    try:
        for seed, played in episodes:
            contract.check_native(env, played, seed, tolerance)
    except NotImplementedError as error:
        return column, f"{remark}; {error}"
    return column if kwargs else f"{column} native", remark


def sweep(suite, start, settings):
    """Check some of a suite's cases. Gives the counts, and where the next process starts."""
    sys.addaudithook(refuse_network)
    sys.stdout = sys.stderr  # some suites print
    jax.config.update("jax_enable_x64", settings.x64)
    cases = [
        (env_id, {}) for env_id in enfold.list_envs(suite) if not runs_on_host(env_id)
    ] + options(suite)
    cases = [case for case in cases if re.search(settings.match, f"{case[0]} {summarize(case[1])}")]
    counts, stop = Counter(), start + CASES_IN_A_PROCESS.get(suite, 15)
    for env_id, kwargs in cases[start:stop]:
        try:
            column, remark = check(env_id, kwargs, settings.trace_only)
        except Exception as error:
            column, remark = "failed", f"{type(error).__name__}: {error}"
        counts.update(column.split() + ([] if kwargs else ["ids"]))
        name = f"{env_id} {summarize(kwargs)}" if kwargs else env_id
        print(f"{column:15}{name}: {' '.join(remark.split())[:400]}", flush=True)
    return counts, stop if stop < len(cases) else None


def main():
    suites = [suite for suite in enfold.list_suites() if suite not in NOT_BY_DEFAULT]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", default=suites, metavar="SUITE")
    parser.add_argument("--match", default="", help="only cases that match this expression")
    parser.add_argument("--trace-only", action="store_true", help="compile nothing")
    parser.add_argument("--x64", action="store_true", help="turn on 64-bit types")
    settings = parser.parse_args()
    rows, failures = [], 0
    for suite in settings.suites:
        counts, start = Counter(), 0
        while start is not None:
            with concurrent.futures.ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn")
            ) as pool:
                more, start = pool.submit(sweep, suite, start, settings).result()
            counts += more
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
