"""What an environment is: the facts for `enfold info`, and their text."""

import dataclasses
import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from enfold._base import is_key, summarize
from enfold._compiler.entry import choose_backend
from enfold._engine.lifting import one_instance
from enfold.adapters import SuiteAdapter
from enfold.adapters._shared.faults import known_faults
from enfold.bridges._trees import children
from enfold.cli._random_play import with_episodes
from enfold.core import Environment
from enfold.core.environment import with_backend
from enfold.spaces import PyTreeSpace, Space
from enfold.spaces.base import ArraySpace
from enfold.wrappers.episodes import time_limit

_MOST_NUMBERS = 8  # of an array that is shown by value
_MOST_FIELDS = 12  # of a parameter that is shown field by field, unlike a whole physical model
_MARGIN, _WIDTH = 14, 100


def facts_of(env: Environment, target: str, envs: int) -> dict[str, Any]:
    """Plain values, as JSON holds them. The backend is that for a batch of `envs`."""
    mask = jax.eval_shape(env.init, jax.random.key(0))[1].get("action_mask")
    size = math.prod(env.batch_shape) if env.batch_shape else envs
    backend, reason = "xla", "the environment runs on the host"
    if not env.traits.on_host:
        one = with_backend(one_instance(env) if env.batch_shape else with_episodes(env), "xla")
        state = jax.eval_shape(one.init, jax.random.key(0))[0]
        backend, reason = choose_backend(one.step, size, state, one.action_space.template)
    axes, names = len(env.batch_shape), env.metadata.get("action_names")
    return {
        "id": target,
        "agents": list(env.agents),
        "turn_based": env.turn_based,
        "observation_space": _tree(env.observation_space.unbatched),
        "extra_observation_spaces": {
            name: _tree(space.unbatched) for name, space in env.extra_observation_spaces.items()
        },
        "action_space": _tree(env.action_space.unbatched),
        "action_names": None if names is None else list(map(str, names)),
        "action_mask": None if mask is None else _tree(mask, axes),
        "max_steps": time_limit(env),
        "parameters": _parameters(env.unwrapped),
        "known_faults": known_faults(env.unwrapped.id),
        "slow_parts": list(env.metadata.get("slow_parts", ())),
        "envs": size,
        "backend": backend,
        "backend_reason": reason,
    }


def _tree(node: Any, batch_axes: int = 0) -> dict[str, Any]:
    """A space, or a tree of arrays' shapes. An inner node has `parts`, and a leaf has none."""
    if isinstance(node, PyTreeSpace):
        node = node.tree
    if isinstance(node, ArraySpace | jax.ShapeDtypeStruct):
        array = {"dtype": str(node.dtype), "shape": list(node.shape[batch_axes:])}
        if not isinstance(node, ArraySpace):
            return array
        bounds = {"low": _bound(node.low), "high": _bound(node.high)}
        return {"type": type(node).__name__, **array, **bounds}
    if isinstance(node, Space):
        return {"type": type(node).__name__, "repr": repr(node)}
    parts = {jax.tree_util.keystr(path, simple=True): x for path, x in children(node)[0]}
    return {"parts": {name: _tree(x, batch_axes) for name, x in parts.items() if x is not None}}


def _bound(bound: Any) -> Any:
    """One number if all entries share it, and else all of them."""
    distinct = np.unique(bound)
    return _numbers(distinct[0] if distinct.size == 1 else bound)


def _numbers(array: Any) -> Any:
    """Nested lists. A float keeps its shortest digits, and one that JSON lacks becomes text."""
    array = np.asarray(array)
    if array.dtype.kind in "biu":
        return array.tolist()
    shortest = (array.astype(str) if array.dtype.kind == "f" else array).astype(float)
    return jax.tree.map(lambda x: x if math.isfinite(x) else str(x), shortest.tolist())


def _parameters(env: Any) -> dict[str, Any]:
    """An adapter's `env_params`, or the fields of any other environment."""
    fields = _fields(env.env_params if isinstance(env, SuiteAdapter) else env) or {}
    return {name: _value(x) for name, x in fields.items() if name != "id"}


def _fields(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {x.name: getattr(value, x.name) for x in dataclasses.fields(value) if x.repr}
    if isinstance(value, Mapping):
        return {str(name): x for name, x in value.items()}
    is_named = isinstance(value, tuple) and hasattr(value, "_fields")
    return value._asdict() if is_named else None


def _value(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | str):
        return value
    if (fields := _fields(value)) is not None:
        if len(fields) > _MOST_FIELDS:
            return f"{type(value).__name__} with {len(fields)} fields"
        return {name: _value(x) for name, x in fields.items()}
    if isinstance(value, list | tuple):
        return list(map(_value, value)) if len(value) <= _MOST_NUMBERS else f"{len(value)} values"
    is_numbers = isinstance(value, float | np.generic | np.ndarray | jax.Array) and not is_key(
        value
    )
    return _numbers(value) if is_numbers and np.size(value) <= _MOST_NUMBERS else summarize(value)


def as_text(facts: dict[str, Any]) -> str:
    """The facts in two columns."""
    moves = "in turns" if facts["turn_based"] else "all at once"
    extras, mask = facts["extra_observation_spaces"], facts["action_mask"]
    names = [f"{i}\xa0{x}".replace(" ", "\xa0") for i, x in enumerate(facts["action_names"] or ())]
    batch = f"for a batch of {facts['envs']:,}"
    rows = {
        "environment": [facts["id"]],
        "agents": [
            f"{', '.join(facts['agents'])}; they move {moves}" if facts["agents"] else "one"
        ],
        "observation": _branches(facts["observation_space"]),
        "also seen": _branches({"parts": extras}),
        "action": _branches(facts["action_space"]),
        "action names": [", ".join(names)] if names else [],
        "action mask": ["none"] if mask is None else _branches(mask),
        "max steps": ["no limit" if facts["max_steps"] is None else f"{facts['max_steps']:,}"],
        "parameters": list(_assignments(facts["parameters"])) or ["none"],
        "known faults": facts["known_faults"] or ["none"],
        "will be slow": facts["slow_parts"],
        "backend": [f'"auto" takes {facts["backend"]} {batch}: {facts["backend_reason"]}'],
    }
    lines = []
    for label, entries in rows.items():
        parts = (textwrap.wrap(x, _WIDTH - _MARGIN, subsequent_indent="  ") for x in entries)
        for i, line in enumerate(itertools.chain.from_iterable(parts)):
            lines.append(f"{'' if i else label:<{_MARGIN}}{line}".replace("\xa0", " "))
    return "\n".join(lines)


def _branches(node: dict[str, Any]) -> list[str]:
    """A line for each node. Neighbours that are equal, as agents often are, share their lines."""
    if "parts" not in node:
        return [_leaf(node)]
    lines = []
    for part, same in itertools.groupby(node["parts"].items(), key=lambda pair: pair[1]):
        label = ", ".join(name for name, _ in same)
        below = _branches(part)
        is_leaf = "parts" not in part
        lines += [f"{label}: {below[0]}"] if is_leaf else [f"{label}:", *(f"  {x}" for x in below)]
    return lines


def _leaf(leaf: dict[str, Any]) -> str:
    if "repr" in leaf:
        return leaf["repr"]
    array = leaf["dtype"] + (str(leaf["shape"]) if leaf["shape"] else "")
    if "low" not in leaf or leaf["dtype"] == "bool":
        return array
    low, high = (np.array(leaf[name], float) for name in ("low", "high"))
    if max(low.size, high.size) > _MOST_NUMBERS:
        return f"{array}, each entry with its own bounds within {low.min():g} to {high.max():g}"
    return f"{array} from {_written(leaf['low'])} to {_written(leaf['high'])}"


def _assignments(values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _assignments(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name} = {_written(value)}"


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
