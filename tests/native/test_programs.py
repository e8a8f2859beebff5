"""Branches, loops and the reuse of memory, against JAX."""

import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from enfold._compiler.boundary import map_instances
from tests.native.compare import assert_alike, check, draw, natively, normal, places

# Each takes two square arrays of integers and an index, and gives another.
MOVES = [
    lambda a, b, i: a + b,
    lambda a, b, i: a.T,
    lambda a, b, i: a[::-1] * 3 - b,
    lambda a, b, i: a.at[i].set(b[0]),
    lambda a, b, i: a.at[:, i].add(a[1]),
    lambda a, b, i: lax.dynamic_update_slice(a, b[1:, 1:], (i, i)),
    lambda a, b, i: jnp.where(i > 0, a, b),
    lambda a, b, i: a[b[0] % len(a)],
    lambda a, b, i: jnp.concatenate([a[1:], b[:1]]),
    lambda a, b, i: (a.T + 1).reshape(-1)[::-1].reshape(a.shape),
    lambda a, b, i: a - b.sum(0),
]


def random_program(rng, depth):
    """A function from three arrays and an index to three arrays, some of which may be the same."""
    steps = []
    for _ in range(rng.randint(0, 4) if depth < 2 else 6):
        kind = rng.choice(["move"] * 3 + ["switch", "scan", "while"] * (depth > 0))
        bodies = [random_program(rng, depth - 1) for _ in range(2 * (kind != "move"))]
        steps.append((kind, rng.choice(MOVES), bodies, [rng.randrange(99) for _ in range(4)]))
    kept = [rng.randint(1, 4) for _ in range(3)]

    def run(arrays, i):
        arrays = list(arrays)
        for kind, move, bodies, picks in steps:
            *chosen, outside = (arrays[pick % len(arrays)] for pick in picks)
            arrays += apply(kind, move, bodies, chosen, outside, i)
        return [arrays[-back % len(arrays)] for back in kept]

    return run


def apply(kind, move, bodies, chosen, outside, i):
    if kind == "move":
        return [move(chosen[0], chosen[1], i)]
    if kind == "switch":
        return lax.switch(outside[0, 1] % 3, [*bodies, lambda xs, _: xs], chosen, i)

    def again(xs, n):
        return bodies[0]([xs[0], xs[1], move(xs[2], outside, i)], n)

    if kind == "while":
        loop = lambda carry: (again(*carry), carry[1] + 1)  # noqa: E731
        return lax.while_loop(lambda carry: carry[1] < 2, loop, (chosen, i % 4))[0]
    xs, rows = lax.scan(lambda xs, row: (again(xs, row[0] % 3), xs[0][1] + row), chosen, outside)
    return [rows, *xs]


@pytest.mark.parametrize("seed", range(int(os.environ.get("STACK_SEEDS", "8"))))
def test_random_programs_overwrite_nothing_that_is_still_read(seed):
    size = (3, 9)[seed % 4 > 0]
    arrays = [draw(seed + i, np.int32, 12, size, size) for i in range(3)]
    fn, index = random_program(random.Random(seed), 2), places(seed, 3, 12)
    expected = jax.jit(lambda *xs: lax.map(lambda x: fn(*x), xs))(arrays, index)
    assert_alike(natively(fn, arrays, index), expected)


def test_loops_of_every_kind():
    def fn(x, n):
        halve = lambda v: lax.while_loop(lambda v: abs(v) > 0.1, lambda v: v / 2, v)  # noqa: E731
        backwards = lax.scan(lambda c, row: (c + row, c), x[0], x, reverse=True)
        never = lax.scan(lambda c, row: (c + row, c), x[0], x[:0])
        return jax.vmap(halve)(x), backwards, never, lax.fori_loop(0, n, lambda i, c: c + i, 0)

    check(fn, normal(0, 9, 40), places(1, 5, 9))


def test_calls_with_custom_rules_are_inlined():
    def fn(x):
        here = lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos)
        inner = jax.grad(lambda v: (jax.nn.relu(v) * v).sum())(x)
        return jax.checkpoint(jnp.exp)(x), lax.stop_gradient(x), jnp.copy(x), here, inner

    check(fn, normal(0, 5, 3))


def test_an_array_that_is_passed_twice_or_read_afterwards_is_not_overwritten():
    def fn(a, b):
        return b.at[0].add(1), a * 2

    def run(x):
        return map_instances("native", fn, len(x), x, x), x + 1

    x = jnp.asarray(normal(0, 5, 50))
    assert_alike(jax.jit(run)(x), (jax.vmap(fn)(x, x), x + 1))
    np.testing.assert_array_equal(x, normal(0, 5, 50))


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (1, 0)])
def test_further_vmaps_over_the_instances_or_what_they_share(size, axes):
    table = normal(0, 20_000)  # too large to be built in

    def run(backend):
        def batch(x, scale):
            return map_instances(backend, lambda row: row * scale + table[:3], size, x)

        return jax.jit(jax.vmap(jax.vmap(batch, axes), (0, None)))

    x = normal(1, 5, *{0: (4, size), 1: (size, 4), None: (size,)}[axes[0]], 3)
    scale = normal(2, *(() if axes[1] is None else (4,)), 3)
    assert_alike(run("native")(x, scale), run("xla")(x, scale))


def test_a_batch_that_is_worth_several_threads_runs_each_instance_once():
    def fn(count, x):
        return count + 1, lax.fori_loop(0, 30, lambda _, v: jnp.sin(v[::-1]) + v, x)

    def run(backend):
        step = lambda carry, _: (map_instances(backend, fn, 37, carry[0], x), None)  # noqa: E731
        return jax.jit(lambda: lax.scan(step, (jnp.arange(37), x), length=200)[0])()

    x = normal(0, 37, 100)
    assert_alike(run("native"), run("xla"), 1e-4)


@pytest.mark.parametrize(
    ("fn", "named"),
    [
        (lambda x: jnp.linalg.eigvalsh(jnp.outer(x, x)), "the operation eigh"),
        (lambda x: jnp.linalg.svdvals(jnp.outer(x, x)), "the operation svd"),
        (lambda x: abs(jnp.fft.rfft(x)), "the operation fft"),
        (lambda x: (x * 1j).imag, "complex64"),
        (lambda x: x.at[x.argmax()].apply(jnp.sin), "scatter with a function"),
        (lambda x: (jax.debug.print("{}", x), x)[1], "the operation debug_"),
        (lambda x: jax.random.bits(jax.random.key(x.argmax(), impl="rbg")), "key<rbg>"),
    ],
)
def test_what_has_no_rule_is_refused_by_name(fn, named):
    with pytest.raises(NotImplementedError, match=f'{named}.*Use backend="xla"'):
        natively(fn, normal(0, 2, 3))


def test_the_older_layout_of_random_numbers_is_refused():
    with jax.threefry_partitionable(False), pytest.raises(NotImplementedError, match="partition"):
        natively(jax.random.bits, jax.random.split(jax.random.key(0)))
