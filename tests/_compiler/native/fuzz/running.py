"""Run random programs in kernels, and compare every result with XLA's, bit for bit.

    python -m tests._compiler.native.fuzz --seeds 1000 [--start 0]

A seed gives a program, its inputs, the batch size, the lanes, the passes and the way of calling.
Some seeds compare a derivative, to rounding. For a seed that fails, crashes or hangs, a script is
printed that shows the fault when it is run from the repository.
"""

import argparse
import faulthandler
import multiprocessing
import random
import traceback

import tests.conftest  # noqa: F401  Compiling is all of the cost.
from enfold._compiler.native.options import PASSES
from tests._compiler.native.fuzz.programs import Program

KINDS = [("plain", None), ("restart", None), ("plain", None), ("loop", None), ("plain", "vjp")]
KINDS += [("plain", None), ("restart", None), ("plain", None), ("plain", "jvp"), ("restart", "vjp")]
KINDS += [("loop", None)]
SEEDS_IN_A_PROCESS = 100  # A process never frees a kernel.
PATIENCE = 60  # seconds for one seed
HEAD = """import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests._compiler.native.compare import broadcast
from tests._compiler.native.fuzz.comparing import compare
from tests._compiler.native.fuzz.helpers import *
"""


def script(seed):
    """The source of a script that tries this seed."""
    rng = random.Random(seed)
    form, derivative = KINDS[seed % len(KINDS)]
    x64 = rng.random() < 0.1 and not derivative
    writer = Program(rng, x64, bool(derivative))
    types = [writer.any_type() for _ in range(rng.randint(1, 3))]
    types += rng.sample([types[0], ((), "int32"), ((), "bool"), ((), "key")], 2)
    own = [writer.variable(*like) for like in types]
    shared = [writer.variable(*writer.any_type()) for _ in range(rng.choice([0, 1, 2]))]
    source = writer.function(own, shared, rng.randint(3, 5 if derivative else 8), form)
    settings = {
        "own": [(rng.randrange(999), x.dtype, x.shape) for x in own],
        "shared": [(rng.randrange(999), x.dtype, x.shape) for x in shared],
        "groups": rng.choice([1, 1, 1, 3]),
        "size": rng.choice([1, 3, 7, 8, 13, 16, 17, 37]),
        "unread": rng.sample(range(len(own) + 1), rng.choice([0, 0, 1])),
        "options": {
            "lanes": rng.choice([None, 1, 4, 8, 16, *([1] if form == "plain" else [4, 8, 16])]),
            "without": [name for name in PASSES if rng.random() < 0.15],
            "unrolled": rng.random() < 0.4,
        },
        "x64": x64,
        "direct": rng.random() < 0.5,
        "derivative": derivative,
        "apart": rng.random() < 0.3,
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
