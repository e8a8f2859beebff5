"""Reading what `create` and the adapters' constructors are given."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from enfold._base import is_default, summarize
from enfold._base.keys import bits
from enfold._base.trees import is_readable, plain_names

# The ids of Gymnasium's that are written in JAX, and so do not run on the host.
FUNCTIONAL = ("phys2d/", "tabular/")

# Where a suite's wrapper keeps the object that it wraps.
INNER = ("env", "_env", "_game")

# What the suites call the time limit.
_LIMITS = ("max_steps", "max_steps_in_episode", "max_timesteps")


def resolve_params(default: Any, given: Any, **limit: Any) -> Any:
    """The suite's parameters, given None, a whole set, or a dict of changes to the default.

    `limit` has what `create` got as `max_steps`, under the suite's name for it.
    """
    limit = {name: value for name, value in limit.items() if not is_default(value)}
    if type(default) is dict and isinstance(given, Mapping):
        return {**default, **given}
    if default is None or not isinstance(given, Mapping):
        params = default if given is None else given
        return with_fields(params, **limit)
    known = getattr(default, "_fields", None) or list(getattr(default, "__dataclass_fields__", ()))
    if unknown := sorted(given.keys() - set(known)):
        raise TypeError(
            f"This environment has no parameter {unknown[0]!r}; it has "
            f"{', '.join(known) or 'none'}."
        )
    return with_fields(default, **{**given, **limit})


def changed_params(adapter: Any) -> list[str]:
    """The parameters that differ from the suite's defaults, less the time limit, as keywords."""
    try:
        defaults = plain_names(adapter.replace(env_params=None).env_params)
    except (AttributeError, TypeError, ValueError):  # A user's adapter need have no defaults.
        defaults = {}

    def is_same(a: Any, b: Any) -> bool:
        if a is b or not is_readable(a):
            return a is b
        if isinstance(a, str) or isinstance(b, str):
            return bool(a == b)
        return np.shape(a) == np.shape(b) and np.array_equal(bits(a), bits(b))

    return [
        f"{name}={summarize(value)}"
        for name, value in plain_names(adapter.env_params).items()
        if name not in _LIMITS and not (name in defaults and is_same(value, defaults[name]))
    ]


def with_fields(params: Any, **changes: Any) -> Any:
    """A dataclass or a named tuple with some fields changed."""
    if not changes:
        return params
    return (
        cast(Any, params)._replace(**changes)
        if isinstance(params, tuple)
        else dataclasses.replace(params, **changes)
    )


def check_suite_env(suite_env: Any, kind: Any, example: str) -> None:
    """Refuse an object that is not one of the suite's environments."""
    if not isinstance(suite_env, kind):
        raise TypeError(
            f"Expected the suite's environment object, got {summarize(suite_env)}. "
            f"Write, for example, {example}."
        )


def layers(env: Any) -> Iterator[Any]:
    """A suite's object, and those that it wraps."""
    yield env
    for name in INNER:
        if hasattr(getattr(env, "__dict__", {}).get(name), "__dict__"):
            yield from layers(vars(env)[name])


def refuse_hidden_reset(env: Any, resetting: tuple[type, ...]) -> None:
    """Refuse an object that is inside one of the suite's wrappers that reset or batch."""
    for layer in layers(env):
        if isinstance(layer, resetting):
            raise ValueError(
                f"The suite's {type(layer).__name__} resets, limits or batches inside step. Pass "
                "the environment without it, and use max_steps, enfold.AutoResetWrapper and "
                "enfold.VmapWrapper."
            )


@contextlib.contextmanager
def needs_download(does: bool, env_id: str, assets: str, remedy: str) -> Iterator[None]:
    """Turn a suite's failure to fetch or read its data into a message that names the data."""
    try:
        yield
    except OSError as error:
        if not does:
            raise
        raise OSError(f"{env_id} needs {assets}, and loading failed ({error}). {remedy}") from error
