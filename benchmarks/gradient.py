"""The gradient of a 16-step return by the actions, for 64 instances, on each backend.

taskset -c 0 python -m benchmarks.gradient
"""

import argparse
import time
from typing import Any

import jax
import numpy as np

import enfold

SIZE, STEPS = 64, 16


def measure(id: str, pipeline: str, backend: str) -> tuple[np.ndarray, float, float]:
    """The gradient, the seconds of compilation, and the CPU time of one instance's step."""
    task = enfold.create(id, env_kwargs={"backend": pipeline}, backend=backend)
    env = enfold.VmapWrapper(enfold.AutoResetWrapper(task), SIZE)
    state = jax.jit(enfold.with_backend(env, "native").init)(jax.random.key(0))[0]
    actions = 0.3 * jax.random.normal(jax.random.key(1), (STEPS, *env.action_space.shape))

    def total(actions: jax.Array, state: Any) -> jax.Array:
        return jax.lax.scan(env.step, state, actions)[1].reward.sum()

    began = time.perf_counter()
    program = jax.jit(jax.grad(total)).lower(actions, state).compile()
    wait, times = time.perf_counter() - began, []
    for _ in range(3):
        began = time.process_time()
        gradient = np.asarray(program(actions, state))
        times.append(time.process_time() - began)
    return gradient, wait, min(times) / SIZE / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("id", nargs="?", default="brax::hopper")
    parser.add_argument("--pipeline", default="positional", help="brax's")
    parser.add_argument("--backends", nargs="+", default=["auto", "xla"])
    options = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    first = None
    for backend in options.backends:
        gradient, wait, step = measure(options.id, options.pipeline, backend)
        first = gradient if first is None else first
        gap = np.median(abs(gradient - first) / (abs(first) + 1e-9))
        print(
            f"{backend}: {step * 1e6:.1f} µs a step, compiled in {wait:.0f} s; "
            f"{np.isfinite(gradient).mean():.0%} finite; median gap to the first {gap:.1e}",
            flush=True,
        )


if __name__ == "__main__":
    main()
