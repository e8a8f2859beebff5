"""The modules that earlier releases' pickles name, and where their contents are now."""

import importlib
import sys

_MODULES = {
    "enfold.adapters._held": "enfold._base.contents",
    "enfold.checking": "enfold.tools.checking",
    "enfold.checking._errors": "enfold.tools.checking._errors",
    "enfold.checkpoint": "enfold.tools.checkpoint",
    "enfold.evaluation": "enfold.tools.evaluation",
    "enfold.recording": "enfold.tools.recording",
    "enfold.rollout": "enfold.tools.rollout",
}


_NAMES = {
    "enfold.core.wrapper.Wrapper": "enfold.wrappers.base",
    "enfold.wrappers.episodes.EpisodeStatistics": "enfold.core.info",
    "enfold.wrappers.episodes.EpisodeStatisticsWrapper": "enfold.wrappers.statistics",
    "enfold.wrappers.normalization.freeze": "enfold.wrappers.freezing",
    "enfold.wrappers.starts.RandomizeState": "enfold.core.state",
    "enfold.wrappers.starts.RandomizeWrapper": "enfold.wrappers.randomization",
}


def keep_old_names() -> None:
    """Make the old names importable."""
    for old, new in _MODULES.items():
        sys.modules[old] = importlib.import_module(new)
    for old, new in _NAMES.items():
        module, _, name = old.rpartition(".")
        setattr(sys.modules[module], name, getattr(sys.modules[new], name))
