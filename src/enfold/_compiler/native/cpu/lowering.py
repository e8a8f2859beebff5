"""Calling a kernel from a program that XLA compiles."""

import os
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr

from enfold._base import is_key
from enfold._compiler.native.cpu.kernel import start_kernel
from enfold._compiler.native.cpu.xla import register


def call_kernel(
    jaxpr: ClosedJaxpr, reused: dict[int, int], size: int, operands: Sequence[jax.Array]
) -> list[jax.Array]:
    """Run one instance's jaxpr for a batch.

    Args:
        jaxpr: What one instance does.
        reused: For an operand, the result that is written over it.
        size: The number of instances.
        operands: Arrays of rows. Where there are fewer than `size`, neighbours share a row.

    Returns:
        The results, each with a leading axis of `size`.
    """
    repeats = [0 if len(x) == 1 < size else size // len(x) for x in operands]
    register(kernel := start_kernel(jaxpr, repeats, reused, size=size)())
    if kernel.lanes > 1:
        operands = [
            jnp.repeat(x, n, 0) if n > 1 else x for x, n in zip(operands, repeats, strict=True)
        ]
    threads = min(os.cpu_count() or 1, -(-size // kernel.lanes))
    wanted = [jax.ShapeDtypeStruct((size, *x.shape), x.dtype) for x in jaxpr.out_avals]
    scratch = jax.ShapeDtypeStruct((threads, kernel.scratch), np.uint8)
    types = [*jax.eval_shape(_without_keys, wanted), scratch]
    call = jax.ffi.ffi_call(kernel.name, types, input_output_aliases=reused)
    return [
        jax.random.wrap_key_data(x, impl="threefry2x32") if is_key(like) else x
        for x, like in zip(call(*_without_keys(operands))[:-1], wanted, strict=True)
    ]


def _without_keys(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    return [jax.random.key_data(x) if is_key(x) else x for x in arrays]
