"""A program that compares a few kernels with XLA, and ends with an error if they differ.

`cpu/usable.py` runs it on a platform that enfold's own tests do not cover.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base.keys import bits
from enfold._compiler.native.call import call_instance
from enfold._compiler.native.frontend import flattening
from enfold._compiler.native.options import compiling
from enfold._compiler.settings import SUITE_RESET

_SIZE = 203  # enough for several threads, and no multiple of the lanes


def _game(key: jax.Array, x: jax.Array) -> Any:
    """Random numbers, integers, a branch, indexing, and an array in scratch space."""
    key, draw = jax.random.split(key)
    board = jax.random.randint(draw, (600,), -50, 50)
    place = jnp.argmax(x)
    board = jax.lax.cond(board[place] > 0, lambda: board.at[place].add(7), lambda: board // 3)
    return key, board, jnp.sort(board[:9])


def _physics(key: jax.Array, x: jax.Array) -> Any:
    """Floats, the C library, a product, and a loop whose count differs between instances."""

    def turn(_: jax.Array, x: jax.Array) -> jax.Array:
        return jnp.sin(x) + jnp.tanh(jnp.outer(x, x) @ x) / 8

    x = jax.lax.fori_loop(0, jax.random.randint(key, (), 1, 5), turn, x)
    return x, jnp.exp(x), jnp.arcsinh(x), x % 7, (x * 1e-30) * 1e-10 == 0


def _with_routine(key: jax.Array, x: jax.Array) -> Any:
    """A call from one object file into another."""
    _physics.__name__, flattening.LONG_RESET = SUITE_RESET, 0
    return jax.jit(_physics)(key, x / 2)


def _compare() -> None:
    keys = jax.random.split(jax.random.key(0), _SIZE)
    rows = np.random.default_rng(0).uniform(0.1, 1, (_SIZE, 6)).astype(np.float32)
    for fn in (_game, _physics, _with_routine):
        expected = jax.jit(jax.vmap(fn))(keys, rows)
        for lanes in (1, 4):
            run = jax.jit(jax.vmap(functools.partial(call_instance, "native", True, print, fn)))
            with compiling(lanes):
                results = [run(keys, rows) for _ in range(2)][1]  # The second call has threads.
            for got, wanted in zip(results, expected, strict=True):
                tolerance = 1e-4 if wanted.dtype == np.float32 else 0
                np.testing.assert_allclose(bits(got), bits(wanted), tolerance, tolerance)


if __name__ == "__main__":
    _compare()
