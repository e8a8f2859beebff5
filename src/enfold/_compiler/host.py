"""Calling code that keeps its state on the host, and refusing what only pure code allows."""

from collections.abc import Callable
from typing import NoReturn

import jax
import numpy as np
from jax.experimental import io_callback

from enfold._base import PyTree


def call_host(fn: Callable[..., PyTree], results: PyTree, *args: PyTree) -> PyTree:
    """`fn(*args)` on NumPy arrays, once for each time that the program gets here."""

    @jax.custom_jvp
    @jax.custom_batching.custom_vmap
    def once(*args: PyTree) -> PyTree:
        return io_callback(lambda *args: fn(*jax.tree.map(np.asarray, args)), results, *args)

    @once.defjvp
    def refuse_derivative(*_: PyTree) -> NoReturn:
        raise TypeError(
            "An environment on the host has no derivative. Put jax.lax.stop_gradient around the "
            "action, or use a JAX environment."
        )

    @once.fun.def_vmap  # type: ignore[attr-defined]
    def refuse_batch(*_: PyTree) -> NoReturn:
        raise TypeError(
            "An environment on the host has one state, so jax.vmap cannot make several. Give it a "
            "larger batch_size, or create one for each seed."
        )

    return once(*args)
