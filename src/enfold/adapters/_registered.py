"""The environments that a program has named with `enfold.register`, as suites."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from enfold._base import is_default, summarize
from enfold.adapters._shared.base import SuiteAdapter
from enfold.adapters._shared.options import resolve_params
from enfold.core import Environment
from enfold.core.environment import CLASS_IDS
from enfold.struct import static_field
from enfold.wrappers.base import Wrapper
from enfold.wrappers.episodes import TruncationWrapper, time_limit


class Named(Wrapper):
    """A registered environment that cannot hold its id itself."""

    id: str | None = static_field()


class RegisteredSuite:
    """The factories whose ids share a prefix."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.factories: dict[str, Callable[..., Environment]] = {}

    def add(self, name: str, factory: Callable[..., Environment]) -> None:
        """Give a factory a name, in place of any that had it."""
        self.factories[name] = factory
        if isinstance(factory, type):
            CLASS_IDS.setdefault(factory, f"{self.prefix}::{name}")

    def list_envs(self) -> list[str]:
        """The names, without the prefix."""
        return list(self.factories)

    def create(
        self,
        name: str,
        env_kwargs: Mapping[str, Any] | None = None,
        max_steps: Any = "default",
        env_params: Any = None,
        **kwargs: Any,
    ) -> Environment:
        """Call a factory. What it does not take itself is applied to its result."""
        factory, env_id = self.factories[name], f"{self.prefix}::{name}"
        takes, passed = _parameters(factory), dict(env_kwargs or {})
        if not is_default(max_steps) and "max_steps" in takes:
            kwargs["max_steps"], max_steps = max_steps, "default"
        if env_params is not None and "env_params" in takes:
            kwargs["env_params"], env_params = env_params, None
        if twice := sorted(passed.keys() & kwargs.keys()):
            raise ValueError(f"{twice[0]} is given twice; remove it from env_kwargs.")
        env = factory(**passed, **kwargs)
        if not isinstance(env, Environment):
            raise TypeError(
                f"The factory of {env_id} returned {summarize(env)}. Make it return an enfold "
                "Environment; enfold.adapt makes one of a suite's own."
            )
        if env_params is not None:
            env = _with_params(env, env_params)
        if not is_default(max_steps):
            env = _with_limit(env, env_id, max_steps)
        if env.id == env_id:
            return env
        return env.replace(id=env_id) if "id" in vars(env) else Named(env, env_id)


def _parameters(factory: Callable[..., Environment]) -> Mapping[str, Any]:
    try:
        return inspect.signature(factory).parameters
    except (TypeError, ValueError):
        return {}


def _with_params(env: Environment, given: Any) -> Environment:
    if isinstance(base := env.unwrapped, SuiteAdapter):
        return env.replace(env_params=resolve_params(base.env_params, given))
    if not isinstance(given, Mapping):
        raise TypeError(f"env_params is a dict of the environment's fields, got {given!r}.")
    return env.replace(**given)


def _with_limit(env: Environment, env_id: str, max_steps: Any) -> Environment:
    layer = env
    while isinstance(layer, Wrapper) and "max_steps" not in vars(layer):
        layer = layer.env
    if isinstance(layer, TruncationWrapper):
        env = env if max_steps is None else env.replace(max_steps=max_steps)
    elif "max_steps" in vars(layer) and not isinstance(layer, SuiteAdapter):
        return env.replace(max_steps=max_steps)
    own = time_limit(env)
    if own is not None and (max_steps is None or own < max_steps):
        raise ValueError(
            f"{env_id} ends after {own:,} steps, and create cannot lengthen that. Give its "
            "factory an argument max_steps."
        )
    return env if max_steps is None or own == max_steps else TruncationWrapper(env, max_steps)
