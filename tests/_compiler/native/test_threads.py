"""Kernels on several threads. XLA sizes its pool once, so each size has a process of its own."""

import os
import pathlib
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from enfold._compiler.native.options import compiling
from tests._compiler.native.compare import in_kernel, normal

SIZE, STEPS = 203, 4


def instance(count, x):
    """Its arrays are in scratch space, and instances differ in how long they take."""
    turns = 300 + count % 7 * 100
    return count + 1, lax.fori_loop(0, turns, lambda _, v: jnp.sin(v[::-1] + v.max()) * 3, x)


def record(path):
    """Save the results, and the share of the work that other threads did for the caller."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    x, saved = normal(0, SIZE, 100), {}
    x[5] = np.nan
    for lanes in (1, 8):
        with compiling(lanes):
            step = jax.jit(lambda *xs: in_kernel(instance, *xs))
            state = step(np.arange(SIZE), x)
        own, whole = time.thread_time(), time.process_time()
        for _ in range(STEPS - 1):
            state = jax.block_until_ready(step(*state))
        helped = 1 - (time.thread_time() - own) / (time.process_time() - whole)
        saved |= {f"count{lanes}": state[0], f"x{lanes}": state[1], f"helped{lanes}": helped}
    np.savez(path, **saved)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    def run(threads):
        path = tmp_path_factory.mktemp("threads") / "run.npz"
        subprocess.run(
            [sys.executable, "-m", "tests._compiler.native.test_threads", path],
            env=os.environ | {"PJRT_NPROC": str(threads)},
            cwd=pathlib.Path(__file__).parents[3],
            check=True,
        )
        return dict(np.load(path))

    return run(1), run(4)


@pytest.mark.parametrize("lanes", [1, 8])
def test_threads_share_the_instances_and_change_no_bit(runs, lanes):
    alone, together = runs
    assert alone[f"helped{lanes}"] < 0.1 < together[f"helped{lanes}"] < 0.98
    np.testing.assert_array_equal(together[f"count{lanes}"], np.arange(SIZE) + STEPS)
    np.testing.assert_array_equal(together[f"x{lanes}"], alone[f"x{lanes}"])
    assert np.flatnonzero(np.isnan(together[f"x{lanes}"]).any(1)).tolist() == [5]


if __name__ == "__main__":
    os.cpu_count = lambda: 4  # A kernel has scratch space for this many threads.
    record(sys.argv[1])
