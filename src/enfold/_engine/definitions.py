"""Refusing a wrapper with a method that looks like a hook, but that nothing would call."""

import inspect
import re
import types

from enfold._base.contents import names_in
from enfold._engine.layer import overrides
from enfold.core import WrapperHooks
from enfold.core.wrapper import defines

HOOKS = (
    "on_observation",
    "on_info",
    "init_state",
    "on_start",
    "on_action",
    "on_step",
    "on_env_state",
)
_ADVICE = {
    "reward": "on_step(state, action, info), or use MapRewardWrapper",
    "obs": "on_observation(obs)",
    "act": "on_action(state, action)",
    "reset": "on_start(state, info)",
    "init": "init_state(key, info), or on_start(state, info)",
}
# What Gymnasium's and other libraries' wrappers override.
_FOREIGN = re.compile(
    r"on_\w+|(transform_|map_|process_)?(observation|action|reward)|init_?states?"
)


def check_definitions(wrapper: WrapperHooks, runs_hooks: bool) -> None:
    """Refuse hooks that would be ignored. Not every built-in wrapper `runs_hooks`."""
    name, own = type(wrapper).__name__, _own_functions(type(wrapper))
    mentions = {
        method: {x for m, code in own if m == method for x in names_in(code)} for method, _ in own
    }
    mentioned = {used for method, code in own for used in names_in(code) if used != method}

    def reaches(method: str, hook: str) -> bool:
        """Whether a call of `method` leads to `hook`, through helpers and default hooks."""
        seen, waiting = set(), [method]
        while waiting and hook not in waiting:
            seen.add(current := waiting.pop())
            used = set(mentions.get(current, ()))
            calls_base = current in used and any(x == "super" or "Wrapper" in x for x in used)
            if calls_base or not _is_replaced(wrapper, current):
                used |= _DEFAULTS.get(current, set())
            waiting += used - seen
        return bool(waiting)

    for method in mentions:
        if method not in HOOKS and _FOREIGN.fullmatch(method) and method not in mentioned:
            advice = next((x for word, x in _ADVICE.items() if word in method), "one of those")
            raise TypeError(
                f"{name}.{method} is never called: the hooks are {', '.join(HOOKS)}. Write "
                f"{advice}. If it is a helper, give it another name."
            )
        if method not in HOOKS:
            continue
        paths = [runs_hooks and reaches(entry, method) for entry in ("init", "step")]
        if not any(paths) or (method == "on_observation" and not all(paths)):
            raise TypeError(
                f"{name}.{method} would be skipped, since another method takes the place of the "
                f"one that calls it. Call self.{method} there, or move it to a Wrapper of its own."
            )


# Whom each method of `Wrapper` calls.
_DEFAULTS = {
    "init": {"init_state", "on_env_state", "on_start"},
    "step": {"on_action", "on_env_state", "on_step"},
    "on_start": {"on_info"},
    "on_step": {"on_info"},
    "on_info": {"on_observation"},
}


def _is_replaced(wrapper: WrapperHooks, method: str) -> bool:
    if method in ("init", "step"):
        return overrides(wrapper, method)
    return method in HOOKS and defines(wrapper, method)


def _own_functions(cls: type) -> list[tuple[str, types.CodeType]]:
    """The methods that a class has from outside enfold."""
    members = [
        x
        for base in cls.__mro__
        if not base.__module__.startswith("enfold.")
        for x in vars(base).items()
    ]
    functions = [(name, inspect.unwrap(x)) for name, x in members if callable(x)]
    return [(name, x.__code__) for name, x in functions if inspect.isfunction(x)]
