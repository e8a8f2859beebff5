"""All that the pickles and files of earlier releases need. It runs on loading, never in a step."""

import functools
import importlib
import pkgutil
import sys
from collections.abc import Collection
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import jax
import numpy as np

from enfold._base import PyTree, zeros_like
from enfold._runtime.kernels import seen_in
from enfold.adapters._shared.state import AdapterState, former_count
from enfold.bridges._pure import HasStack
from enfold.core import Environment, HookState, Info
from enfold.core.backend import noted
from enfold.core.info import NEWER_FIELDS, EpisodeStatistics
from enfold.struct import NOTE, assign, migrate
from enfold.tools.checkpoint import EARLIER_FORMATS
from enfold.wrappers.batches import VmapWrapper

# Where the contents of a module are now.
_MODULES = {
    "enfold.adapters._base": "enfold.adapters._shared.base",
    "enfold.adapters._gymnax_like": "enfold.adapters._shared.gymnax_like",
    "enfold.adapters._jaxmarl_rules": "enfold.adapters.jaxmarl._rules",
    "enfold.adapters._state": "enfold.adapters._shared.state",
    "enfold.bridges.gymnasium._human": "enfold.bridges.gymnasium._env",
    "enfold.checking": "enfold.tools.checking",
    "enfold.checking._errors": "enfold.tools.checking._errors",
    "enfold.checkpoint": "enfold.tools.checkpoint",
    "enfold.evaluation": "enfold.tools.evaluation",
    "enfold.recording": "enfold.tools.recording",
    "enfold.rollout": "enfold.tools.rollout",
}

# What stands for one name of a module now.
_NAMES = {
    "enfold._base.contents._restore": "enfold.adapters._shared.held.restore",
    "enfold.adapters._held._restore": "enfold.adapters._shared.held.restore",
    "enfold.adapters._jaxmarl_rules._fill": "enfold._stored._fill",
    "enfold.bridges._actions.ActionReader": "types.SimpleNamespace",
    "enfold.bridges._actions._ArrayReader": "types.SimpleNamespace",
    "enfold.bridges._packing.Layout": "enfold._stored._Fields",
    "enfold.bridges._packing._Slot": "enfold._stored._Fields",
    "enfold.bridges._runner.Runner": "enfold._stored._Runner",
    "enfold.core.wrapper.Wrapper": "enfold.Wrapper",
    "enfold.wrappers.episodes.EpisodeStatistics": "enfold.EpisodeStatistics",
    "enfold.wrappers.episodes.EpisodeStatisticsWrapper": "enfold.EpisodeStatisticsWrapper",
    "enfold.wrappers.normalization.freeze": "enfold.freeze",
    "enfold.wrappers.starts.RandomizeState": "enfold.RandomizeState",
    "enfold.wrappers.starts.RandomizeWrapper": "enfold.RandomizeWrapper",
}

_NAMED_MODULES = {*_MODULES, *(name.rpartition(".")[0] for name in _NAMES)}


def open_old_pickles() -> None:
    """Let `pickle` find the old names. A suite or a bridge is imported only when one names it."""
    sys.meta_path.insert(0, _Finder())
    # An import would put this module in the place of the function `enfold.rollout`.
    sys.modules["enfold.rollout"] = ModuleType("enfold.rollout")
    for name in _NAMED_MODULES & sys.modules.keys():
        _with_old_names(sys.modules[name])


class _Finder:
    """Imports a module that pickles name, or an empty one in its place, with its old names."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _NAMED_MODULES:
            return None
        spec: Any = PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:
            spec = ModuleSpec(name, _Finder(), is_package=True)  # type: ignore[arg-type]
        spec.loader.create_module = lambda spec: _with_old_names(ModuleType(spec.name))
        return spec

    def exec_module(self, module: ModuleType) -> None:
        pass


def _with_old_names(module: ModuleType) -> ModuleType:
    vars(module)["__getattr__"] = functools.partial(_look_up, module.__name__)
    return module


def _look_up(module: str, name: str) -> Any:
    if new := _NAMES.get(f"{module}.{name}"):
        return pkgutil.resolve_name(new)
    if module in _MODULES and not name.startswith("__"):
        return getattr(importlib.import_module(_MODULES[module]), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


@migrate.register
def _(env: Environment) -> None:
    """The third release noted "auto", which is now the default."""
    if vars(env).get(NOTE) == "auto":
        del vars(env)[NOTE]


@migrate.register
def _(wrapper: VmapWrapper) -> None:
    """The second release kept the backend in the wrapper, with "xla" as its default."""
    if (backend := vars(wrapper)["backend"]) not in (None, "xla"):
        assign(wrapper, env=noted(wrapper.env, backend))
    assign(wrapper, backend=None)


@migrate.register
def _(state: HookState) -> None:
    """The first release did not keep what an episode's return had rounded away."""
    if isinstance(state.own, EpisodeStatistics) and state.statistics is None:
        assign(state, statistics=zeros_like(state.own.reward))


@migrate.register
def _(state: AdapterState) -> None:
    """The first two releases took a field of a user's state for the count of steps."""
    if state.steps is None and (count := former_count(state.suite_state)) is not None:
        assign(state, steps=np.asarray(count).astype(np.int32))


def _count_sources(labelled: PyTree) -> dict[Any, Any]:
    """In a tree with a label for each leaf: for each `steps`, the leaf that can stand in for it."""
    nodes = jax.tree.leaves(labelled, is_leaf=lambda node: isinstance(node, AdapterState))
    pairs = ((x.steps, former_count(x.suite_state)) for x in nodes if isinstance(x, AdapterState))
    return {steps: source for steps, source in pairs if source is not None}


def _absent_from_format_1(names: PyTree, stored: Collection[str]) -> dict[str, str | None]:
    """The arrays that a file's release did not have, each with its stand-in, or None for zeros.

    `names` is the tree to load, with each array's name in its place.
    """
    counts = {name: source for name, source in _count_sources(names).items() if source in stored}
    filled = dict.fromkeys(jax.tree.leaves(_newer_parts(names))) | counts
    return {name: source for name, source in filled.items() if name not in stored}


EARLIER_FORMATS["1"] = _absent_from_format_1


def _newer_parts(tree: PyTree) -> PyTree:
    def parts(node: Any) -> PyTree:
        if isinstance(node, Info):
            return [x if name in NEWER_FIELDS else _newer_parts(x) for name, x in node.items()]
        if not isinstance(node, HookState):
            return None
        lost = node.statistics if isinstance(node.own, EpisodeStatistics) else None
        return lost, _newer_parts((node.inner_state, node.own))

    return jax.tree.map(parts, tree, is_leaf=lambda node: isinstance(node, Info | HookState))


def _fill(env: Any, attributes: dict[str, Any]) -> None:
    vars(env).update(attributes)


class _Fields(tuple[Any, ...]):
    """Stands for a named tuple that is gone."""

    def __new__(cls, *fields: Any) -> Any:
        return super().__new__(cls, fields)


class _Runner:
    """Turns into the runner of a bridge that keeps the state."""

    def __setstate__(self, values: dict[str, Any]) -> None:
        runner: Any = self
        runner.__class__ = pkgutil.resolve_name("enfold.bridges._stateful.runner.StackRunner")
        runner.__init__(values["env"], None, *values["_options"])
        if values.get("_flat"):  # The first two releases kept XLA's buffers.
            values["kept"] = values["_flat"], _unpacked(*values["_last"])
        if values.get("kept"):
            flat, seen = [np.asarray(x) for x in values["kept"][0]], values["kept"][1]
            waits = values["_options"][1] == "NextStep"
            ended = flat[-1] if waits else np.zeros(runner.batch.shape, bool)
            runner.restore([*_todays_leaves(runner.program, flat), ended], seen_in(seen))


def _unpacked(layout: Any, buffers: list[Any]) -> PyTree:
    structure, slots = layout
    if slots is None:
        return structure.unflatten(buffers)
    host = [np.asarray(x, order="C") for x in buffers]
    return structure.unflatten(
        (host[i] if i else np.ndarray(shape, stored, host[0], offset)).astype(dtype)
        for i, offset, stored, shape, dtype, _ in slots
    )


def _todays_leaves(program: Any, stored: list[np.ndarray]) -> list[np.ndarray]:
    """The leaves of the state that a list begins with, with those that its release lacked."""
    wanted, axes = program.flat[:-1], program.env.batch_shape[len(program.one.batch_shape) :]
    places = program.structure.unflatten(range(len(wanted)))
    counts = _count_sources(places)
    for absent in ({}, counts, counts | dict.fromkeys(jax.tree.leaves(_newer_parts(places)))):
        leaves = list(stored)
        for place, source in sorted(absent.items()):
            value = np.zeros(axes + wanted[place].shape) if source is None else leaves[source]
            leaves.insert(place, value.astype(wanted[place].dtype))
        found = [(x.shape, x.dtype) for x in leaves[: len(wanted)]]
        if found == [(axes + x.shape, x.dtype) for x in wanted]:
            return leaves[: len(wanted)]
    raise ValueError(f"The stored state does not fit {program.env!r}. Make a new bridge.")


@migrate.register
def _(bridge: HasStack) -> None:
    """The second release's bridges to gymnax and JaxMARL had fewer options."""
    added = {"_keeps_final": True, "_extras": (), "_name": None}
    vars(bridge).update(added | vars(bridge))
