"""Compiling a stack into what an exported package holds."""

import dataclasses
import io
import pickle
from typing import Any, get_args

import jax
import numpy as np

from enfold._base.digests import array_digest
from enfold._compiler.native.cpu.machine import Target, host
from enfold._runtime.kernels import Plan, Program
from enfold._runtime.package import Contents
from enfold.bridges._flat import FlatCalls
from enfold.bridges._instance import Mode
from enfold.bridges._plans import plan_for
from enfold.bridges._runner import Runner, single_agent_runner
from enfold.core import Environment
from enfold.core.backend import noted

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
    target = _target(cpu)
    with jax.default_device("cpu"):
        runner = single_agent_runner(noted(env, "xla"), "export", None)
        plans = {mode: _plan(runner, mode, target) for mode in get_args(Mode)}
        plan = plans["NextStep"]
        programs = {name: plan.program(name) for name in ("init", "restart")}
        programs |= {mode: own.program("step") for mode, own in plans.items()}
    features = [x for x in target.features.split(",") if x.startswith("+")]
    rows = plan.state, plan.action
    contents = Contents(target.cpu, features, runner.bounds, *rows, _shared(programs))
    _Pickler(file := io.BytesIO(), 4).dump(contents)
    return file.getvalue(), target.cpu


def _plan(runner: Runner, mode: Mode, target: Target) -> Plan:
    calls = FlatCalls(runner.bounds["observation"], mode, has_flags=True)
    try:
        return plan_for(runner.programs.env, calls, runner.bounds["action"], "native", target)
    except NotImplementedError as error:  # Its own remedy is another backend.
        cause = str(error).partition(" Use backend")[0]
        raise NotImplementedError(f"{cause} Leave it out, or use to_vector_env.") from None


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


def _shared(programs: dict[str, Program]) -> dict[str, Program]:
    """The programs with one object for equal constants, so that each is stored once."""
    known: dict[bytes, np.ndarray] = {}
    return {
        name: dataclasses.replace(
            program, constants=[known.setdefault(array_digest(x), x) for x in program.constants]
        )
        for name, program in programs.items()
    }


class _Pickler(pickle.Pickler):
    """Refuses an object that the package could not import."""

    def reducer_override(self, value: Any) -> Any:
        module = getattr(value, "__module__", None) or type(value).__module__
        if not module.startswith("enfold._runtime") and module.split(".")[0] not in (
            "numpy",
            "builtins",
        ):
            raise TypeError(
                f"An exported package cannot hold {value!r}. Use strings or integers as the keys "
                "of observations and actions."
            )
        return NotImplemented
