"""A program as the kernels that the runtime calls directly."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from enfold._base import PyTree
from enfold._base.keys import bits
from enfold._compiler.native.cpu import direct
from enfold._compiler.native.cpu.machine import Target, load
from enfold._compiler.settings import Backend
from enfold._engine.stepping import Timing
from enfold._runtime.calls import Code
from enfold._runtime.kernels import Kernel, KernelBatch, Row
from enfold.bridges._stateful.program import Program


def kernel_batch(program: Program, mode: Timing, backend: Backend) -> KernelBatch:
    """The batch of a stack that shares no state."""
    # A parameter that differs between instances has lost an axis in the stack of one.
    pairs = enumerate(zip(*map(jax.tree.leaves, (program.env, program.one)), strict=True))
    own = {i: np.asarray(bits(x)) for i, (x, first) in pairs if np.ndim(x) > np.ndim(first)}
    kernels = compile_kernels(program, {"step": mode}, list(own), backend)
    values = [x.view(_plain(x.dtype)) for x in own.values()]
    return KernelBatch(kernels, program.env.batch_shape, program.rows, values, load)


def compile_kernels(
    program: Program,
    steps: dict[str, Timing],
    varying: Sequence[int],
    backend: Backend,
    target: Target | None = None,
) -> dict[str, Kernel]:
    """The starts, and a step under each name. The stack's `varying` leaves are their parameters.

    Raises:
        NotImplementedError: With the reason, if the backend takes no kernel for one of the calls.
    """
    leaves, structure = jax.tree.flatten(program.one)
    shapes = {
        "state": program.flat,
        "action": program.actions(()),
        "seeds": jax.ShapeDtypeStruct((2,), np.uint32),
        "seeded": jax.ShapeDtypeStruct((), bool),
        "parameters": [jax.eval_shape(bits, leaves[i]) for i in varying],
    }
    rows = jax.tree.map(lambda x: Row(x.shape, _plain(x.dtype)), shapes)
    shapes["action"] = program.actions((program.rows,))
    # The steps come first, so that LLVM works on the longest while the others are written.
    calls: dict[str, Any] = {
        name: (functools.partial(program.step, mode), "state", "action")
        for name, mode in steps.items()
    }
    calls["start"] = program.start, "state", "seeds", "seeded"
    if program.env.traits.keeps_state:  # Otherwise a start reads nothing that `init` would make.
        calls["init"] = program.init, "seeds"
    results, size = {}, max(program.env.batch_shape, default=1)

    def trace(name: str, fn: Callable[..., Any], *inputs: str) -> direct.Traced:
        def flat(args: PyTree, parameters: list[jax.Array]) -> list[jax.Array]:
            merged = dict(enumerate(leaves)) | dict(zip(varying, parameters, strict=True))
            state, given = fn(jax.tree.unflatten(structure, merged.values()), *args)
            results[name] = program.describe(program.one, given)
            return [*state, *jax.tree.leaves(given)]

        traced = direct.trace(flat, [shapes[x] for x in inputs], [leaves[i] for i in varying])
        if (choice := traced.choose(backend, size)).backend != "native":
            raise NotImplementedError(choice.reason)
        return traced

    traces = {name: trace(name, *call) for name, call in calls.items()}
    started = [  # A wheel's batch has any size.
        x.start(len(program.flat) * ("state" in calls[name]), target, None if target else size)
        for name, x in traces.items()
    ]
    return {
        name: Kernel(
            Code(made.code, made.scratch, made.lanes),
            {x: jax.tree.leaves(rows[x]) for x in (*calls[name][1:], "parameters")},
            [x.view(_plain(x.dtype)) for x in traces[name].shared],
            results[name],
        )
        for name, made in zip(traces, [finish() for finish in started], strict=True)
    }


def _plain(dtype: np.dtype) -> np.dtype:
    """What holds the bits of a dtype that NumPy lacks, such as bfloat16."""
    return dtype if dtype.isbuiltin == 1 else np.dtype(f"u{dtype.itemsize}")
