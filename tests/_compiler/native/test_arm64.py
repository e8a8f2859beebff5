"""Kernels compile for arm64 on any machine. `emulation.py` runs them."""

import functools
import struct

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from enfold._compiler.native.cpu.kernel import start_kernel
from enfold._compiler.native.cpu.machine import Target
from enfold._compiler.native.options import compiling

# The first bytes of an object file, and the place and value of the number for its processor.
SYSTEMS = {
    Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"): (b"\x7fELF", 18, 183),
    Target("arm64-apple-macosx11.0.0", "apple-m1", "+neon"): (b"\xcf\xfa\xed\xfe", 4, 12),
}


def instance(key, board, x, i):
    """Something of each kind that the compiler writes in a way of its own."""
    board = lax.cond(i > 0, lambda: board.at[i, x.argmax()].add(1), lambda: board[::-1] // i)
    x = lax.while_loop(lambda x: x.sum() < i, lambda x: jnp.exp(x) + jnp.sin(x) ** x, x)
    narrow = [(x.astype(dtype) * 3).astype(np.uint8) for dtype in (np.float16, jnp.bfloat16)]
    return jax.random.normal(key, (40,)), board, jnp.sort(x), board[narrow[0], narrow[1]]


@functools.cache
def traced():
    args = jax.random.key(0), np.zeros((9, 9), np.int8), np.zeros(5, np.float32), 0
    return jax.make_jaxpr(instance)(*args)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("target", SYSTEMS, ids=["linux", "macos"])
def test_a_kernel_becomes_an_object_file_of_the_system(target, lanes):
    with compiling(lanes):
        kernel = start_kernel(traced(), [1, 1, 1, 0], {1: 1}, target)()
    start, place, processor = SYSTEMS[target]
    assert (kernel.lanes, target.lanes) == (lanes, 4)
    (code,) = kernel.code
    assert code.startswith(start)
    assert struct.unpack_from("<H", code, place) == (processor,)
    assert b"instances" in code
