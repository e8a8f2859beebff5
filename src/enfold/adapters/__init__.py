"""One module for each suite, and their base class. Importing this package imports no suite."""

from enfold.adapters._shared.base import AdapterState, SuiteAdapter

__all__ = ["AdapterState", "SuiteAdapter"]
