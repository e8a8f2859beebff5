"""A program as XLA's calls, on a state that stays in JAX.

Each buffer that a compiled call returns costs microseconds, which is more than a small array is
worth. So small results travel to the host together, as 32-bit words.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import PyTree
from enfold._compiler.programs import program_for
from enfold._engine.stepping import Timing
from enfold._runtime.kernels import Row, seen_in
from enfold._runtime.trees import map_tree
from enfold.bridges._stateful.program import Flat, Program

_MAX_PACKED = 2**14  # elements; a larger array is not worth copying into the shared buffer

_Unpack: TypeAlias = Callable[[Flat], list[Any]]


class XlaBatch:
    """The `Batch` whose calls XLA runs. Each call takes over the buffers of the last."""

    def __init__(self, program: Program, mode: Timing, for_host: bool) -> None:
        self._program, self._for_host, env = program, for_host, program.env
        self.shape, self.rows = env.batch_shape, program.rows
        self._wide = tuple(size * self.rows for size in self.shape)
        axes = self.shape[len(program.one.batch_shape) :]
        flat = [jax.ShapeDtypeStruct(axes + x.shape, x.dtype) for x in program.flat]
        self._action = program.actions(self._wide)
        seeds, flags = jax.ShapeDtypeStruct((*self.shape, 2), np.uint32), flat[-1]
        self._is_masked = bool(self.shape) and not env.traits.shares_state
        self._init = self._compile(program.init, seeds)
        self._start = self._compile(program.start, flat, seeds, flags, *[flags] * self._is_masked)
        self._step = self._compile(functools.partial(program.step, mode), flat, self._action)

    def _compile(self, fn: Callable[..., Any], *shapes: PyTree) -> Callable[..., PyTree]:
        env, readers = self._program.env, []

        def packed(*args: PyTree) -> tuple[Flat, Flat]:
            flat, results = fn(env, *args)
            rows, structure = jax.tree.flatten(self._program.describe(env, results))
            pairs = zip(jax.tree.leaves(results), rows, strict=True)
            arrays = [x.reshape(self._wide + row.shape) for x, row in pairs]
            buffers, unpack = (_pack if self._for_host else _keep)(arrays, rows)
            readers.append(lambda buffers: jax.tree.unflatten(structure, unpack(buffers)))
            return flat, buffers

        donated = (0,) if isinstance(shapes[0], list) else ()
        compiled = program_for(packed, *shapes, donate_argnums=donated, keep_unused=True)

        def run(*args: PyTree) -> PyTree:
            self._flat, buffers = compiled(*args)
            self._latest = functools.partial(readers[0], buffers)
            return self._latest()

        return run

    def init(self, seeds: np.ndarray) -> PyTree:
        return self._init(seeds)

    def start(self, seeds: np.ndarray, seeded: np.ndarray, mask: np.ndarray) -> PyTree:
        if mask.all():
            return self._start(self._flat, seeds, seeded, *[mask] * self._is_masked)
        if not self._is_masked:
            raise ValueError(
                f"The instances of {self._program.env!r} share state, so they reset together. "
                "Leave out reset_mask."
            )

        def merge(new: Any, old: Any) -> Any:
            rows = np.repeat(mask, self.rows).reshape(-1, *[1] * (new.ndim - 1))
            return (np if self._for_host else jnp).where(rows, new, old)

        before, results = self.seen(), self._start(self._flat, seeds, seeded, mask.copy())
        seen = map_tree(merge, seen_in(results), before)
        self._latest = functools.partial(map_tree, lambda x: x.copy(), seen)
        return {"info": results["info"] | self.seen()["info"], "obs": self.seen()["obs"]}

    def step(self, action: list[Any]) -> PyTree:
        # Always a copy, since JAX may still be reading it when the caller writes to theirs.
        pairs = zip(action, self._action, strict=True)
        copies = [x.astype(like.dtype) if type(x) is np.ndarray else x for x, like in pairs]
        return self._step(self._flat, copies)

    def seen(self) -> PyTree:
        return seen_in(self._latest())

    def state(self) -> list[np.ndarray]:
        return [np.array(x) for x in self._flat]

    def restore(self, state: list[np.ndarray], seen: PyTree) -> None:
        pairs = zip(state, self._program.flat, strict=True)
        self._flat = [jnp.array(x.view(like.dtype)) for x, like in pairs]
        self._latest = functools.partial(map_tree, lambda x: x.copy(), seen)


def _keep(arrays: Flat, rows: list[Row]) -> tuple[Flat, _Unpack]:
    dtypes = [jax.dtypes.canonicalize_dtype(row.dtype) for row in rows]
    return list(map(jnp.astype, arrays, dtypes)), list


def _pack(arrays: Flat, rows: list[Row]) -> tuple[Flat, _Unpack]:
    """Few buffers, and what turns them into new and writable arrays that share no memory."""
    words, alone, places, offset = [jnp.zeros(0, jnp.int32)], [], [], 0
    for array, row in zip(arrays, rows, strict=True):
        if array.size > _MAX_PACKED or array.dtype.itemsize > 4:
            alone.append(array)
            place = len(alone), 0
        else:
            if array.dtype.itemsize < 4:
                array = array.astype("f4" if array.dtype.kind == "f" else "i4")
            words.append(jax.lax.bitcast_convert_type(array, jnp.int32).ravel())
            place, offset = (0, offset), offset + 4 * array.size
        places.append((*place, array.shape, array.dtype, row))

    def unpack(buffers: Flat) -> list[Any]:
        host, leaves = [np.asarray(x, order="C") for x in buffers], []
        for buffer, offset, shape, stored, row in places:
            array = host[buffer] if buffer else np.ndarray(shape, stored, host[0], offset)
            array = array.astype(row.dtype)
            leaves.append(array[()] if row.is_scalar and not shape else array)
        return leaves

    return [jnp.concatenate(words), *alone], unpack
