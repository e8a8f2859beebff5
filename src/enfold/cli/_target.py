"""What a command works on: an id, a MuJoCo model, `path/to/file.py:Name` or `module:Name`."""

import contextlib
import importlib
import importlib.util
import inspect
import operator
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from enfold.adapters._choosing import adapt
from enfold.adapters.mujoco import from_mujoco
from enfold.core import Environment
from enfold.registry import create, list_suites

_MODEL_SECONDS = 0.02  # of a step of a MuJoCo model, so that a person can play it


class OwnCodeError(Exception):
    """The user's code failed. The message has several lines, and shows where."""


def is_own(target: str) -> bool:
    """Whether `target` names the user's code. `brax:ant` does not: it is an id, mistyped."""
    source, colon, _ = target.rpartition(":")
    return "::" not in target and (target.endswith(".py") or (bool(colon) and _is_source(source)))


def _is_source(source: str) -> bool:
    is_module = all(map(str.isidentifier, source.split(".")))
    return source.endswith(".py") or (is_module and source not in list_suites())


def load(target: str) -> Environment:
    """The environment that `target` names. A class or a function is called with no arguments."""
    if "::" not in target and target.lower().endswith((".xml", ".mjcf", ".urdf")):
        env = from_mujoco(target)
        return env.replace(substeps=max(1, round(env.metadata["render_fps"] * _MODEL_SECONDS)))
    if not is_own(target):
        return create(target)
    source, _, name = target.rpartition(":")
    if not _is_source(source) or not name:
        example = f"{target.rstrip(':')}:MyEnv"
        raise ValueError(f"Name the environment too, as in {example}.")
    module = _run_file(source) if source.endswith(".py") else _import(source)
    try:
        found = operator.attrgetter(name)(module)
    except AttributeError:
        own = [k for k, x in vars(module).items() if getattr(x, "__module__", 0) == module.__name__]
        hint = f" It defines {', '.join(own)}." if own else ""
        raise ValueError(f"{source} has no {name}.{hint}") from None
    if callable(found) and not isinstance(found, Environment):
        try:
            inspect.signature(found).bind()
        except TypeError as error:
            raise TypeError(
                f"{name} is called with no arguments, and is {error}. Name a function that builds "
                "the environment, or give the argument a default."
            ) from None
        found = found()
    return adapt(found)


def _run_file(source: str) -> ModuleType:
    """Run a file as a module. It can import the files beside it."""
    path = Path(source).expanduser().resolve()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {source}.")
    # A file such as `gymnax.py` must not take the place of that package.
    sys.path.append(str(path.parent))
    name = path.stem.replace(".", "_")
    if name in sys.modules or getattr(importlib.util.find_spec(name), "origin", 0) != str(path):
        name = f"_own_{name}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import(name: str) -> ModuleType:
    """Import a module that is installed or, as under `python -m`, in the current folder."""
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # The module itself lacks another.
            raise
        raise ModuleNotFoundError(
            f"There is no module {name}, installed or in this folder. For a file, write "
            "path/to/file.py:Name; an id has two colons."
        ) from None


@contextlib.contextmanager
def showing_own_lines(target: str | None) -> Iterator[None]:
    """Turn an error that passed through the user's code into one that shows just those lines."""
    try:
        yield
    except Exception as error:
        if target is None or not is_own(target):
            raise
        frames = _own_frames(error, target.rpartition(":")[0])
        if not (frames or isinstance(error, SyntaxError)):
            raise
        lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
        raise OwnCodeError(f"{target} fails.\n{''.join(lines).rstrip()}") from error


def _own_frames(error: BaseException | None, source: str) -> list[traceback.FrameSummary]:
    """The frames of the target and of the modules beside it, in the error or else in its cause."""
    home = Path(source).expanduser().resolve().parent if source.endswith(".py") else Path.cwd()

    def is_users(module: dict[str, Any]) -> bool:
        package, file = (
            module.get("__name__", "").partition(".")[0],
            Path(module.get("__file__", "")),
        )
        is_beside = file.parent == home or file.is_relative_to(home / package)
        return (
            file.is_file()
            and package != "enfold"
            and (is_beside or package == source.partition(".")[0])
        )

    while error is not None:
        frames = traceback.walk_tb(error.__traceback__)
        if own := [x for x in frames if is_users(x[0].f_globals)]:
            return traceback.StackSummary.extract(own)
        error = error.__cause__
    return []
