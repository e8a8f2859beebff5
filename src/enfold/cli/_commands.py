"""What each command does. It returns the text for stdout, and its docstring is its help."""

import contextlib
import difflib
import json
import math
import sys
from typing import Any

import jax
from tqdm import tqdm

from enfold._compiler.settings import Backend
from enfold.bridges import exporting
from enfold.cli._game import Game, play_in
from enfold.cli._info import as_text, facts_of
from enfold.cli._machine import choose_devices
from enfold.cli._random_play import RandomPlay
from enfold.cli._target import load
from enfold.core import Environment
from enfold.registry import create, list_envs, list_suites, runs_on_host
from enfold.tools.checking import check_env
from enfold.tools.recording import record
from enfold.tools.window import Window
from enfold.wrappers.agents import StackAgentsWrapper

DEFAULT_ID = "enfold::CartPole-v1"
DEFAULT_ENVS = 1024
DEFAULT_HOST_ENVS = 16
DEFAULT_STEPS = 1000
DEMO_STEPS = 50_000


def run(
    env_id: str | None,
    envs: int | None,
    steps: int | None,
    seed: int,
    as_json: bool,
    devices: int | None,
    video: str | None,
    backend: Backend,
) -> str:
    """Play random legal actions in a batch, and report returns and speed."""
    steps = steps or (DEMO_STEPS if env_id is None and envs is None else DEFAULT_STEPS)
    env_id = DEFAULT_ID if env_id is None else env_id
    asked, on_host = envs, runs_on_host(env_id)
    envs = envs or (DEFAULT_HOST_ENVS if on_host else DEFAULT_ENVS)
    if on_host:
        _check_host_options(env_id, devices, backend)
    chosen = choose_devices(1 if on_host else devices, envs)  # before a suite starts the backend
    env = create(env_id, batch_size=envs) if on_host else load(env_id)
    if env.traits.on_host:  # The user's own is a batch of the size that they gave it.
        _check_host_options(env_id, devices, backend)
        envs, chosen = env.batch_shape[0], chosen[:1]
        if asked not in (None, envs):
            raise ValueError(f"{env_id} is a batch of {envs} on the host. Leave out --envs.")
    elif env.batch_shape:
        raise ValueError(f"{env_id} is a batch, but run makes its own. Name one instance.")
    batch = RandomPlay(env, envs, chosen, backend)
    if video is not None:  # before the run, so that a bad path costs no run
        _record_video(env, seed, video)
    compile_seconds = batch.compile()
    with tqdm(total=steps, unit="step", mininterval=0.1 if sys.stderr.isatty() else 10) as bar:
        totals, seconds = batch.run(seed, steps, bar.update)
    if totals["mean_length"] is None:
        print(
            "The long episodes did not finish, so there is no mean. Raise --steps.", file=sys.stderr
        )
    report = {
        "id": env_id,
        "envs": envs,
        "steps": steps,
        "seed": seed,
        "devices": len(chosen),
        "platform": chosen[0].platform,
        "backend": batch.backend,
        "backend_reason": batch.reason,
        **totals,
        "steps_per_second": envs * steps / seconds,
        "run_seconds": seconds,
        "compile_seconds": compile_seconds,
        "video": video,
    }
    if as_json:
        finite = jax.tree.map(lambda x: x if math.isfinite(x) else None, totals["mean_return"])
        return json.dumps({**report, "mean_return": finite})
    return _table(report)


def _check_host_options(env_id: str, devices: int | None, backend: Backend) -> None:
    if devices not in (None, 1):
        raise ValueError(
            f"{env_id} runs on the host, with threads of its own. Leave out --devices."
        )
    if backend == "native":
        raise ValueError(f"{env_id} runs on the host, in its own engine. Leave out --backend.")


def list_ids(words: list[str]) -> str:
    """Print the ids that have every word, one on each line."""
    suites = [name for name in list_suites() if name in words]
    parts = [word.lower() for word in words if word not in suites]
    ids = [x for suite in suites for x in list_envs(suite)] if suites else list_envs()
    if found := [x for x in ids if all(part in x.lower() for part in parts)]:
        return "\n".join(found)
    close = [name for part in parts for name in difflib.get_close_matches(part, list_suites(), 1)]
    hint = f" Did you mean {close[0]}?" if close else ""
    where = " or ".join(suites) or "an installed suite"
    raise ValueError(f"No id of {where} has {' and '.join(parts)}.{hint}")


def info(env_id: str, envs: int, as_json: bool) -> str:
    """Describe an environment: its spaces, actions, agents, parameters and known faults."""
    facts = facts_of(load(env_id), env_id, envs)
    return json.dumps(facts) if as_json else as_text(facts)


def play(env_id: str, seed: int, agent: str | None, wait: bool, fps: float | None) -> str:
    """Play an environment with the keyboard, in a window."""
    with contextlib.closing(load(env_id)) as env:
        game = Game(env, seed, agent, wait)
        with contextlib.closing(Window()) as window:
            window.show(env_id, None, "Compiling...")
            window.wait(0)
            game.start()
            play_in(window, game, env_id, fps or env.metadata.get("render_fps"))
    return "\n".join(game.finished) or "No episode was finished."


def check(env_id: str) -> str:
    """Check that an environment keeps the contract."""
    check_env(load(env_id))
    return f"{env_id} keeps the contract."


def export(env_id: str, name: str, out: str, cpu: str | None, version: str) -> str:
    """Write an environment as a wheel that needs no JAX, and print its path."""
    env = load(env_id)
    if env.agents and not env.turn_based and not env.traits.stacks_agents:
        env = StackAgentsWrapper(env)
    return str(exporting.export(env, name, out, cpu=cpu, version=version))


def _record_video(env: Environment, seed: int, path: str) -> None:
    try:
        record(env, None, jax.random.key(seed), path)
    except OSError as error:
        if error.strerror is None:
            raise
        raise OSError(f"Cannot write {path}: {error.strerror}. Choose another --video.") from error


def _figure(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_figure(part)}" for name, part in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_figure, value))
    if value is None:
        return "none"
    return f"{value:,.6g}" if math.isfinite(value) else "not finite"


def _table(report: dict[str, Any]) -> str:
    devices = f"{report['devices']} {report['platform']} device" + "s" * (report["devices"] > 1)
    rows = {
        "environment": report["id"],
        "steps": f"{report['steps']:,} in each of {report['envs']:,} instances, on {devices}",
        "episodes": f"{report['episodes']:,}",
        "mean return": _figure(report["mean_return"]),
        "mean length": _figure(report["mean_length"]),
        "steps per second": f"{report['steps_per_second']:,.0f}",
        "compile time": f"{report['compile_seconds']:.2f} s",
        "backend": f"{report['backend']}: {report['backend_reason']}",
        "video": report["video"],
    }
    return "\n".join(f"{name:<18}{value}" for name, value in rows.items() if value is not None)
