"""Starting episodes ahead of need, many at a time.

One step of a cheap environment is so short that launching the reset's operations, even for a few
instances, takes longer. But where nothing outlives an episode, an instance's next start depends
only on its key and episode count. So each instance holds that start as a spare, and the used
spares are replaced together, once some instance needs one again. Results are the same.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from enfold.arrays import is_key, select
from enfold.bridges._packing import bits, to_words, word_dtype
from enfold.core import driver
from enfold.core.environment import State
from enfold.core.info import Info
from enfold.core.lifting import layers, over_batch
from enfold.core.sparse import apply_where
from enfold.struct import PyTree
from enfold.wrappers.batches import VmapWrapper

# Each step selects over all spares, so they pay only while they are small.
_MAX_WORDS, _MAX_TOTAL_WORDS = 64, 2**18


class Spares:
    """The spares of a batch, as a column of 32-bit words for each instance and a `used` flag."""

    def __init__(self, env: Any, state: State, info: Info) -> None:
        self.env = env
        leaves = jax.tree.leaves((state, info))
        self._structure: Any = jax.tree.structure((state, info))
        self._kinds = [is_key(x) and jax.random.key_impl(x) for x in leaves]
        self._shapes = [jax.eval_shape(bits, x) for x in leaves]
        self._width = sum(math.prod(x.shape[1:]) for x in self._shapes)

    @property
    def pay(self) -> bool:
        """Whether spares are right for this stack, and likely to be faster."""
        traits, stack = self.env.traits, list(layers(self.env))
        return (
            not (traits.keeps_state or traits.shares_state)
            and all(x.strategy == "auto" and x.chunk_size is None for x in stack if x._resets)
            and all(x.mesh is None for x in stack if isinstance(x, VmapWrapper))
            and all(x.dtype.itemsize <= 4 for x in self._shapes)
            and self._width <= min(_MAX_WORDS, _MAX_TOTAL_WORDS // self.env.batch_shape[0])
        )

    def empty(self) -> list[jax.Array]:
        """Spares that are all used."""
        [size] = self.env.batch_shape
        return [jnp.zeros((self._width, size), jnp.int32), jnp.ones(size, bool)]

    def restart(
        self, held: list[jax.Array], mask: jax.Array, state: State, info: Info
    ) -> tuple[list[jax.Array], State, Info]:
        """The spares afterwards, and the next episode's state and Info where `mask` holds."""

        def replace(env: Any, column: jax.Array, used: jax.Array, state: State, info: Info) -> Any:
            def make(_: jax.Array) -> tuple[jax.Array]:
                leaves = jax.tree.leaves(driver.restart(env, state, info))
                return (jnp.concatenate([to_words(bits(x)) for x in leaves]),)

            return [*apply_where(used, make, (column,)), jnp.bool_(False)]

        def refill(rows: jax.Array, used: jax.Array) -> list[jax.Array]:
            columns, used = over_batch(self.env, replace, rows.T, used, state, info)
            return [columns.T, used]

        # Not a loop, out of which XLA would lift the reset's first operations into every step.
        rows, used = lax.cond(jnp.any(mask & held[1]), refill, lambda *same: list(same), *held)
        state, info = select(mask, self._read(rows), (state, info))
        return [rows, used | mask], state, info

    def _read(self, rows: jax.Array) -> PyTree:
        leaves, start = [], 0
        for like, impl in zip(self._shapes, self._kinds, strict=True):
            stop = start + math.prod(like.shape[1:])
            words = rows[start:stop].T.reshape(like.shape)
            leaf = lax.bitcast_convert_type(words, word_dtype(like.dtype)).astype(like.dtype)
            leaves.append(jax.random.wrap_key_data(leaf, impl=impl) if impl else leaf)
            start = stop
        return self._structure.unflatten(leaves)
