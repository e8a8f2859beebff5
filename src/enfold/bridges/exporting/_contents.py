"""Compiling a stack into what an exported package holds."""

import io
import pickle
from typing import Any, get_args

import jax
import numpy as np

from enfold._base.digests import array_digest
from enfold._compiler.choices import reason_from
from enfold._compiler.native.cpu.machine import Target, host
from enfold._engine.once import tracing_once
from enfold._engine.stepping import Timing
from enfold._runtime.kernels import Kernel
from enfold._runtime.package import NO_LIMIT, Contents
from enfold.bridges._stateful.agents import check_agents
from enfold.bridges._stateful.kernels import compile_kernels
from enfold.bridges._stateful.limit import with_limit
from enfold.bridges._stateful.runner import program_of
from enfold.core import Environment

# What each level of x86-64 adds to the one before it, in LLVM's words.
_LEVELS = {
    "x86-64-v2": "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


def compile_contents(env: Environment, cpu: str | None) -> tuple[bytes, str]:
    """The file that the package reads, and the processor that it is for."""
    if env.batch_shape or env.traits.on_host:
        raise ValueError(
            f"export takes one instance that is written in JAX, which {env!r} is not. Leave out "
            "any batch wrapper: the package's make_vec takes the number of instances."
        )
    check_agents(env, "export")
    target, limit = _target(cpu), np.array(NO_LIMIT, np.int32)
    with jax.default_device("cpu"), tracing_once():
        program = program_of(with_limit(env, limit), None, "Disabled", "export")
        varying = [i for i, x in enumerate(jax.tree.leaves(program.one)) if x is limit]
        steps = {mode: mode for mode in get_args(Timing)}
        try:
            kernels = compile_kernels(program, steps, varying, "native", target)
        except NotImplementedError as error:  # Its own remedy is another backend.
            raise NotImplementedError(
                f"Cannot export: {reason_from(error)}. Leave it out, or use to_vector_env."
            ) from None
    features = [x for x in target.features.split(",") if x.startswith("+")]
    contents = Contents(target.cpu, features, program.bounds, program.agents, _shared(kernels))
    _Pickler(file := io.BytesIO(), 4).dump(contents)
    return file.getvalue(), target.cpu


def _target(cpu: str | None) -> Target:
    here, features, targets = host(), [], {}
    if not here.triple.startswith("x86_64"):
        if cpu is not None:
            raise ValueError(f"This machine is no x86-64, so it cannot export for {cpu}.")
        return here
    for level, added in _LEVELS.items():
        features += [f"+{x}" for x in added.split()]
        targets[level] = Target(here.triple, level, ",".join(features))
        if set(features) <= set(here.features.split(",")) or len(targets) == 1:
            highest = level
    return targets[cpu or highest]


def _shared(kernels: dict[str, Kernel]) -> dict[str, Kernel]:
    """The kernels with one object for equal constants, so that each is stored once."""
    known: dict[bytes, np.ndarray] = {}
    for kernel in kernels.values():
        kernel.constants = [known.setdefault(array_digest(x), x) for x in kernel.constants]
    return kernels


class _Pickler(pickle.Pickler):
    """Refuses an object that the package could not import."""

    def reducer_override(self, value: Any) -> Any:
        module = getattr(value, "__module__", None) or type(value).__module__
        if not f"{module}.".startswith(("enfold._runtime.", "numpy.", "builtins.")):
            raise TypeError(
                f"An exported package cannot hold {value!r}. Use strings or integers as the keys "
                "of observations and actions."
            )
        return NotImplemented
