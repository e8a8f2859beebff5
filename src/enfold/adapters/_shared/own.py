"""Users' own classes, which need not keep the conventions of a suite's built-in ones."""

from collections.abc import Callable
from typing import Any, NoReturn

import jax.numpy as jnp

from enfold._base import PyTree
from enfold.adapters._shared.attributes import bind
from enfold.adapters._shared.held import package_of
from enfold.adapters._shared.options import layers
from enfold.core import Info

# A limit that no episode reaches, and that a user's arithmetic does not overflow.
FAR_LIMIT = 2**30


def is_own(env: Any, package: str) -> bool:
    """Whether an object, or one that it wraps, is of a class from outside the suite's package."""
    return any(package_of(layer) != package for layer in layers(env))


def own_methods(env: Any, package: str, *names: str) -> list[str]:
    """Those of the named methods that a class from outside the suite's package defines."""
    own = [x for x in type(env).__mro__ if package_of(x) not in package.split()]
    return [name for name in names if any(name in vars(base) for base in own)]


def refuse_overrides(env: Any, package: str, **instead: str) -> None:
    """Refuse an override that the adapter would skip. `instead` names the method that it calls."""
    for name in own_methods(env, package, *instead):
        raise TypeError(
            f"{type(env).__name__} overrides {name}, which also resets, so enfold does not call "
            f"it. Move the change into {instead[name]}, or into an enfold Wrapper."
        )


def step_without_reset(env: Any, reset: str, *args: PyTree) -> Any:
    """Call the `step` of a chain of wrappers that auto-resets in gymnax's way, and undo the reset.

    Such a `step` calls `step_env`, then the method named `reset`, and selects between the two.
    Here that method hands back what `step_env` gave, so all else that `step` does still counts.
    """
    env = bind(env, {})
    chain = list(layers(env))
    inner = next((x for x in chain if hasattr(type(x), "step_env")), chain[-1])
    own_step: Any = getattr(inner, "step_env", None)
    stepped: list[Any] = []

    def step_env(*args: Any, **kwargs: Any) -> Any:
        stepped.append(own_step(*args, **kwargs))
        return stepped[-1]

    def replay(*args: Any, **kwargs: Any) -> Any:
        if not stepped:
            raise TypeError(
                f"{type(inner).__name__}.step resets by itself, and enfold cannot take that out. "
                "Put the transition alone in step_env(key, state, action, ...)."
            )
        return stepped[-1][:2]

    vars(inner).update({"step_env": step_env, reset if hasattr(inner, reset) else "reset": replay})
    return env.step(*args)


def step_with_timeouts(
    adapter: Any, step: Callable[[Any], tuple[PyTree, Info]], usual: Any, later: Any
) -> tuple[PyTree, Info]:
    """`step(usual)`, where an end that a `later` time limit does not have counts as truncated.

    With no later one, or with the adapter's `is_timeout`, the step's flags stay as they are.
    """
    after, info = step(usual)
    if later is None or adapter.is_timeout is not None:
        return after, info
    terminated = jnp.logical_and(info.terminated, step(later)[1].terminated)
    return after, info.update(
        terminated=terminated, truncated=~terminated & info.terminated | info.truncated
    )


def require_is_timeout(adapter: Any) -> None:
    """For a class with one flag for every end and no declared limit: refuse to guess."""
    if adapter.is_timeout is None:
        raise TypeError(
            f"{type(adapter.suite_env).__name__} has one flag for every end and declares no time "
            "limit, so enfold cannot tell which ends are timeouts. Say which are, as in "
            "enfold.adapt(obj, is_timeout=lambda state: state.time >= 100), or that none is: "
            "enfold.adapt(obj, is_timeout=False). For an adapter, use env.replace(is_timeout=...)."
        )


def innermost(state: PyTree) -> PyTree:
    """A suite's state without those of its wrappers, which by custom keep it as `env_state`."""
    return innermost(state.env_state) if hasattr(state, "env_state") else state


def without_hidden_reset(env: Any, package: str) -> Any:
    """An object to step. Where a user's wrapper is around it, one that refuses to be reset."""
    if len(list(layers(env))) == 1 or not is_own(env, package):
        return env

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "A wrapper around the environment resets it inside step, which hides the last "
            "observation. Pass the environment without that wrapper, and use AutoResetWrapper."
        )

    env = bind(env, {})
    vars(list(layers(env))[-1])["reset"] = refuse
    return env
