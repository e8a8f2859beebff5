"""Spaces: what observations and actions look like.

Bounds that are known stay NumPy arrays, so they can be read inside `jit` and a space costs no
device work. Bounds that come from traced parameters are JAX arrays.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from enfold.arrays import Key, Shape, as_key, check_count, default_float, instance_keys
from enfold.struct import FrozenPyTreeNode, PyTree, is_traced, static_field, summarize


def namespace(*values: Any) -> Any:
    """NumPy for known values, `jax.numpy` if any is traced."""
    return jnp if is_traced(values) else np


class Space(FrozenPyTreeNode):
    """A set of values with a fixed structure, `shape` and `dtype`."""

    def sample(self, key: Key, mask: PyTree = None) -> PyTree:
        """Draw a random element; with an `info.action_mask` as `mask`, a legal one."""
        return self._sample(as_key(key), (), mask)

    def contains(self, x: PyTree) -> jax.Array:
        """Whether `x` has the right structure and shapes and lies within the bounds."""
        raise NotImplementedError

    @property
    def template(self) -> PyTree:
        """An element's structure, with a `jax.ShapeDtypeStruct` for each array."""
        return jax.ShapeDtypeStruct(self.shape, self.dtype)  # type: ignore[attr-defined]

    @property
    def unbatched(self) -> "Space":
        """The space of one instance."""
        return self

    def _sample(self, key: Key, batch: Shape, mask: PyTree) -> PyTree:
        """Draw a whole batch from one key. A subclass that overrides `sample` needs none."""
        if type(self).sample is Space.sample:
            raise NotImplementedError(f"{type(self).__name__} must define sample(key).")
        draw: Callable[..., PyTree] = self.sample
        for _ in batch:
            draw = jax.vmap(draw)
        return draw(jax.random.split(key, batch))


class ArraySpace(Space):
    """What `Discrete` and `Continuous` share: one array between inclusive bounds."""

    low: Any
    high: Any
    shape: Shape = static_field()
    dtype: np.dtype = static_field()

    def __post_init__(self) -> None:
        xp = namespace(self.low, self.high)
        with np.errstate(over="ignore"):
            low, high = (xp.asarray(x).astype(self.dtype) for x in (self.low, self.high))
        shape = _joint_shape(low, high)
        if xp is np and not np.all(low <= high):
            raise ValueError(
                f"A space needs low <= high and no NaN, got low={summarize(low)} and "
                f"high={summarize(high)}."
            )
        if xp is np and np.any((low == np.inf) | (high == -np.inf)):
            raise ValueError(
                f"No finite {self.dtype} lies between low={summarize(low)} and "
                f"high={summarize(high)}. Only low may be -inf, and only high inf."
            )
        low, high = (xp.broadcast_to(x, shape)[()] for x in (low, high))
        self._set(low=low, high=high, shape=shape)

    def contains(self, x: PyTree) -> jax.Array:
        if not isinstance(x, jax.Array | np.ndarray | np.generic | int | float | list | tuple):
            return jnp.asarray(False)
        xp = namespace(x, self)
        try:
            x = xp.asarray(x)
        except (TypeError, ValueError):  # a ragged list, or keys
            return jnp.asarray(False)
        is_real = any(jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, bool))
        if x.shape != self.shape or not is_real:
            return jnp.asarray(False)
        with jax.numpy_dtype_promotion("standard"), np.errstate(over="ignore", invalid="ignore"):
            return jnp.asarray(xp.all(self._holds(xp, x)))

    def _holds(self, xp: Any, x: Any) -> Any:
        return (x >= self.low) & (x <= self.high)

    def _bounds(self, batch: Shape) -> tuple[jax.Array, jax.Array]:
        shape = batch + self.shape
        return jnp.broadcast_to(self.low, shape), jnp.broadcast_to(self.high, shape)

    def _describe(self, *arguments: str, usual_dtype: Any) -> str:
        parts = [*arguments]
        if self.shape:
            parts.append(f"shape={self.shape}")
        if self.dtype != usual_dtype:
            parts.append(f"dtype={self.dtype}")
        return f"{type(self).__name__}({', '.join(parts)})"


def _joint_shape(*bounds: Any) -> Shape:
    shapes = [np.shape(bound) for bound in bounds]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"Bounds of shapes {shapes} do not broadcast to one shape.") from None


def _spread(bound: Any, shape: Shape) -> Any:
    shape = tuple(np.atleast_1d(shape).tolist())
    if not all(isinstance(size, int) and size >= 0 for size in shape):
        raise ValueError(f"A shape is a tuple of integers, none negative; got {shape}.")
    if _joint_shape(bound, np.broadcast_to(0, shape)) != shape:
        raise ValueError(f"A bound of shape {np.shape(bound)} does not fit the shape {shape}.")
    return namespace(bound).broadcast_to(namespace(bound).asarray(bound), shape)


def _brief(bound: Any) -> str:
    if not is_traced(bound) and np.size(bound) and np.all(bound == np.ravel(bound)[0]):
        bound = np.ravel(bound)[0]
    return summarize(bound)


def integer_range(dtype: Any) -> tuple[int, int]:
    """The least and greatest value of an integer or Boolean dtype."""
    return (0, 1) if dtype == np.bool_ else (int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max))


class Discrete(ArraySpace):
    """The integers `start, ..., start + n - 1`. An array `n` gives one choice per element.

    An action mask for it has either the shape `(*shape, max(n))`, one row for each choice, or,
    for a vector of choices that constrain each other, the shape `tuple(n)`. A mask that fits
    both is read as rows.
    """

    def __init__(self, n: Any, start: Any = 0, dtype: Any = np.int32) -> None:
        xp = namespace(n, start)
        n, start = xp.asarray(n), xp.asarray(start)
        if not all(jnp.issubdtype(x.dtype, jnp.integer) for x in (n, start)) or (
            xp is np and np.any(n < 1)
        ):
            raise ValueError(
                f"Discrete needs integers with n >= 1, got n={summarize(n)} and "
                f"start={summarize(start)}."
            )
        _joint_shape(n, start)
        wide = np.int64 if xp is np else int
        start, n = xp.broadcast_arrays(start.astype(wide), n.astype(wide))
        self._set(low=start, high=start + (n - 1), dtype=dtype)
        self.__post_init__()

    @classmethod
    def from_shape(cls, n: Any, shape: Shape, start: Any = 0, dtype: Any = np.int32) -> Self:
        """An array of the given shape, with `n` choices for each element."""
        return cls(_spread(n, shape), _spread(start, shape), dtype)

    @classmethod
    def from_bounds(cls, low: Any, high: Any, dtype: Any = np.int32) -> Self:
        """The integers from `low` to `high`, both included."""
        return cls(1).replace(low=low, high=high, dtype=dtype)

    def __post_init__(self) -> None:
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(self.dtype))
        if dtype.kind not in "iub":
            raise ValueError(f"Discrete needs an integer or Boolean dtype, got {dtype}.")
        least, most = integer_range(dtype)
        known = not is_traced((self.low, self.high))
        if known and any(
            np.asarray(bound).dtype.kind == "f" and np.any(np.floor(bound) != bound)
            for bound in (self.low, self.high)
        ):
            raise ValueError(
                f"Discrete needs whole bounds, got low={summarize(self.low)} and "
                f"high={summarize(self.high)}. For real values, use Continuous."
            )
        if known and (np.any(np.less(self.low, least)) or np.any(np.greater(self.high, most))):
            raise ValueError(
                f"Values from {np.min(self.low)} to {np.max(self.high)} do not fit {dtype}; "
                "choose a wider dtype."
            )
        self._set(dtype=dtype)
        super().__post_init__()

    @property
    def start(self) -> Any:
        """The least value."""
        return self.low

    @property
    def n(self) -> Any:
        """The number of values."""
        if is_traced(self):
            return self.high.astype(int) - self.low.astype(int) + 1
        n = np.asarray(self.high, np.int64) - np.asarray(self.low, np.int64) + 1
        return n.astype(np.int32) if np.all((n > 0) & (n < 2**31)) else n

    def mask_is_joint(self, mask_shape: Shape) -> bool:
        """Whether a mask of this shape has one axis for each choice, and not one row."""
        n = None if is_traced(self) else self.n
        if (
            mask_shape
            and mask_shape[:-1] == self.shape
            and (n is None or mask_shape[-1] == n.max())
        ):
            return False
        if self.shape == (len(mask_shape),) and (n is None or mask_shape == tuple(n)):
            return True
        raise ValueError(
            f"A mask of shape {mask_shape} does not fit {self}. Give it the shape "
            "(*shape, max(n)), or tuple(n) for a vector of choices."
        )

    def _holds(self, xp: Any, x: Any) -> Any:
        exact = x.astype(self.dtype)
        return (exact == x) & ((exact < 0) == (x < 0)) & super()._holds(xp, exact)

    def _sample(self, key: Key, batch: Shape, mask: PyTree) -> jax.Array:
        # Unsigned arithmetic wraps, so a span may cover the whole dtype.
        word = np.dtype(np.uint64 if self.dtype.itemsize == 8 else np.uint32)
        low, high = (bound.astype(word) for bound in self._bounds(batch))
        if mask is not None:
            offset = self._legal_offset(key, batch, jnp.asarray(mask, bool), high - low)
        elif not is_traced(self) and np.all((self.n > 0) & (self.n <= 2**8)):
            # One draw where randint takes two; the bias is below n / 2**32.
            offset = jax.random.bits(key, low.shape, word) % (high - low + 1)
        else:
            offset = jnp.where(
                high - low + 1 == 0,
                jax.random.bits(key, low.shape, word),
                jax.random.randint(key, low.shape, word.type(0), high - low + 1, word),
            )
        return (low + offset.astype(word)).astype(self.dtype)

    def _legal_offset(self, key: Key, batch: Shape, mask: jax.Array, span: jax.Array) -> jax.Array:
        sizes = mask.shape[len(batch) :]
        if self.mask_is_joint(sizes):
            flat = _choose(key, mask.reshape(*batch, -1))
            return jnp.stack(jnp.unravel_index(flat, sizes), axis=-1)
        offsets = jax.lax.broadcasted_iota(span.dtype, mask.shape, mask.ndim - 1)
        return _choose(key, mask & (offsets <= span[..., None]))

    def __repr__(self) -> str:
        shifted = is_traced(self) or np.any(self.low != 0)
        start = [f"start={_brief(self.low)}"] if shifted else []
        return self._describe(_brief(self.n), *start, usual_dtype=np.int32)


def _choose(key: Key, mask: jax.Array) -> jax.Array:
    """The index of a uniformly chosen True along the last axis."""
    seen = jnp.cumsum(mask, axis=-1, dtype=jnp.int32)
    rank = jax.random.randint(key, mask.shape[:-1], 0, seen[..., -1], jnp.int32)
    return jnp.argmax(seen > rank[..., None], axis=-1)


class Continuous(ArraySpace):
    """Real arrays between `low` and `high`, either of which may be infinite.

    The dtype is that of floating array bounds, and otherwise JAX's default float.
    """

    def __init__(self, low: Any, high: Any, dtype: Any = None) -> None:
        self._set(low=low, high=high, dtype=_float_of(low, high) if dtype is None else dtype)
        self.__post_init__()

    @classmethod
    def from_shape(cls, low: Any, high: Any, shape: Shape, dtype: Any = None) -> Self:
        """An array of the given shape, with the bounds broadcast to it."""
        dtype = _float_of(low, high) if dtype is None else dtype
        return cls(_spread(low, shape), _spread(high, shape), dtype)

    def __post_init__(self) -> None:
        if not jnp.issubdtype(self.dtype, jnp.floating):
            raise ValueError(f"Continuous needs a float dtype, got {self.dtype}; use Discrete.")
        self._set(dtype=np.dtype(jax.dtypes.canonicalize_dtype(self.dtype)))
        super().__post_init__()

    def _holds(self, xp: Any, x: Any) -> Any:
        return super()._holds(xp, x.astype(self.dtype))

    def _sample(self, key: Key, batch: Shape, mask: PyTree) -> jax.Array:
        low, high = self._bounds(batch)
        unit = jax.random.uniform(key, low.shape, self.dtype)
        has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
        a, b = jnp.where(has_low, low, 0), jnp.where(has_high, high, 0)
        value = a * (1 - unit) + b * unit  # b - a may overflow
        if is_traced(self) or not np.all(np.isfinite(self.low) & np.isfinite(self.high)):
            normal = jax.random.normal(jax.random.fold_in(key, 1), low.shape, self.dtype)
            open_ = jnp.where(
                has_low, a + abs(normal), jnp.where(has_high, b - abs(normal), normal)
            )
            value = jnp.where(has_low & has_high, value, open_)
        return jnp.clip(value, low, high)

    def __repr__(self) -> str:
        return self._describe(_brief(self.low), _brief(self.high), usual_dtype=default_float())


def _float_of(*bounds: Any) -> Any:
    floats = [
        bound.dtype
        for bound in bounds
        if hasattr(bound, "dtype") and jnp.issubdtype(bound.dtype, jnp.floating)
    ]
    return max(floats, key=lambda dtype: dtype.itemsize, default=default_float())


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
    """A pytree of `Discrete` and `Continuous` spaces. Nested `PyTreeSpace`s are merged in."""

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

        self._set(tree=jax.tree.map_with_path(unpack, self.tree, is_leaf=_is_space))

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

    def _sample(self, key: Key, batch: Shape, mask: PyTree) -> PyTree:
        spaces, structure = flatten_space(self)
        masks = [None] * len(spaces) if mask is None else structure.flatten_up_to(mask)
        parts = zip(spaces, jax.random.split(key, len(spaces)), masks, strict=True)
        return structure.unflatten([space._sample(k, batch, m) for space, k, m in parts])

    def __repr__(self) -> str:
        return f"PyTreeSpace({self.tree!r})"


class BatchedSpace(CompositeSpace):
    """`batch_size` elements of `space`, stacked on a new leading axis.

    With `per_instance`, the bounds of `space` have that axis too: each instance has its own.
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
            return self._sample(key, (), mask)
        keys = instance_keys(key, (self.batch_size, *key.shape[1:]))
        return self._map(
            lambda space, k, m: space.sample(k) if m is None else space.sample(k, m), keys, mask
        )

    def _sample(self, key: Key, batch: Shape, mask: PyTree) -> PyTree:
        if not self.per_instance:
            return self.space._sample(key, (*batch, self.batch_size), mask)
        draw: Callable[..., PyTree] = self.sample
        for _ in batch:
            draw = jax.vmap(draw)
        return draw(jax.random.split(key, batch), mask)

    def contains(self, x: PyTree) -> jax.Array:
        leaves = jax.tree.leaves(x)
        if not leaves or any(np.shape(leaf)[:1] != (self.batch_size,) for leaf in leaves):
            return jnp.asarray(False)
        return jnp.all(self._map(lambda space, part: space.contains(part), x))

    def _map(self, fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
        if self.per_instance:
            return jax.vmap(fn)(self.space, *args)
        return jax.vmap(functools.partial(fn, self.space))(*args)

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
