"""A batch whose state lives in NumPy arrays, which kernels change in place."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .calls import Call, Code, Loader
from .trees import Tree, leaves_by_path, map_tree, with_leaves

# Callers read only some rows of these, so they are not copied whole.
_LENT = ("final_obs", "final_info")


@dataclasses.dataclass(frozen=True)
class Row:
    """One instance's part of an array that a kernel reads or writes.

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
class Program:
    """A kernel that takes its inputs, then the `constants`; it gives the state, then `results`."""

    code: Code
    constants: list[np.ndarray]
    results: Tree


@dataclasses.dataclass
class Plan:
    """The arrays and the kernels of a stack, for a batch of any size.

    Attributes:
        first: The results of a start.
        program: By name, and with these inputs: "init" (a seed of two words), "restart" (the
            state) and "step" (the state, then the action).
    """

    state: list[Row]
    action: list[Row]
    first: Tree
    program: Callable[[str], Program]


class KernelBatch:
    """The `Batch` that runs a plan. All kernels write a result of one name to the same array."""

    def __init__(self, plan: Plan, batch_shape: tuple[int, ...], load: Loader) -> None:
        self._plan, self._shape, self._load = plan, batch_shape, load
        self._state, self._action = ([*map(self._new, x)] for x in (plan.state, plan.action))
        self._seeds = self._new(Row((2,), np.dtype(np.uint32)))
        self._results: dict[Any, np.ndarray] = {}
        self._first = self._arrays_for(plan.first)
        self._bound: dict[str, tuple[Call, Callable[[], Tree]]] = {}
        self._copy_seen = self._copier(seen_in(plan.first), seen_in(self._first))

    def _new(self, row: Row) -> np.ndarray:
        return np.zeros(self._shape + row.shape, row.stored)

    def _arrays_for(self, results: Tree) -> Tree:
        keys = leaves_by_path(results).items()
        self._results |= {key: self._new(key[1]) for key in keys if key not in self._results}
        return with_leaves(results, [self._results[key] for key in keys])

    def _copier(self, rows: Tree, arrays: Tree, is_lent: bool = False) -> Callable[[], Tree]:
        """What copies a tree of results. All is decided here, since a step takes microseconds."""
        if isinstance(rows, dict):
            named = [(key, self._copier(x, arrays[key], is_lent)) for key, x in rows.items()]
            return lambda: {key: copy() for key, copy in named}
        if isinstance(rows, tuple):
            parts = [self._copier(*pair, is_lent) for pair in zip(rows, arrays, strict=True)]
            return lambda: tuple([copy() for copy in parts])
        if rows.is_scalar and not arrays.shape:
            if rows.dtype == rows.stored:
                return functools.partial(arrays.__getitem__, ())
            return lambda: arrays.astype(rows.dtype)[()]
        if rows.dtype != rows.stored:
            return functools.partial(arrays.astype, rows.dtype)
        return (lambda: arrays) if is_lent else arrays.copy

    def _bind(self, name: str) -> tuple[Call, Callable[[], Tree]]:
        if name not in self._bound:
            program = self._plan.program(name)
            inputs = {"init": [self._seeds], "restart": self._state}
            arrays = self._arrays_for(program.results)
            table = [*inputs.get(name, self._state + self._action), *program.constants]
            table += [*self._state, *leaves_by_path(arrays).values()]
            named = [
                (key, self._copier(rows, arrays[key], key in _LENT))
                for key, rows in program.results.items()
            ]
            call = Call(program.code, self._load, table, math.prod(self._shape))
            self._bound[name] = call, lambda: {key: copy() for key, copy in named}
        return self._bound[name]

    def _run(self, name: str) -> Tree:
        call, copy = self._bound.get(name) or self._bind(name)
        call.run()
        return copy()

    def init(self, seeds: np.ndarray) -> Tree:
        self._seeds[...] = seeds
        return self._run("init")

    def restart(self) -> Tree:
        return self._run("restart")

    def reset_some(self, restarts: np.ndarray, seeded: np.ndarray, seeds: np.ndarray) -> Tree:
        self._seeds[...] = seeds
        extras = {name: x for name, x in self._first["info"].items() if name != "action_mask"}
        map_tree(lambda x: x.fill(0), extras)
        if restarts.any():
            self._bind("restart")[0].run_where(restarts)
        init, copy = self._bind("init")
        init.run_where(seeded)
        return copy()

    def step(self, action: list[Any]) -> Tree:
        for array, value in zip(self._action, action):  # noqa: B905
            array[...] = value
        return self._run("step")

    def seen(self) -> Tree:
        return self._copy_seen()

    def state(self) -> list[Any]:
        return [x.copy() for x in self._state]

    def restore(self, state: list[Any], seen: Tree) -> None:
        for array, value in zip(self._state, state, strict=True):
            array[...] = np.asarray(value).view(array.dtype)
        map_tree(lambda array, value: np.copyto(array, value, "unsafe"), seen_in(self._first), seen)


def seen_in(results: Tree) -> Tree:
    """Of a call's results, the `obs` that the next action is for, and an `info` with its mask."""
    masks = {name: x for name, x in results["info"].items() if name == "action_mask"}
    return {"obs": results["obs"], "info": masks}
