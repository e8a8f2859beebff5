"""`adapt`: the adapter for an object, chosen by its type."""

import importlib
from collections.abc import Callable
from typing import Any, Literal

from enfold._base import summarize
from enfold.adapters._shared.base import SuiteAdapter
from enfold.adapters._shared.gymnax_like import GymnaxAdapter, is_gymnax_like
from enfold.adapters._shared.held import package_of
from enfold.adapters._shared.options import layers
from enfold.core import Environment
from enfold.wrappers.host import on_host

# By package: the names of its base classes, then the adapter's module and class.
_BY_BASE = {
    "kinetix": (("KinetixEnv",), "kinetix", "KinetixAdapter"),
    "craftax": (("EnvironmentAutoReset", "EnvironmentNoAutoReset"), "craftax", "CraftaxAdapter"),
    "jaxmarl": (("MultiAgentEnv",), "jaxmarl", "JaxMarlAdapter"),
    "jaxued": (("UnderspecifiedEnv",), "jaxued", "JaxUedAdapter"),
    "octax": (("OctaxEnv",), "octax", "OctaxAdapter"),
    "gymnax": (("Environment",), "gymnax", "GymnaxAdapter"),
    "mujoco_playground": (("MjxEnv",), "mujoco_playground", "PlaygroundAdapter"),
    "brax": (("Env",), "brax", "BraxAdapter"),
    "jumanji": (("Environment",), "jumanji", "JumanjiAdapter"),
    "navix": (("Environment",), "navix", "NavixAdapter"),
    "pgx": (("Env",), "pgx", "PgxAdapter"),
    "xminigrid": (("Environment",), "xminigrid", "XMiniGridAdapter"),
}


def adapt(
    obj: Any, params: Any = None, *, is_timeout: Callable[[Any], Any] | Literal[False] | None = None
) -> Environment:
    """Put an environment that is written for another library behind enfold's interface.

    It imports no suite that you have not imported.

    Args:
        obj: An environment of a supported suite, or of your own subclass of its base class, with or
            without the suite's wrappers. An object with gymnax's methods need subclass nothing. The
            pair that a suite's `make` returns serves too. A Gymnasium environment or vector
            environment runs on the host, as a batch.
        params: The suite's parameters, or a dict of changes to the default ones.
        is_timeout: A function of the state after a step, which says whether an end on that step is
            `truncated`; or False, if none is. A class with one flag for every end needs this,
            unless it declares a time limit.

    Returns:
        The suite's adapter around `obj`. An enfold environment is returned as it is.
    """
    if not (is_timeout is None or is_timeout is False or callable(is_timeout)):
        raise TypeError(
            f"is_timeout is a function of the state, or False; got {summarize(is_timeout)}."
        )
    env = _adapter_for(obj, params)
    if is_timeout is not None:
        if not isinstance(env, SuiteAdapter):
            raise TypeError(
                f"{env!r} reports terminated and truncated itself. Leave out is_timeout."
            )
        return env.replace(is_timeout=is_timeout)
    if isinstance(env, SuiteAdapter) and env is not obj:
        _ = env.observation_space  # This traces the suite, which may need `is_timeout`.
    return env


def _adapter_for(obj: Any, params: Any) -> Environment:
    if isinstance(obj, tuple) and len(obj) == 2 and params is None:
        obj, params = obj
    if isinstance(obj, Environment) and params is None:
        return obj
    own = _bases(obj)
    if ("gymnasium", "FuncEnv") in own:
        return _module("gymnasium").FunctionalAdapter(obj, params)
    if own & {("gymnasium", "Env"), ("gymnasium", "VectorEnv")}:
        if params is not None:
            raise TypeError("A Gymnasium environment has no params. Give them to its constructor.")
        if ("ale_py", "AtariVectorEnv") in own:
            raise TypeError(
                "An AtariVectorEnv does not tell its time limit, or what it does with rewards and "
                'lives. Write enfold.create("ale::pong", env_kwargs={...}, batch_size=...).'
            )
        if any(package == "envpool" for package, _ in own):
            return on_host(_module("host.envpool").PoolEngine(obj))
        return on_host(_module("host.gymnasium").engine_for(obj))
    if any(package == "popgym_arcade" for package, _ in own):
        return _module("popgym_arcade").PopgymArcadeAdapter(obj, params)
    for bases in () if isinstance(obj, type) else map(_bases, layers(obj)):
        for package, (names, module, adapter) in _BY_BASE.items():
            if any((package, name) in bases for name in names):
                return getattr(_module(module), adapter)(obj, params)
    if is_gymnax_like(obj):
        return GymnaxAdapter(obj, params)
    accepted = ", ".join(f"{package}'s {' or '.join(x[0])}" for package, x in _BY_BASE.items())
    raise TypeError(
        f"adapt does not know {summarize(obj)}. It takes an instance of {accepted}, Gymnasium's "
        "Env, VectorEnv or FuncEnv, or an object with gymnax's reset, step, observation_space and "
        "action_space. For an id, use enfold.create."
    )


def _bases(obj: Any) -> set[tuple[str, str]]:
    return {(package_of(base), base.__name__) for base in type(obj).__mro__}


def _module(name: str) -> Any:
    return importlib.import_module(f"enfold.adapters.{name}")
