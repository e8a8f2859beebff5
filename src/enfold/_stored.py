"""All that the pickles and files of earlier releases need. It runs on loading, never in a step."""

import functools
import importlib
import pkgutil
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# Where the contents of a module are now.
_MODULES = {
    "enfold.adapters._held": "enfold._base.contents",
    "enfold.checking": "enfold.tools.checking",
    "enfold.checking._errors": "enfold.tools.checking._errors",
    "enfold.checkpoint": "enfold.tools.checkpoint",
    "enfold.evaluation": "enfold.tools.evaluation",
    "enfold.recording": "enfold.tools.recording",
    "enfold.rollout": "enfold.tools.rollout",
}

# What stands for one name of a module now.
_NAMES = {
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
