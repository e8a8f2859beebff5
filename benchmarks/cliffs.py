"""Ordinary programs on which a kernel could be far slower than XLA.

taskset -c 0 python -m benchmarks.cliffs
taskset -c 0 python -m benchmarks.cliffs solve --backends xla native

On each, "auto" should take at most 1.5 times XLA's time, and compile in at most twice XLA's time
plus a second. A row that misses either is marked, and the exit status is then 1.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import enfold
from enfold._compiler.choices import recorded_choices

STEPS = 8  # in one call, so that Python's own time counts little


class Case(NamedTuple):
    """`step(state, parameter)` gives one instance's next state. All share the parameter."""

    name: str
    step: Callable[[Any, Any], Any]
    state: tuple[int, ...]
    parameter: tuple[int, ...]
    size: int
    seeds: int = 0  # so many batches, each with a parameter of its own


def definite(x: jax.Array) -> jax.Array:
    return x / len(x) + 2 * jnp.eye(len(x))


def substeps(count: int) -> Callable[[Any, Any], Any]:
    def step(x: jax.Array, p: jax.Array) -> jax.Array:
        for i in range(count):
            x = x + 0.01 * (jnp.sin(x) * p - x.mean() - x / (i + 1))
        return x

    return step


def largest(count: int) -> Callable[[Any, Any], Any]:
    return lambda x, p: x * 0.5 + lax.top_k(x, count)[0].mean()


def own_solve(x: jax.Array, p: jax.Array) -> jax.Array:
    return jnp.tanh(jnp.linalg.solve(definite(p + x[:, None]), x))


def own_cholesky(x: jax.Array, p: jax.Array) -> jax.Array:
    factor = jnp.linalg.cholesky(definite(jnp.outer(x, x)))
    return jnp.tanh(jax.scipy.linalg.cho_solve((factor, True), p))


def sort_in_loop(x: jax.Array, p: jax.Array) -> jax.Array:
    def turn(carry: Any) -> Any:
        return carry[0] + 1, jnp.tanh(carry[1] + jnp.sort(p)[: len(x)])

    return lax.while_loop(lambda carry: carry[0] < 2 + (x[0] > 0), turn, (0, x))[1]


def diffusion(x: jax.Array, p: jax.Array) -> jax.Array:
    return x.at[1:-1, 1:-1].set((x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]) * p / 4)


def cases() -> Iterator[Case]:
    def layer(x: jax.Array, p: jax.Array) -> jax.Array:
        return jnp.tanh(x @ p / len(p) ** 0.5)

    def ranked(x: jax.Array, p: jax.Array) -> jax.Array:
        return jnp.tanh(x + jnp.sort(p)[: len(x)])

    for n in (16, 64):
        yield Case(
            f"shared solve {n}", lambda x, p: jnp.linalg.solve(definite(p), x), (n,), (n, n), 256
        )
    yield Case(
        "shared inverse 32", lambda x, p: jnp.linalg.inv(definite(p)) @ x, (32,), (32, 32), 256
    )
    yield Case("shared sort 1000", ranked, (8,), (1000,), 256)
    yield Case("shared sort 1000, for each seed", ranked, (8,), (1000,), 64, 4)
    yield Case("shared sort 1000, in a loop", sort_in_loop, (8,), (1000,), 256)
    for count, n in ((5, 10_000), (200, 2000), (3, 50)):
        yield Case(f"top_k {count} of {n}", largest(count), (n,), (), 32)
    for n in (64, 4096):
        yield Case(f"sort {n}", lambda x, p: jnp.sort(x * p), (n,), (n,), 32)
    for n, size in (
        (1024, 1),
        (1024, 64),
        (256, 1),
        (256, 4),
        (256, 256),
        (64, 1),
        (64, 256),
        (16, 256),
    ):
        yield Case(f"layer {n}, batch {size}", layer, (n,), (n, n), size)
    yield Case("layer 128, for each seed", layer, (128,), (128, 128), 64, 4)
    for size in (1, 64):
        yield Case(f"4096x32 by 32x32, batch {size}", layer, (4096, 32), (32, 32), size)
        yield Case(
            f"4096x32 and back, batch {size}",
            lambda x, p: jnp.tanh(p @ x) @ p / 2000,
            (32,),
            (4096, 32),
            size,
        )
    yield Case(
        "layer 8192x32", lambda x, p: x * jnp.tanh(x @ p / 90).mean(), (8192,), (8192, 32), 64
    )
    for n in (4096, 8192):
        yield Case(
            f"own product 32x{n}x32",
            lambda x, p: x / (1 + (x.T @ x).max() / len(x)),
            (n, 32),
            (),
            4,
        )
    for size in (1, 4, 16):
        yield Case(f"diffusion 64x64, batch {size}", diffusion, (64, 64), (), size)
    for n in (16, 128):
        yield Case(f"own product {n}", lambda x, p: jnp.tanh(x @ x.T / len(x)), (n, n), (), 32)
    for n, size in ((128, 1), (128, 32), (48, 32), (12, 256)):
        yield Case(f"own solve {n}, batch {size}", own_solve, (n,), (n, n), size)
        yield Case(f"own Cholesky {n}, batch {size}", own_cholesky, (n,), (n,), size)
    yield Case(
        "convolution 32x32x16",
        lambda x, p: jnp.tanh(lax.conv(x[None], p, (1, 1), "SAME")[0] / 12),
        (16, 32, 32),
        (16, 16, 3, 3),
        32,
    )
    for f in (jnp.tanh, jnp.exp, jnp.sin):
        yield Case(
            f"{f.__name__} of 100000", lambda x, p, f=f: f(-x * x) - x.mean(), (100_000,), (), 4
        )
    for count, n in ((200, 32), (200, 4)):
        yield Case(f"{count} unrolled substeps on {n}", substeps(count), (n,), (n,), 256)


def measure(case: Case, backend: str) -> tuple[Callable[[], Any], float, str]:
    """The program, the seconds until its first result, and the backend that it took."""
    rng, seeds = np.random.default_rng(0), (case.seeds,) if case.seeds else ()
    shapes = (*seeds, case.size, *case.state), (*seeds, *case.parameter)
    args = [jnp.asarray(rng.uniform(-1, 1, shape), jnp.float32) for shape in shapes]
    step = enfold.vmap(case.step, (0, None), backend)
    step = jax.vmap(step) if seeds else step

    def run(x: jax.Array, p: jax.Array) -> jax.Array:
        return lax.scan(lambda x, i: (step(x, p + i * 1e-3), None), x, jnp.arange(STEPS))[0]

    began = time.perf_counter()
    with recorded_choices() as made:
        program = jax.jit(run).lower(*args).compile()
    return lambda: program(*args), time.perf_counter() - began, made[-1][0] if made else backend


def seconds(program: Callable[[], Any]) -> float:
    """The least CPU time of a call."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < 0.05 and len(times) < 50):
        began = time.process_time()
        jax.block_until_ready(program())
        times.append(time.process_time() - began)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="only the cases with one of these in their names")
    parser.add_argument("--backends", nargs=2, default=["xla", "auto"])
    options = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    for backend in options.backends:  # The first program also loads each compiler.
        measure(Case("", own_solve, (2,), (2, 2), 2), backend)
    missed = False
    print(f"{'case':36}{'took':>8}{'µs':>10}{'ratio':>7}   compilation, s")
    for case in cases():
        if options.words and not any(word in case.name for word in options.words):
            continue
        (plain, base, _), (ours, wait, took) = (measure(case, x) for x in options.backends)
        np.testing.assert_allclose(ours(), plain(), atol=0.05)
        ratio = (own := seconds(ours)) / seconds(plain)
        misses = ratio > 1.5 or wait > 2 * base + 1
        missed |= misses
        print(
            f"{case.name:36}{took:>8}{own / STEPS * 1e6:10.0f}{ratio:7.2f}   {wait:.1f} for "
            f"{base:.1f}{'  MISSED' if misses else ''}",
            flush=True,
        )
    sys.exit(missed)


if __name__ == "__main__":
    main()
