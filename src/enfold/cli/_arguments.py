"""The command's arguments."""

import argparse
import importlib.metadata
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from enfold._compiler.settings import BACKENDS
from enfold.bridges.exporting import CPUS
from enfold.cli import _commands


class UsageError(Exception):
    """The arguments cannot be understood."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


def _integer(least: int, most: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most:,}, got {text}")
        return int(text)

    return integer


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The function to call as `command`, and its arguments."""
    parser = _Parser(prog="enfold", description="Find, play, run and check environments.")
    version = f"enfold {importlib.metadata.version('enfold')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, fn: Callable[..., str]) -> Callable[..., Any]:
        subparser = commands.add_parser(name, help=fn.__doc__, description=fn.__doc__)
        subparser.set_defaults(command=fn)
        return subparser.add_argument

    count = _integer(1, 2**31 - 1)
    seed = {"type": _integer(0, 2**32 - 1), "default": 0, "metavar": "S", "help": "(default: 0)"}
    as_json = {"action": "store_true", "dest": "as_json", "help": "print one JSON object"}
    target = "suite::name, model.xml, path/to/file.py:Name or module:Name"

    add = command("list", _commands.list_ids)
    add("words", nargs="*", metavar="WORD", help="a suite's name, or any part of an id")

    add = command("info", _commands.info)
    add("env_id", metavar="ID", help=target)
    add(
        "--envs",
        type=count,
        default=_commands.DEFAULT_ENVS,
        metavar="N",
        help="the size of the batch to choose a backend for (default: %(default)s)",
    )
    add("--json", **as_json)

    add = command("play", _commands.play)
    add("env_id", metavar="ID", help=target)
    add("--seed", **seed)
    add("--agent", metavar="NAME", help="play this agent only; the others act at random")
    add(
        "--wait", action="store_true", help="make one step for each key, and never run in real time"
    )
    add(
        "--fps",
        type=_integer(1, 1000),
        metavar="N",
        help="steps a second in real time (default: the environment's render_fps, or 10)",
    )

    add = command("run", _commands.run)
    add("env_id", nargs="?", metavar="ID", help=f"{target} (default: {_commands.DEFAULT_ID})")
    add(
        "--envs",
        type=count,
        metavar="N",
        help=f"instances (default: {_commands.DEFAULT_ENVS}, or "
        f"{_commands.DEFAULT_HOST_ENVS} on the host)",
    )
    add(
        "--steps",
        type=count,
        metavar="T",
        help=f"steps for each instance (default: {_commands.DEFAULT_STEPS}, or "
        f"{_commands.DEMO_STEPS} with neither ID nor --envs)",
    )
    add("--seed", **seed)
    add("--json", **as_json)
    add(
        "--devices",
        type=count,
        metavar="N",
        help="split the batch over N devices (default: every accelerator, or every core)",
    )
    add(
        "--backend",
        choices=BACKENDS,
        default="auto",
        help="xla steps with jax.vmap, and native compiles one instance for a CPU (default: auto)",
    )
    add("--video", metavar="PATH", help="also record one episode, as .gif or .mp4")

    add = command("check", _commands.check)
    add("env_id", metavar="ID", help=target)

    add = command("export", _commands.export)
    add("env_id", metavar="ID", help=target)
    add("--name", required=True, help="the name to import the package by")
    add("--out", default="dist", metavar="FOLDER", help="(default: dist)")
    add("--cpu", choices=CPUS, help="(default: the highest that this processor runs)")
    add("--version", default="0.1.0", help="the package's version (default: 0.1.0)")
    return parser.parse_args(argv)
