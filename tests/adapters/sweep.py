"""Play every id of every suite, and print a table of the outcomes.

    python -m tests.adapters.sweep [SUITE_OR_ID ...] [--match REGEX] [--trace-only | --native-only]
        [--x64] [--quick] [--memory GB] [--log FILE]

Each id, and each observation option, plays episodes, half of them heedless of action masks. Its
values are held against its spaces, and its steps against the suite's own and the native backend's.
A kernel that is refused is a failure. An id that would download its assets is counted and never
built. The cases run in a child process with a cap on its memory, in which connections and git are
refused as well. JAX keeps what it has compiled, so a child that has grown large makes way for a new
one. XLA has its usual settings; `--quick` turns its optimiser off, as the tests do.

With `--log`, a run that was stopped goes on where it was, and tries the failed cases again.
"""

import argparse
import functools
import gc
import importlib.metadata
import json
import multiprocessing
import os
import re
import resource
import sys
import threading
import time
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import jax
import numpy as np

import enfold
from enfold._base import fix_dtypes, size_of
from enfold._base.contents import is_fixed
from enfold._base.trees import same_structure, summarize
from enfold.adapters._shared.tracing import cast_to
from enfold.registry import runs_on_host
from tests.adapters import contract
from tests.adapters.kernels import check_native, differences
from tests.adapters.menagerie import link_menagerie
from tests.adapters.options import options
from tests.adapters.originals import original

DISTRIBUTIONS = {"kinetix": "kinetix-env", "mujoco_playground": "playground"}
PHYSICS = re.compile(r"(brax|kinetix|mujoco_playground)::|jaxmarl::.*_\d+[x|]\d+")
# These suites hide the last observation, and their adapters do not.
MENDED_AT_THE_END = re.compile(r"jaxmarl::(coin_game|storm)|mujoco_playground::AlohaHandOver")
# The engines on the host have tests of their own, and popgym_arcade an environment of its own.
NOT_BY_DEFAULT = ("enfold", "ale", "envpool", "popgym_arcade")
DOWNLOADS = ("gymnax::MNISTBandit-bsuite", "jumanji::Sokoban-v0")
COLUMNS = ("played", "options", "unavailable", "failed")
FRAME_BYTES = 100_000_000  # for the states and observations of one played episode


def refuse_network(event, args):
    """An audit hook. The suites fetch with sockets, or by running git."""
    runs_git = event == "subprocess.Popen" and "git" in str(args[0])
    if runs_git or event in ("socket.getaddrinfo", "socket.connect"):
        raise PermissionError("the sweep downloads nothing")


def build(env_id, kwargs):
    env = enfold.create(env_id, {name: x for name, x in kwargs.items() if name != "wrapper"})
    assert env.id == env_id
    if "wrapper" in kwargs:
        env = env.replace(suite_env=kwargs["wrapper"](env.suite_env))
    return env


def as_the_suite_shows(env, info):
    """The observation in the suite's own form, where the adapter has split it by agent."""
    if type(env).__name__ == "PgxAdapter" and env.agents:
        return next(info.obs[agent] for agent in env.agents if info.active[agent])
    return info.global_obs if type(env).__name__ == "JumanjiAdapter" and env.agents else info.obs


def flat(*trees):
    return [np.ravel(x) for x in jax.tree.leaves(trees)]


def compare(env, suite, played, seed, is_chaotic):
    """Step the suite beside an episode. Physics steps from our state, so rounding cannot grow."""
    (reset, step), (first, *steps) = suite, played
    rounding = 1e-3 if is_chaotic else 1e-5
    state, obs = reset(jax.random.key(seed))
    for a, b in zip(flat(as_the_suite_shows(env, first)), flat(obs), strict=True):
        np.testing.assert_allclose(
            a, b, rtol=0, atol=rounding * np.abs(np.float64(b)).max(initial=1)
        )
    if is_chaotic and same_structure(state, like := contract.at(steps[0], 0).suite_state):
        state = cast_to(state, like)  # Other types would compile the step a second time.
    for t in range(contract.episode_length(steps[2])):
        ours, action, info = contract.at(steps, t)
        shows = not (info.done and MENDED_AT_THE_END.match(env.id))

        def outcome(key, state, action, shows=shows):
            _, obs, reward, _ = step(key, state, action)
            return [*flat(obs if shows else None), np.concatenate(flat(reward))]

        args = contract.step_key(ours, t), fix_dtypes(state), action
        got = flat(as_the_suite_shows(env, info) if shows else None)
        got.append(np.concatenate(flat(info.reward)))
        wrong = differences(got, outcome, *args, rounding=rounding)
        assert not wrong, f"step {t} differs from the suite's: {wrong}"
        state, *_, done = step(*args)
        assert info.done == done or (info.truncated and t + 1 == env.max_steps)
        if (
            is_chaotic or type(env).__name__ in ("GymnaxAdapter", "FunctionalAdapter")
        ) and same_structure(state, ours.suite_state):
            state = ours.suite_state


def check(env_id, kwargs, only):
    """The columns that a case counts in, and a remark."""
    if env_id in DOWNLOADS:
        return "unavailable", "downloads its assets"
    if env_id == "jaxmarl::LearnedPolicyEnemySMAX":
        return "unavailable", "needs a trained policy"
    try:
        env = build(env_id, kwargs)
    except (OSError, ImportError) as error:
        return "unavailable", str(error)
    if is_later_level := env_id.startswith("kinetix::") and "/h0_" not in env_id:
        env = env.replace(id="kinetix")  # Levels of one size then share their programs.
    if only != "native":
        contract.check_types(env)
    if only == "trace":
        return "traced", f"limit {env.max_steps}"
    is_physics, total = bool(PHYSICS.match(env_id)), 0
    size = size_of(jax.eval_shape(env.init, jax.random.key(0)))
    steps = min(50 if is_physics else 200, max(3, FRAME_BYTES // size))
    suite = None if only else original(env_id, kwargs)
    for seed in () if only else range(2 if is_physics else 8):
        played = contract.play(env, steps, seed, legal=seed % 2 == 0)
        contract.check_values(env, played[0], played[3])
        if seed < 2:
            compare(env, suite, played, seed, is_physics)
        total += contract.episode_length(played[3])
    check_native(env, min(steps, 12 if is_physics else 60), as_argument=is_later_level)
    assert is_fixed(env) or kwargs, "each call would trace the suite again"
    return "options" if kwargs else "played", f"limit {env.max_steps}, {total} steps"


@functools.cache
def cases_of(suite):
    ids = [env_id for env_id in enfold.list_envs(suite) if not runs_on_host(env_id)]
    cases = [(env_id, {}) for env_id in ids] + options(suite)
    return {f"{id} {summarize(kwargs)}" if kwargs else id: (id, kwargs) for id, kwargs in cases}


def end_with_parent():
    """A pool's worker would outlive a sweep that is killed, and keep its gigabytes for good."""
    multiprocessing.parent_process().join()
    os._exit(1)


def start_worker(x64, gigabytes):
    threading.Thread(target=end_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_DATA, [int(gigabytes * 1e9)] * 2)
    sys.addaudithook(refuse_network)
    sys.stdout = sys.stderr  # some suites print
    gc.set_threshold(200_000, 50, 100)  # Tracing makes many small objects.
    jax.config.update("jax_enable_x64", x64)


def names_of(suite):
    """For the name of each case, whether it is an id without options."""
    return {name: not kwargs for name, (_, kwargs) in cases_of(suite).items()}


def outcome(suite, name, settings):
    began = time.monotonic()
    try:
        if suite == "mujoco_playground":
            link_menagerie()
        column, remark = check(*cases_of(suite)[name], settings.only)
    except Exception as error:
        column, remark = "failed", f"{type(error).__name__}: {error}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return column, f"{time.monotonic() - began:.0f} s, {peak:.1f} GB, {remark}", peak


def new_process(settings):
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, start_worker, (settings.x64, settings.memory))


def sweep(suite, ids, settings, done):
    """Count the outcomes of a suite's cases, or of these `ids`. What is `done` is not run."""
    counts, child = Counter(), new_process(settings)
    is_id = child.submit(names_of, suite).result()
    if unknown := set(ids) - set(is_id):
        sys.exit(f"The sweep has no case {min(unknown)}.")
    for name in filter(re.compile(settings.match).search, ids or is_id):
        if (column := done.get(name, "failed")) == "failed":
            try:
                column, remark, peak = child.submit(outcome, suite, name, settings).result()
            except BrokenProcessPool:
                column, remark = "failed", "the process crashed, or ran out of memory"
            if column == "failed" or peak > settings.memory / 4:
                child.shutdown()
                child = new_process(settings)
            print(f"{column:12}{name}: {' '.join(remark.split())[:400]}", file=sys.stderr)
            with open(settings.log, "a", encoding="utf-8") as log:
                print(json.dumps([settings.only, settings.x64, name, column, remark]), file=log)
        counts.update([column] + ["ids"] * is_id[name])
    child.shutdown()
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
    parser.add_argument("--quick", action="store_true", help="compile faster on XLA")
    parser.add_argument("--memory", type=float, default=8, help="gigabytes for the child")
    parser.add_argument("--log", default=os.devnull, help="add to this file, and go on from it")
    settings = parser.parse_args()
    if settings.quick:
        importlib.import_module("tests.conftest")  # The workers inherit the variables that it sets.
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
    header = ["Suite", "Version", "Ids", "Played", "Options played", "Need more", "Failed"]
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
