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


def keep_old_names() -> None:
    """Make the old names importable."""
    for old, new in _MODULES.items():
        sys.modules[old] = importlib.import_module(new)
    vars(sys.modules["enfold.core.wrapper"])["Wrapper"] = sys.modules[
        "enfold.wrappers.base"
    ].Wrapper
