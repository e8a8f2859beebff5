"""Refusing a wrapper with a method that looks like a hook, but that nothing calls."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from enfold._engine.layer import own_traits
from enfold.core import WrapperHooks
from enfold.core.wrapper import defines

HOOKS = tuple(name for name in vars(WrapperHooks) if name.startswith(("on_", "init_")))
_ADVICE = {
    "reward": "on_step(state, action, info), or use MapRewardWrapper",
    "obs": "on_observation(obs)",
    "act": "on_action(state, action)",
    "reset": "on_start(state, info)",
    "init": "init_state(key, info), or on_start(state, info)",
}
_MISSPELT = re.compile(r"on_\w+|init_?states?")
# What Gymnasium's and other libraries' wrappers override. Beside a hook, these are its helpers.
_FOREIGN = re.compile(r"(transform_|map_|process_)?(observation|action|reward)")


def check_definitions(wrapper: WrapperHooks, runs_hooks: bool) -> None:
    """Refuse hooks that would be ignored. Not every built-in wrapper `runs_hooks`."""
    cls = type(wrapper)
    acts = defines(wrapper, *HOOKS) or own_traits(wrapper).overrides_methods
    for name in dir(cls):
        if name in HOOKS and defines(wrapper, name) and not runs_hooks:
            raise _skipped(wrapper, name)
        is_odd = _MISSPELT.fullmatch(name) or (_FOREIGN.fullmatch(name) and not acts)
        if is_odd and name not in HOOKS and inspect.isfunction(getattr(cls, name)):
            advice = next((x for word, x in _ADVICE.items() if word in name), "one of those")
            raise TypeError(
                f"{cls.__name__}.{name} is never called: the hooks are {', '.join(HOOKS)}. Write "
                f"{advice}. If it is a helper, give it another name."
            )


def counting_calls(hook: Callable[..., Any]) -> Callable[..., Any]:
    """A hook that `expecting` can watch."""

    @functools.wraps(hook)
    def run(*args: Any, **named: Any) -> Any:
        vars(run)["calls"] += 1
        return hook(*args, **named)

    vars(run).update(calls=0, seen_in=set())
    return run


@contextlib.contextmanager
def expecting(wrapper: WrapperHooks, phase: str, *names: str) -> Iterator[None]:
    """Refuse a block that skips a hook of the wrapper's own class.

    `on_observation` must have run in each `phase`, and the hooks that it `names` at some time.
    """
    own = {name: x for name, x in vars(type(wrapper)).items() if name in HOOKS}
    own = {name: hook for name, hook in own.items() if hasattr(hook, "calls")}
    observe = own.get("on_observation")
    before = observe and observe.calls
    yield
    if observe and observe.calls > before:
        observe.seen_in.add(phase)
    if observe and phase not in observe.seen_in:
        raise _skipped(wrapper, "on_observation")
    if skipped := [name for name in names if name in own and not own[name].calls]:
        raise _skipped(wrapper, skipped[0])


def _skipped(wrapper: WrapperHooks, hook: str) -> TypeError:
    return TypeError(
        f"{type(wrapper).__name__}.{hook} would be skipped, since another method takes the place "
        f"of the one that calls it. Call self.{hook} there, or move it to a Wrapper of its own."
    )
