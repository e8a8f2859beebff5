"""The checks that compile nothing: fields, structure, shapes, dtypes and mutation."""

import copy
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, is_traced, mismatch, named_leaves, summarize
from enfold.core import Environment, Info, State
from enfold.core.agents import is_per_agent
from enfold.core.info import as_info
from enfold.spaces import Space
from enfold.struct import FrozenPyTreeNode, declared_fields
from enfold.tools.checking._errors import ContractError, blaming


def check_fields(env: Environment) -> None:
    """The environment can be an argument of `jit`, and one built alike shares the compilation."""
    _check_numeric(env, "env", "Declare its field with static_field().")
    for path, node in _nodes(env, "env"):
        if not isinstance(node, FrozenPyTreeNode):
            continue
        with blaming(f"{path}.replace(), which runs __post_init__ again,"):
            again = node.replace() if isinstance(node, Environment) else node
        for name in declared_fields(type(node)).static:
            value = vars(node)[name]
            if not (_equal(value, vars(again)[name]) and _compares_by_value(value)):
                raise ContractError(
                    f"The static field {path}.{name} is not equal between environments that are "
                    "built alike, so each would retrace. Make an array a plain field, an object a "
                    "frozen dataclass, and a function once, at the top of a module."
                )


def check_types(env: Environment, key: Key) -> None:
    """Trace `init`, `step` and `reset`, and compare what they return."""
    env = jax.tree.map(lambda leaf: leaf, env)  # a copy, in case it caches a tracer

    def trace(key: Key) -> None:
        for name in ("observation_space", "action_space"):
            with blaming(name):
                space = getattr(env, name)
            if not isinstance(space, Space):
                raise ContractError(
                    f"{name} is {summarize(space)}. Make it a property that returns an enfold "
                    "Space; put a dict of spaces in PyTreeSpace."
                )
        state, info = first = _call(env, "init", key=key)
        _check_info(env, info)
        with blaming("action_space.sample(key, info.action_mask)"):
            action = env.action_space.sample(key, info.get("action_mask"))
        _check_alike(first, _call(env, "init", key=key), ("one init", "the next"))
        _check_alike(first, _call(env, "step", state=state, action=action), ("init", "step"))
        _check_alike(first, _call(env, "reset", key=key, state=state), ("init", "reset"))

    jax.eval_shape(trace, key)


def _call(env: Environment, method: str, **args: PyTree) -> tuple[State, Info]:
    """Call a method, and check that it leaves its inputs alone and returns no weak type."""
    inputs = {"env": env, **args}
    before = _snapshot(inputs)
    contents = {name: x.tobytes() for name, x in before.items() if isinstance(x, np.ndarray)}
    with blaming(method):
        result = getattr(env, method)(*args.values())
    after = _snapshot(inputs)
    changed = [name for name in {**before, **after} if before.get(name) is not after.get(name)]
    changed += [name for name, data in contents.items() if before[name].tobytes() != data]
    if changed:
        raise ContractError(
            f"{method} mutates its input: {changed[0]} changed. Build a new value, as with "
            "state.replace(...) or {**state, ...}, and keep whatever changes in the state."
        )
    for path, node in _nodes(env, "env"):
        if isinstance(node, Environment):
            for name in vars(node).keys() - node.__getstate__().keys():
                if is_traced(vars(node)[name]):
                    raise ContractError(
                        f"{path}.{name} caches a tracer, which would leak into the next trace. "
                        "Use a plain property in place of a cached one."
                    )
    info = as_info(result[1]) if isinstance(result, tuple) and len(result) == 2 else None
    if info is None:
        raise ContractError(f"{method} must return (state, Info), got {summarize(result)}.")
    result = result[0], info
    for root, tree in zip(("state", "info"), result, strict=True):
        _check_numeric(tree, root, f"Return only arrays from {method}, in pytrees.")
        for name, leaf in named_leaves(tree, root).items():
            if jax.typeof(leaf).weak_type:
                raise ContractError(
                    f"{name} from {method} is weakly typed, so its dtype can drift and cause a "
                    f"retrace. Give it a dtype: jnp.asarray(x, jnp.{jnp.result_type(leaf)})."
                )
    return result


def _snapshot(inputs: dict[str, PyTree]) -> dict[str, Any]:
    return {n: x for root, tree in inputs.items() for n, x in named_leaves(tree, root).items()}


def _check_numeric(tree: PyTree, root: str, remedy: str) -> None:
    for name, leaf in named_leaves(tree, root).items():
        try:
            jax.typeof(leaf)
        except TypeError:
            raise ContractError(
                f"{name} is a {type(leaf).__name__}, which JAX cannot trace. {remedy}"
            ) from None


def _check_alike(first: tuple, second: tuple, sources: tuple[str, str]) -> None:
    for root, ours, theirs in zip(("state", "info"), first, second, strict=True):
        others = dict(_nodes(theirs, root))
        for path, node in _nodes(ours, root):
            if type(others.get(path)) is type(node) and isinstance(node, FrozenPyTreeNode):
                for name in declared_fields(type(node)).static:
                    if not _equal(vars(node)[name], vars(others[path])[name]):
                        raise ContractError(
                            f"The static field {path}.{name} differs between {sources[0]} and "
                            f"{sources[1]}, so step would retrace. Keep it constant, or make it "
                            "an array in a plain field."
                        )
        if problem := mismatch(ours, theirs, root, sources):
            raise ContractError(
                f"{problem}. Make init, reset and step return the same fields, shapes and dtypes; "
                "fill a field that has no value yet with zeros."
            )


def _check_info(env: Environment, info: Info) -> None:
    """The shapes of what enfold itself reads."""
    shape = env.batch_shape
    for name in ("terminated", "truncated"):
        _check_array(f"info.{name}", info.get(name), shape, "Give one flag for the episode.")
    if env.agents:
        _check_agents(env, info)
    else:
        remedy = "Give one number for each step, or name the agents in env.agents."
        _check_array("info.reward", info.reward, shape, remedy)
    sources = ("init", "observation_space")
    if problem := mismatch(info.obs, env.observation_space.template, "info.obs", sources):
        raise ContractError(f"{problem}. Change the space, or reshape and cast the observation.")
    for field in ("action_mask", *(("alive", "active") if env.agents else ())):
        for name, leaf in named_leaves(info.get(field), f"info.{field}").items():
            if leaf.dtype != bool:
                raise ContractError(f"{name} is {leaf.dtype}. Cast it with .astype(bool).")


def _check_agents(env: Environment, info: Info) -> None:
    agents, stacked = env.agents, env.traits.stacks_agents
    if not (isinstance(agents, tuple) and len(set(agents)) == len(agents)):
        raise ContractError(f"env.agents is {agents!r}. Make it a tuple of distinct names.")
    for name in ("alive", "active"):
        if info.get(name) is None:
            raise ContractError(f"info.{name} is missing. Give a dict with a flag for each agent.")
    if not stacked:
        names = ("obs", "reward", "action_mask", "alive", "active")
        values = {f"info.{name}": info.get(name) for name in names}
        for name, value in {"action_space": env.action_space.template, **values}.items():
            if value is not None and not is_per_agent(value, agents):
                raise ContractError(f"{name} must be a dict with exactly the keys {agents}.")
    shape = (*env.batch_shape, len(agents)) if stacked else env.batch_shape
    for field in ("reward", "alive", "active"):
        for name, leaf in named_leaves(info.get(field), f"info.{field}").items():
            _check_array(name, leaf, shape, "Give one value for each agent.")


def _check_array(name: str, value: Any, shape: tuple[int, ...], remedy: str) -> None:
    if getattr(value, "shape", None) != shape:
        raise ContractError(f"{name} is {summarize(value)}, but must have shape {shape}. {remedy}")


def _nodes(tree: PyTree, path: str) -> Iterator[tuple[str, Any]]:
    """Every node and leaf of a tree, parents first, each with its path."""
    yield path, tree
    for keys, child in jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree):
        if keys:
            yield from _nodes(child, path + jax.tree_util.keystr(keys))


def _equal(a: Any, b: Any) -> bool:
    return a is b or (a == b) is True


def _compares_by_value(value: Any) -> bool:
    """False for an array and for an object with no `__eq__`. Functions may compare by identity."""
    if isinstance(value, tuple | list | dict):
        return all(map(_compares_by_value, value.values() if isinstance(value, dict) else value))
    if isinstance(value, jax.Array | np.ndarray):
        return value.size == 1
    by_identity = type(value).__eq__ is object.__eq__  # type: ignore[comparison-overlap]
    return callable(value) or not by_identity or copy.copy(value) is value
