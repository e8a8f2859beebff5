"""Spaces that are made of others: trees and batches."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, Shape, as_key, check_count, instance_keys, summarize
from enfold._base.keys import for_each_key
from enfold.spaces.base import ArraySpace, Space, sample_batch
from enfold.spaces.discrete import is_legal
from enfold.struct import assign, static_field


def _is_space(node: Any) -> bool:
    return isinstance(node, Space)


class CompositeSpace(Space):
    """A space made of others, whose `shape` and `dtype` are trees like its elements."""

    @property
    def shape(self) -> PyTree:
        """The shape of each array."""
        return jax.tree.map(lambda leaf: leaf.shape, self.template)

    @property
    def dtype(self) -> PyTree:
        """The dtype of each array."""
        return jax.tree.map(lambda leaf: leaf.dtype, self.template)


class PyTreeSpace(CompositeSpace):
    """A pytree of `Discrete` and `Continuous` spaces. Nested `PyTreeSpace`s are merged in.

    Args:
        tree: The spaces, in the structure of an element.

    Example:
        >>> enfold.PyTreeSpace({"gear": enfold.Discrete(5)})["gear"]
        Discrete(5)
    """

    tree: PyTree

    def __post_init__(self) -> None:
        def unpack(path: Any, node: Any) -> PyTree:
            if isinstance(node, PyTreeSpace):
                return node.tree
            if not isinstance(node, ArraySpace):
                raise TypeError(
                    f"tree{jax.tree_util.keystr(path)} is {summarize(node)}; a PyTreeSpace holds "
                    "Discrete and Continuous spaces. To batch it, put BatchedSpace outside."
                )
            return node

        assign(self, tree=jax.tree.map_with_path(unpack, self.tree, is_leaf=_is_space))

    def __getitem__(self, name: Any) -> Space:
        """The space of one entry, such as one agent's."""
        return as_space(self.tree[name])

    @property
    def template(self) -> PyTree:
        return jax.tree.map(lambda space: space.template, self.tree, is_leaf=_is_space)

    def contains(self, x: PyTree) -> jax.Array:
        spaces, structure = flatten_space(self)
        try:
            parts = structure.flatten_up_to(x)
        except (ValueError, TypeError):
            return jnp.asarray(False)
        inside = (space.contains(part) for space, part in zip(spaces, parts, strict=True))
        return functools.reduce(operator.and_, inside, jnp.asarray(True))

    def __repr__(self) -> str:
        return f"PyTreeSpace({self.tree!r})"


class BatchedSpace(CompositeSpace):
    """Elements of a space, stacked on a new leading axis.

    Args:
        space: The space of one element.
        batch_size: The length of the axis.
        per_instance: Whether the bounds of `space` have that axis too, so that each
            instance has its own.
    """

    space: Space
    batch_size: int = static_field()
    per_instance: bool = static_field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        check_count("batch_size", self.batch_size)
        if not isinstance(self.space, Space):
            raise TypeError(f"BatchedSpace takes a Space first, got {summarize(self.space)}.")

    @property
    def template(self) -> PyTree:
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((self.batch_size, *leaf.shape), leaf.dtype),
            self.space.template,
        )

    @property
    def unbatched(self) -> Space:
        """The space of one instance: the first, where bounds differ."""
        first = jax.tree.map(lambda x: x[0], self.space) if self.per_instance else self.space
        return first.unbatched

    def sample(self, key: Key, mask: PyTree = None) -> PyTree:
        """Draw a batch, from one key or from one per instance."""
        key = as_key(key)
        if not key.ndim and not self.per_instance:
            return sample_batch(self, key, (), mask)
        keys = instance_keys(key, (self.batch_size, *key.shape[1:]))
        return _map(
            self,
            lambda space, k, m: space.sample(k) if m is None else space.sample(k, m),
            keys,
            mask,
        )

    def contains(self, x: PyTree) -> jax.Array:
        leaves = jax.tree.leaves(x)
        if not leaves or any(np.shape(leaf)[:1] != (self.batch_size,) for leaf in leaves):
            return jnp.asarray(False)
        return jnp.all(_map(self, lambda space, part: space.contains(part), x))

    def __repr__(self) -> str:
        return f"BatchedSpace({self.space!r}, {self.batch_size})"


def as_space(tree: PyTree) -> Space:
    """A space as it is, or a pytree of spaces as a `PyTreeSpace`."""
    return tree if isinstance(tree, Space) else PyTreeSpace(tree)


def flatten_space(space: Space) -> tuple[list[Any], Any]:
    """The array spaces in an unbatched space, and the structure of its elements."""
    return jax.tree.flatten(space.tree if isinstance(space, PyTreeSpace) else space, _is_space)


def map_space(fn: Callable[..., Any], space: Space, *others: Space) -> Space:
    """The space that has `fn(leaf, ...)` in place of each of its array spaces."""
    leaves, structure = flatten_space(space)
    columns = zip(leaves, *(flatten_space(other)[0] for other in others), strict=True)
    return as_space(structure.unflatten([fn(*column) for column in columns]))


def allowed_parts(space: Space, action: PyTree, mask: PyTree) -> PyTree:
    """For each array of one instance's action, whether the mask allows it; None if it has none."""
    leaves, structure = flatten_space(space)
    masks = [None] * len(leaves) if mask is None else structure.flatten_up_to(mask)
    parts = zip(leaves, structure.flatten_up_to(action), masks, strict=True)
    return structure.unflatten([None if m is None else is_legal(s, x, m) for s, x, m in parts])


@sample_batch.register
def _(space: PyTreeSpace, key: Key, batch: Shape, mask: PyTree) -> PyTree:
    spaces, structure = flatten_space(space)
    masks = [None] * len(spaces) if mask is None else structure.flatten_up_to(mask)
    parts = zip(spaces, jax.random.split(key, len(spaces)), masks, strict=True)
    return structure.unflatten([sample_batch(part, k, batch, m) for part, k, m in parts])


@sample_batch.register
def _(space: BatchedSpace, key: Key, batch: Shape, mask: PyTree) -> PyTree:
    if not space.per_instance:
        return sample_batch(space.space, key, (*batch, space.batch_size), mask)
    return for_each_key(space.sample, jax.random.split(key, batch), mask)


def _map(batch: BatchedSpace, fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
    if batch.per_instance:
        return jax.vmap(fn)(batch.space, *args)
    return jax.vmap(functools.partial(fn, batch.space))(*args)
