"""Run random programs in kernels, and compare every result with XLA's, bit for bit.

    python -m tests._compiler.native.fuzz --seeds 1000 [--start 0]

A seed gives a program, its inputs, the batch size, the lanes and the passes. For a seed that fails,
crashes or hangs, a script is printed that shows the fault when it is run from the repository.
"""

import argparse
import faulthandler
import multiprocessing
import random
import traceback
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import tests.conftest  # noqa: F401  Compiling is all of the cost.
from enfold._base import is_key
from enfold._compiler.native.options import PASSES, compiling
from tests._compiler.native.compare import (
    as_numpy,
    assert_alike,
    in_kernel,
    optimised,
    without_keys,
)
from tests._compiler.native.fuzz.programs import Program

SEEDS_IN_A_PROCESS = 100  # A process never frees a kernel.
PATIENCE = 60  # seconds for one seed
HEAD = """import jax
import jax.numpy as jnp
from jax import lax

from tests._compiler.native.fuzz.running import compare, repeat, scan, values
"""


def values(seed, dtype, shape, batch_axes=0):
    """Mostly small numbers. Some are at the ends of their dtype, or else not finite."""
    rng = np.random.default_rng(seed)
    usual = rng.integers(-15, 16, shape)
    if dtype == "key":
        return jax.random.wrap_key_data(rng.integers(0, 2**32, (*shape, 2), np.uint32))
    if dtype == "bool":
        return np.asarray(usual > rng.choice([-13, 0, 0, 13]))
    if "float" in dtype:
        edges, is_rare = np.array([np.nan, np.inf, -np.inf]), rng.random(shape) < 0.2
        is_rare &= rng.random(shape[:batch_axes] + (1,) * len(shape[batch_axes:])) < 0.1
    else:
        edges = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 100], dtype)
        usual, is_rare = usual.astype(dtype), rng.random(shape) < 0.1
    return np.where(is_rare, rng.choice(edges, shape), usual).astype(jnp.dtype(dtype))


def repeat(count, goes_on, body, *carry):
    """A loop of `count` turns at most. On a count that is garbage, it would hardly ever end."""
    return lax.while_loop(
        lambda xs: (xs[0] != count) & goes_on(*xs),
        lambda xs: (xs[0] + 1, *body(*xs)),
        (jnp.int32(0), *carry),
    )[1:]


def scan(body, reverse, rows, *carry):
    """`body` takes and gives a row and then the carry."""

    def step(carry, row):
        row, *carry = body(row, *carry)
        return tuple(carry), row

    carry, rows = lax.scan(step, carry, rows, reverse=reverse)
    return rows, *carry


def compare(program, own, shared, groups, size, unread, lanes, without, x64):
    """Run a batch in a kernel, and each of its instances alone in XLA.

    Args:
        program: What one instance does.
        own: The seed, dtype and shape of each argument that an instance has for itself.
        shared: Those of each argument that a group of instances shares.
        groups: The number of groups.
        size: The instances in a group.
        unread: The places of the results that nobody reads.
        lanes: As for `compiling`.
        without: As for `compiling`.
        x64: Whether 64-bit types are on.
    """
    program = jax.jit(program)  # It is traced once.

    def read(results):
        return {i: x for i, x in enumerate(results) if i not in unread}

    def group(own, shared):
        return read(in_kernel(lambda *xs: program(*xs, *shared), *own))

    def alone(own, shared):
        return jax.tree.map(without_keys, read(program(*own, *shared)))

    def draw(types, *batch):
        return [values(seed, dtype, batch + shape, len(batch)) for seed, dtype, shape in types]

    with jax.enable_x64(x64):
        own, shared = draw(own, groups, size), draw(shared, groups)
        with compiling(lanes, without):
            got = jax.tree.map(as_numpy, jax.jit(jax.vmap(group))(own, shared))
        pairs = [
            ([_at(x, g, i) for x in own], [_at(x, g) for x in shared])
            for g, i in np.ndindex(groups, size)
        ]
        try:
            _assert_equal(got, optimised(alone, quickly=True), pairs)
        except AssertionError:
            with jax.disable_jit():  # docs/native-operations.md has the cases where XLA is wrong.
                _assert_equal(got, alone, jax.tree.map(jnp.asarray, pairs))
            warnings.warn("JAX gives the kernel's result only without jit.", stacklevel=2)


def _assert_equal(got, reference, pairs):
    rows = [reference(*pair) for pair in pairs]
    for place, result in got.items():
        name, expected = f"result {place}", np.stack([row[place] for row in rows])
        assert_alike({name: result.reshape(-1, *result.shape[2:])}, {name: expected}, 0)


def _at(x, *index):
    """Indexing an array of keys would compile a program."""
    return jax.random.wrap_key_data(as_numpy(x)[index]) if is_key(x) else x[index]


def script(seed):
    """The source of a script that tries this seed."""
    rng = random.Random(seed)
    x64 = rng.random() < 0.1
    writer = Program(rng, x64)
    types = [writer.any_type() for _ in range(rng.randint(1, 3))]
    types += rng.sample([types[0], ((), "int32"), ((), "bool"), ((), "key")], 2)
    own = [writer.variable(*like) for like in types]
    shared = [writer.variable(*writer.any_type()) for _ in range(rng.choice([0, 1, 2]))]
    source = writer.function(own, shared, fuel=rng.randint(3, 8))
    settings = {
        "own": [(rng.randrange(999), x.dtype, x.shape) for x in own],
        "shared": [(rng.randrange(999), x.dtype, x.shape) for x in shared],
        "groups": rng.choice([1, 1, 1, 3]),
        "size": rng.choice([1, 3, 7, 8, 13, 16, 17, 37]),
        "unread": rng.sample(range(len(own) + 1), rng.choice([0, 0, 1])),
        "lanes": rng.choice([None, 1, 1, 4, 8, 16]),
        "without": [name for name in PASSES if rng.random() < 0.15],
        "x64": x64,
    }
    lines = "".join(f"    {name}={value!r},\n" for name, value in settings.items())
    return f"{HEAD}\n\n{source}\n\n\ncompare(\n    program,\n{lines})\n"


def run(seed):
    """Raise an error if the kernel is wrong."""
    exec(compile(script(seed), f"<seed {seed}>", "exec"), {})


def _report(seed, problem):
    comment = "".join(f"# {line}\n" for line in f"Seed {seed} failed.\n{problem}".splitlines())
    print(f"{comment}{script(seed)}", flush=True)


def _run_all(seeds, current, failures):
    faulthandler.enable()
    for seed in seeds:
        current.value = seed
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        try:
            run(seed)
        except Exception:
            failures.value += 1
            _report(seed, traceback.format_exc(limit=-3, chain=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=200, help="how many programs to try")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    settings = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    current, failures = context.RawValue("q"), context.RawValue("q")
    start, stop = settings.start, settings.start + settings.seeds
    while start < stop:
        current.value, seeds = start, range(start, stop)[:SEEDS_IN_A_PROCESS]
        process = context.Process(target=_run_all, args=(seeds, current, failures), daemon=True)
        process.start()
        process.join()
        if process.exitcode:
            failures.value += 1
            _report(current.value, f"It crashed or hung, with exit code {process.exitcode}.")
        start = current.value + 1
        print(f"# {start - settings.start} seeds, {failures.value} failed", flush=True)
    return int(failures.value > 0)
