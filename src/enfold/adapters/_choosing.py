"""`adapt`: the adapter for an object, chosen by its type."""

import importlib
from typing import Any

from enfold._base import summarize
from enfold.adapters._attributes import layers
from enfold.adapters._gymnax_like import GymnaxAdapter, is_gymnax_like
from enfold.core import Environment

# By package: the names of its base classes, then the adapter's module and class.
_BY_BASE = {
    "kinetix": (("KinetixEnv",), "kinetix", "KinetixAdapter"),
    "craftax": (("EnvironmentAutoReset", "EnvironmentNoAutoReset"), "craftax", "CraftaxAdapter"),
    "jaxmarl": (("MultiAgentEnv",), "jaxmarl", "JaxMarlAdapter"),
    "gymnax": (("Environment",), "gymnax", "GymnaxAdapter"),
    "mujoco_playground": (("MjxEnv",), "mujoco_playground", "PlaygroundAdapter"),
    "brax": (("Env",), "brax", "BraxAdapter"),
    "jumanji": (("Environment",), "jumanji", "JumanjiAdapter"),
    "navix": (("Environment",), "navix", "NavixAdapter"),
    "pgx": (("Env",), "pgx", "PgxAdapter"),
    "xminigrid": (("Environment",), "xminigrid", "XMiniGridAdapter"),
}


def adapt(obj: Any, params: Any = None) -> Environment:
    """Put an environment that is written for another library behind enfold's interface.

    It imports no suite that you have not imported.

    Args:
        obj: An environment of a supported suite, or of your own subclass of its base class, with or
            without the suite's wrappers. An object with gymnax's methods need subclass nothing. The
            pair that a suite's `make` returns serves too.
        params: The suite's parameters, or a dict of changes to the default ones.

    Returns:
        The suite's adapter around `obj`. An enfold environment is returned as it is.
    """
    if isinstance(obj, tuple) and len(obj) == 2 and params is None:
        obj, params = obj
    if isinstance(obj, Environment) and params is None:
        return obj
    for layer in () if isinstance(obj, type) else layers(obj):
        bases = {(base.__module__.partition(".")[0], base.__name__) for base in type(layer).__mro__}
        for package, (names, module, adapter) in _BY_BASE.items():
            if any((package, name) in bases for name in names):
                return getattr(importlib.import_module(f"enfold.adapters.{module}"), adapter)(
                    obj, params
                )
    if is_gymnax_like(obj):
        return GymnaxAdapter(obj, params)
    accepted = ", ".join(f"{package}'s {' or '.join(x[0])}" for package, x in _BY_BASE.items())
    raise TypeError(
        f"adapt does not know {summarize(obj)}. It takes an instance of {accepted}, or an object "
        "with gymnax's reset, step, observation_space and action_space. For an id, use "
        "enfold.create."
    )
