"""A pytest plugin with which every kernel is compiled for Linux on arm64, and run under QEMU.

    apt-get install qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    python -m pytest -p tests._compiler.native.emulation \\
        tests/_compiler/native/frontend/test_operations.py

JAX and the results that are expected stay on this machine, so the handler that XLA calls, and its
threads, are not emulated. Each kernel is also compiled for macOS, but that one is not run.
"""

import functools
import itertools
import math
import pathlib
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfold._base import is_key
from enfold._compiler.native import batches
from enfold._compiler.native.cpu.kernel import start_kernel
from tests._compiler.native import compare
from tests._compiler.native.test_arm64 import SYSTEMS

LINUX, MACOS = SYSTEMS
# Its arguments are the batch size, the scratch bytes, and the bytes of each array. It reads the
# arrays from its input, and writes them all to its output.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
void instances(void **arrays, void *scratch, long start, long stop);
int main(int count, char **args) {
  void *arrays[count];
  for (int i = 3; i < count; i++)
    fread(arrays[i - 3] = malloc(atol(args[i])), 1, atol(args[i]), stdin);
  instances(arrays, malloc(atol(args[2])), 0, atol(args[1]));
  for (int i = 3; i < count; i++) fwrite(arrays[i - 3], 1, atol(args[i]), stdout);
}
"""
GCC = "aarch64-linux-gnu-gcc"
_calls = []


def _emulate(folder: pathlib.Path, jaxpr, reused, size, operands):
    """In place of `call_kernel`."""
    operands = [jnp.repeat(x, size // len(x), 0) if len(x) > 1 else x for x in operands]
    repeats = [int(len(x) == size) for x in operands]
    start_kernel(jaxpr, repeats, reused, MACOS)()
    kernel = start_kernel(jaxpr, repeats, reused, LINUX)()
    (code := folder / f"{kernel.name}.o").write_bytes(*kernel.code)
    program = folder / kernel.name
    subprocess.run([GCC, "-static", folder / "driver.o", code, "-lm", "-o", program], check=True)
    lengths = [size * math.prod(x.shape) * x.dtype.itemsize for x in jaxpr.out_avals]
    over = {result: operand for operand, result in reused.items()}

    def run(*given):
        counts = [x.size for x in given] + lengths
        command = ["qemu-aarch64", "-cpu", LINUX.cpu, program, size, kernel.scratch, *counts]
        data = b"".join(np.asarray(x).tobytes() for x in given)
        data = subprocess.check_output(list(map(str, command)), input=data)
        arrays = np.split(np.frombuffer(data, np.uint8), list(itertools.accumulate(counts)))
        _calls.append(kernel.lanes)
        return [arrays[over.get(i, len(given) + i)] for i in range(len(lengths))]

    def typed(data, like):
        if is_key(like):
            return jax.random.wrap_key_data(data.view(np.uint32).reshape(size, *like.shape, 2))
        return data.view(like.dtype).reshape(size, *like.shape)

    given = [compare.without_keys(x).ravel().view(np.uint8) for x in operands]
    results = jax.pure_callback(
        run, [jax.ShapeDtypeStruct((n,), np.uint8) for n in lengths], *given
    )
    return list(map(typed, results, jaxpr.out_avals))


@pytest.fixture(autouse=True, scope="session")
def _on_arm64(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm64")
    command = [GCC, "-c", "-x", "c", "-", "-o", folder / "driver.o"]
    subprocess.run(command, input=DRIVER.encode(), check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "call_kernel", functools.partial(_emulate, folder))
        patch.setattr(compare, "LANES", [1, LINUX.lanes])
        yield


def pytest_terminal_summary(terminalreporter):
    in_lanes = sum(lanes > 1 for lanes in _calls)
    terminalreporter.write_line(f"{len(_calls)} kernel calls ran under QEMU, {in_lanes} in lanes")
