"""Pickling a suite's objects, which plain `pickle` often cannot write or read."""

import io
import pickle
from typing import Any, ClassVar


def dumps(value: Any) -> bytes:
    """Pickle an object, with the closures that suites keep in theirs."""
    import cloudpickle

    return cloudpickle.dumps(value)


def loads(data: bytes) -> Any:
    """Unpickle what `dumps` wrote."""
    return _Unpickler(io.BytesIO(data)).load()


class _Unpickler(pickle._Unpickler):
    """Reads wrappers that forward unknown attributes to the object inside them.

    `pickle` asks an empty instance for `__setstate__`, and such a wrapper then recurses for ever.
    """

    stack: list[Any]

    def build(self) -> None:
        instance, state = self.stack[-2:]
        if type(state) is dict and not hasattr(type(instance), "__setstate__"):
            vars(instance).update(self.stack.pop())
        else:
            self.load_build()  # type: ignore[attr-defined]

    dispatch: ClassVar[Any] = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: build}
