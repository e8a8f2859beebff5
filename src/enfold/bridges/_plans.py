"""A stack as the kernels that the runtime calls directly."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from enfold._base import PyTree
from enfold._base.keys import bits
from enfold._compiler.native.cpu import direct
from enfold._compiler.native.cpu.machine import Target
from enfold._compiler.settings import Backend
from enfold._engine.lifting import one_instance
from enfold._runtime.calls import Code
from enfold._runtime.kernels import Plan, Program, Row
from enfold._runtime.trees import leaves_by_path
from enfold.bridges._flat import FlatCalls
from enfold.bridges._packing import typed_leaves
from enfold.bridges._spaces import numpy_dtype
from enfold.core import Environment
from enfold.core.backend import noted


def plan_for(
    env: Environment,
    calls: FlatCalls,
    action_bounds: PyTree,
    backend: Backend,
    target: Target | None = None,
) -> Plan:
    """Trace one instance of a stack that shares no state. Each kernel is compiled when first used.

    Raises:
        NotImplementedError: With the reason, if the backend takes no kernel for one of the calls.
    """
    leaves, structure = jax.tree.flatten(noted(one_instance(env), "xla"))
    # A parameter that differs between instances has lost an axis.
    pairs = enumerate(zip(jax.tree.leaves(env), leaves, strict=True))
    own = {i: x for i, (x, first) in pairs if np.ndim(x) > np.ndim(first)}
    rows = [np.ascontiguousarray(bits(x)) for x in own.values()]
    traces: dict[str, tuple[direct.Traced, PyTree]] = {}
    state: list[jax.ShapeDtypeStruct] = []

    def trace(name: str, fn: Callable[..., Any], *args: PyTree) -> None:
        described: list[PyTree] = []

        def flat(args: PyTree, parameters: list[jax.Array]) -> list[jax.Array]:
            merged = dict(enumerate(leaves)) | dict(zip(own, parameters, strict=True))
            after, results = fn(jax.tree.unflatten(structure, merged.values()), *args)
            state[:] = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in after]
            typed, tree = typed_leaves(results)
            arrays = [x.array.astype(numpy_dtype(x.array.dtype)) for x in typed]
            pairs = zip(arrays, typed, strict=True)
            described.append(
                tree.unflatten(Row(x.shape, x.dtype, t.dtype, t.scalar) for x, t in pairs)
            )
            return [*after, *arrays]

        traced = direct.trace(flat, args, [leaves[i] for i in own])
        traced.check(backend, max(env.batch_shape, default=1))
        traces[name] = traced, described[0]

    action = [
        jax.ShapeDtypeStruct(x.low.shape, jax.dtypes.canonicalize_dtype(x.low.dtype))
        for x in leaves_by_path(action_bounds).values()
    ]
    trace("init", calls.init, jax.ShapeDtypeStruct((2,), np.uint32))
    trace("step", calls.step, list(state), action)
    trace("restart", calls.restart, list(state))

    @functools.cache
    def program(name: str) -> Program:
        traced, results = traces[name]
        kernel = traced.compile(0 if name == "init" else len(state), target)
        constants = [x.view(_plain(x.dtype)) for x in (*rows, *traced.shared)]
        return Program(Code(kernel.code, kernel.scratch, kernel.lanes), constants, results)

    state_rows, action_rows = (
        [Row(x.shape, _plain(x.dtype)) for x in xs] for xs in (state, action)
    )
    return Plan(state_rows, action_rows, traces["init"][1], program)


def _plain(dtype: np.dtype) -> np.dtype:
    """What holds the bits of a dtype that NumPy lacks, such as bfloat16."""
    return dtype if dtype.isbuiltin == 1 else np.dtype(f"u{dtype.itemsize}")
