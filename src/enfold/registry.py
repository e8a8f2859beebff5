"""Environments by name: `create`, `list_envs`, and the suites behind them."""

import difflib
import importlib
import importlib.metadata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol

from enfold._base import check_count, is_default, summarize
from enfold._base.extras import install_extra
from enfold._compiler.entry import check_backend
from enfold._compiler.progress import waiting
from enfold._compiler.settings import BACKENDS, Backend
from enfold.adapters._registered import RegisteredSuite
from enfold.adapters._shared.options import FUNCTIONAL
from enfold.core import Environment
from enfold.core.environment import with_backend

ENTRY_POINT_GROUP = "enfold.suites"

# Each is a module of enfold.adapters and an extra of the same name.
_ADAPTERS = (
    *("brax", "craftax", "gymnax", "jaxmarl", "jumanji", "kinetix", "mujoco_playground", "navix"),
    *("pgx", "xminigrid", "jaxued", "octax", "popgym_arcade", "ale", "envpool", "gymnasium"),
)

_registered: dict[str, RegisteredSuite] = {}


class Suite(Protocol):
    """What an entry point in the group `enfold.suites` refers to: a module, or any object."""

    def list_envs(self) -> Sequence[str]:
        """The names that `create` takes, without the suite's prefix."""

    def create(self, name: str, **kwargs: Any) -> Environment:
        """Build the environment of that name, from the other arguments of `enfold.create`.

        It is passed `env_kwargs` and `max_steps` only if they are given.
        A suite that takes names beyond those it lists, such as files, also defines
        `accepts(name) -> bool`.
        """


class MissingSuiteError(ImportError):
    """A suite's package is not installed."""


def create(
    env_id: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: int | Literal["default"] | None = "default",
    *,
    backend: Backend | None = None,
    **kwargs: Any,
) -> Environment:
    """Build the environment `"suite::name"`.

    Args:
        env_id: One of `list_envs()`.
        env_kwargs: Arguments for the suite's own constructor.
        max_steps: The time limit, together with whatever depends on it. By default it is the
            suite's own. None removes it, and is refused where the task depends on it.
        backend: "xla", "native" or "auto": see `with_backend`. By default, "auto". A suite's
            own argument of this name, such as brax's, goes in `env_kwargs`.
        **kwargs: Arguments for the adapter, such as `env_params`, a dict of the parameters to
            change. An environment on the host takes `batch_size`.

    Returns:
        One instance, with its time limit and no auto-reset; on the host, a batch that auto-resets.

    Example:
        >>> enfold.create("enfold::Maze-v0", env_kwargs={"size": 7})
        Maze(size=7)
    """
    if not isinstance(env_id, str):
        raise TypeError(f"An id is a string such as 'enfold::CartPole-v1', got {env_id!r}.")
    prefix, separator, name = env_id.partition("::")
    if not separator:
        hint = _nearest_id(env_id)
        raise ValueError(f"An id has the form 'suite::name', got {env_id!r}.{hint}")
    if not isinstance(env_kwargs, Mapping | None):
        raise TypeError(f"env_kwargs is a dict of the suite's arguments, got {env_kwargs!r}.")
    if backend not in (None, *BACKENDS) and prefix not in ("enfold", *_ADAPTERS):
        kwargs["backend"], backend = backend, None  # A user's factory may have this argument.
    check_backend(backend or "xla")
    suite = _load(prefix)
    names = suite.list_envs()
    if name not in names and not getattr(suite, "accepts", lambda _: False)(name):
        raise ValueError(
            f"{prefix} has no environment {name!r}.{_nearest(name, names)} "
            f"To see all, run: enfold list {prefix}"
        )
    if env_kwargs is not None:
        kwargs["env_kwargs"] = dict(env_kwargs)
    if not is_default(max_steps):
        if max_steps is not None:
            check_count("max_steps", max_steps, traceable=True)
        kwargs["max_steps"] = max_steps
    with waiting(f"building {env_id}"):
        env = suite.create(name, **kwargs)
    return env if backend is None else with_backend(env, backend)


def register(id: str, factory: Callable[..., Environment]) -> None:
    """Name an environment of your own, so that `create` builds it in this process.

    `create` calls `factory(**env_kwargs)`. It passes `max_steps` and `env_params` too, if they are
    given and the factory has arguments of those names. Otherwise they replace the environment's
    fields, and one that has no time limit gets a `TruncationWrapper`.

    Args:
        id: "suite::name", with a suite name of your own. A second use replaces the first.
        factory: An `Environment` class, or a function that returns an environment or a stack.

    Example:
        >>> enfold.register("lab::Moon-v0", lambda: enfold.envs.Pendulum(gravity=1.6))
        >>> enfold.create("lab::Moon-v0", env_params={"mass": 2.0}).unwrapped
        Pendulum(gravity=1.6, mass=2.0)
    """
    if not isinstance(id, str):
        raise TypeError(f"An id is a string such as 'lab::Task-v0', got {summarize(id)}.")
    prefix, _, name = id.partition("::")
    if not (prefix and name):
        example = f"lab::{id.strip(':') or 'Task-v0'}"
        raise ValueError(f"An id has the form 'suite::name', got {id!r}. Write, say, {example!r}.")
    if prefix not in _registered and prefix in list_suites():
        raise ValueError(
            f"The suite {prefix} exists already. Choose a name of your own, as in 'lab::{name}'."
        )
    if not callable(factory):
        raise TypeError(
            f"factory must be a class or a function, got {summarize(factory)}. For an environment "
            "that is built already, pass lambda: env."
        )
    _registered.setdefault(prefix, RegisteredSuite(prefix)).add(name, factory)


def runs_on_host(env_id: str) -> bool:
    """Tell an environment on the host from one in JAX, without building it.

    Args:
        env_id: An id for `create`.

    Returns:
        Whether `create` makes a batch on the host, and so takes `batch_size`.
    """
    suite, _, name = env_id.partition("::")
    return suite in ("ale", "envpool") or (suite == "gymnasium" and not name.startswith(FUNCTIONAL))


def list_suites() -> list[str]:
    """List the suites.

    Returns:
        The name of every suite that enfold knows, installed or not.
    """
    return list(dict.fromkeys(["enfold", *_ADAPTERS, *sorted(_plugins().names), *_registered]))


def list_envs(suite: str | None = None) -> list[str]:
    """List the ids that `create` takes. Listing a suite imports it.

    Args:
        suite: One suite, or None for every installed one.

    Returns:
        Ids of the form "suite::name".
    """
    if suite is not None:
        return [f"{suite}::{name}" for name in _load(suite).list_envs()]
    ids = []
    for name in list_suites():
        try:
            ids += list_envs(name)
        except MissingSuiteError:
            continue
    return ids


def _plugins() -> importlib.metadata.EntryPoints:
    return importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)


def _load(suite: str) -> Suite:
    if not isinstance(suite, str):
        raise TypeError(f"A suite's name is a string such as 'enfold', got {suite!r}.")
    if suite == "enfold":
        return importlib.import_module("enfold.envs")
    if suite in _registered:
        return _registered[suite]
    if suite not in list_suites():
        hint = _nearest(suite, list_suites()) or f" The suites are {', '.join(list_suites())}."
        raise ValueError(f"There is no suite {suite!r}.{hint}")
    try:
        if suite in _ADAPTERS:
            return importlib.import_module(f"enfold.adapters.{suite}")
        return _plugins()[suite].load()
    except ModuleNotFoundError as error:
        remedy = install_extra(suite.replace("_", "-"))
        if suite not in _ADAPTERS:
            remedy = f"install the package that provides {error.name}."
        raise MissingSuiteError(
            f"The suite {suite} needs the module {error.name}, which is not installed; {remedy}"
        ) from error


def _nearest_id(text: str) -> str:
    """A hint for an id that lacks its separator. It imports no suite."""
    prefix, _, name = text.replace("/", ":").partition(":")
    if name and prefix in list_suites():
        return f" Did you mean {prefix}::{name}?"
    return _nearest(text, _load("enfold").list_envs(), "enfold::")


def _nearest(name: str, candidates: Iterable[str], prefix: str = "") -> str:
    by_lower = {candidate.lower(): prefix + candidate for candidate in candidates}
    close = difflib.get_close_matches(name.lower(), by_lower, n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(by_lower[c] for c in close)}?" if close else ""
