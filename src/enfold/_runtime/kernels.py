"""A batch whose state lives in NumPy arrays, which kernels change in place."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .calls import Call, Code, Loader
from .trees import Tree, leaves_by_path, map_tree, with_leaves

# Callers read only some rows of these, so they are not copied whole.
_LENT = ("final_obs", "final_info")


@dataclasses.dataclass(frozen=True)
class Row:
    """One row of an array that a compiled call reads or writes.

    A result is handed out as `dtype`, and with no axes as a NumPy scalar if `is_scalar`.
    """

    shape: tuple[int, ...]
    stored: np.dtype
    dtype: np.dtype | None = None
    is_scalar: bool = False

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * self.stored.itemsize


@dataclasses.dataclass
class Kernel:
    """Machine code that takes `inputs`, then `constants`; it gives the state, then `results`.

    The inputs are the rows of some of "state", "action", "seeds", "seeded" and "parameters".
    """

    code: Code
    inputs: dict[str, list[Row]]
    constants: list[np.ndarray]
    results: Tree


class KernelBatch:
    """The `Batch` of the kernels "start", "step" and, if any state outlives episodes, "init".

    All kernels have the same array for an input or a result of one name.
    """

    def __init__(
        self,
        kernels: dict[str, Kernel],
        shape: tuple[int, ...],
        rows: int,
        parameters: Sequence[Any],
        load: Loader,
    ) -> None:
        self.shape, self.rows, wide = shape, rows, tuple(size * rows for size in shape)
        self._inputs = {
            name: [np.zeros((wide if name == "action" else shape) + x.shape, x.stored) for x in own]
            for name, own in (kernels["start"].inputs | kernels["step"].inputs).items()
        }
        self._fill("parameters", parameters)
        results = {key for x in kernels.values() for key in leaves_by_path(x.results).items()}
        self._results = {key: np.zeros(wide + key[1].shape, key[1].stored) for key in results}
        self._calls = {name: self._bind(kernel, load) for name, kernel in kernels.items()}
        self._first = self._arrays_for(first := kernels["start"].results)
        self.seen = _copier(seen_in(first), seen_in(self._first))

    def _arrays_for(self, results: Tree) -> Tree:
        return with_leaves(results, [self._results[x] for x in leaves_by_path(results).items()])

    def _bind(self, kernel: Kernel, load: Loader) -> tuple[Call, Callable[[], Tree]]:
        arrays = self._arrays_for(kernel.results)
        table = [x for name in kernel.inputs for x in self._inputs[name]] + kernel.constants
        table += [*self._inputs["state"], *leaves_by_path(arrays).values()]
        named = [(key, _copier(x, arrays[key], key in _LENT)) for key, x in kernel.results.items()]
        call = Call(kernel.code, load, table, math.prod(self.shape))
        return call, lambda: {key: copy() for key, copy in named}

    def _fill(self, name: str, values: Sequence[Any]) -> None:
        for array, value in zip(self._inputs[name], values, strict=True):
            array[...] = value

    def init(self, seeds: np.ndarray) -> Tree:
        self._fill("seeds", [seeds])
        self._fill("seeded", [True])
        call, copy = self._calls.get("init") or self._calls["start"]
        call.run()
        return copy()

    def start(self, seeds: np.ndarray, seeded: np.ndarray, mask: np.ndarray) -> Tree:
        self._fill("seeds", [seeds])
        self._fill("seeded", [seeded])
        call, copy = self._calls["start"]
        if mask.all():
            call.run()
        else:
            extras = {name: x for name, x in self._first["info"].items() if name != "action_mask"}
            map_tree(lambda x: x.fill(0), extras)
            call.run_where(mask)
        return copy()

    def step(self, action: list[Any]) -> Tree:
        for array, value in zip(self._inputs["action"], action):  # noqa: B905
            array[...] = value
        call, copy = self._calls["step"]
        call.run()
        return copy()

    def state(self) -> list[np.ndarray]:
        return [x.copy() for x in self._inputs["state"]]

    def restore(self, state: list[np.ndarray], seen: Tree) -> None:
        for array, value in zip(self._inputs["state"], state, strict=True):
            array[...] = value.view(array.dtype).reshape(array.shape)
        map_tree(lambda array, value: np.copyto(array, value, "unsafe"), seen_in(self._first), seen)


def _copier(rows: Tree, arrays: Tree, is_lent: bool = False) -> Callable[[], Tree]:
    """What copies a tree of results. All is decided here, since a step takes microseconds."""
    if isinstance(rows, dict):
        named = [(key, _copier(x, arrays[key], is_lent)) for key, x in rows.items()]
        return lambda: {key: copy() for key, copy in named}
    if isinstance(rows, tuple):
        parts = [_copier(*pair, is_lent) for pair in zip(rows, arrays, strict=True)]
        return lambda: tuple([copy() for copy in parts])
    if rows.is_scalar and not arrays.shape:
        if rows.dtype == rows.stored:
            return functools.partial(arrays.__getitem__, ())
        return lambda: arrays.astype(rows.dtype)[()]
    if rows.dtype != rows.stored:
        return functools.partial(arrays.astype, rows.dtype)
    return (lambda: arrays) if is_lent else arrays.copy


def seen_in(results: Tree) -> Tree:
    """Of a call's results, the `obs` that the next action is for, and an `info` with its mask."""
    masks = {name: x for name, x in results["info"].items() if name == "action_mask"}
    return {"obs": results["obs"], "info": masks}
