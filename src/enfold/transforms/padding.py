"""One space that holds the observations, or the actions, of several.

Spaces that agree in structure and rank are padded leaf by leaf; any others are flattened first.
Where a space is None, as for an agent that a task lacks, all is padding.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import PyTree, Shape, is_traced, zeros_like
from enfold.spaces import (
    Continuous,
    Discrete,
    PyTreeSpace,
    Space,
    as_space,
    flatten_space,
    namespace,
)
from enfold.transforms.flatten import flatten_action, flatten_mask, flatten_observation, mask_rows


class PaddedActions(NamedTuple):
    """The space for all. Each function takes the index of an original space first."""

    space: Space
    decode: Callable[[int, PyTree], PyTree]  # to that space's action
    mask: Callable[[int, PyTree], PyTree]  # from its mask, or from None
    used: Callable[[int], PyTree]  # which components reach it


def pad_observations(
    spaces: Sequence[Space | None],
) -> tuple[Space, Callable[[int, PyTree], PyTree]]:
    """The space for all, and the function from an original's index and element into it."""
    if not _are_aligned(spaces, by_kind=False):
        rules = [None if x is None else flatten_observation(x) for x in spaces]
        space, pad = pad_observations([rule and rule[0] for rule in rules])  # type: ignore[misc]
        return space, lambda i, obs: pad(i, rule[1](obs) if (rule := rules[i]) else None)
    structure, columns = _columns(spaces)
    leaves = [_observation_leaf(column) for column in columns]
    space = as_space(structure.unflatten(leaves))

    def apply(index: int, obs: PyTree) -> PyTree:
        if spaces[index] is None:
            return zeros_like(space.template)
        pairs = zip(structure.flatten_up_to(obs), leaves, strict=True)
        return structure.unflatten(_pad(jnp.asarray(x, to.dtype), to.shape) for x, to in pairs)

    return space, apply


def pad_actions(spaces: Sequence[Space | None]) -> PaddedActions:
    """Choices count from 0, and a continuous component has the widest of its bounds."""
    if not _are_aligned(spaces, by_kind=True):
        return _pad_by_kind(spaces)
    structure, columns = _columns(spaces)
    leaves = [_action_leaf(column) for column in columns]

    def each(fn: Callable[..., Any], index: int, value: PyTree) -> PyTree:
        parts = [None] * len(leaves) if value is None else structure.flatten_up_to(value)
        triples = zip(columns, leaves, parts, strict=True)
        return structure.unflatten(fn(column[index], to, x) for column, to, x in triples)

    return PaddedActions(
        as_space(structure.unflatten(leaves)),
        functools.partial(each, _decode),
        functools.partial(each, _mask),
        lambda index: each(lambda own, to, _: _used(own, to.shape), index, None),
    )


def _pad_by_kind(spaces: Sequence[Space | None]) -> PaddedActions:
    """A vector for each kind, in a dict if there are two kinds. A single choice is a scalar."""
    flat = [([], None) if space is None else flatten_space(space) for space in spaces]
    groups = {}
    for name, kind in (("continuous", Continuous), ("discrete", Discrete)):
        own = [[leaf for leaf in leaves if isinstance(leaf, kind)] for leaves, _ in flat]
        if any(own):
            groups[name] = _pad_group([PyTreeSpace(leaves) if leaves else None for leaves in own])

    def kind_of(leaf: Space) -> str:
        return "discrete" if isinstance(leaf, Discrete) else "continuous"

    def join(parts: dict[str, Any]) -> Any:
        return parts if len(parts) > 1 else next(iter(parts.values()))

    def decode(index: int, action: PyTree) -> PyTree:
        leaves, structure = flat[index]
        given = action if len(groups) > 1 else dict.fromkeys(groups, action)
        parts = {x: iter(groups[x].decode(index, given[x])) for x in set(map(kind_of, leaves))}
        return structure.unflatten([next(parts[kind_of(leaf)]) for leaf in leaves])  # type: ignore[union-attr]

    def mask(index: int, own: PyTree) -> PyTree:
        leaves, structure = flat[index]
        masks = [None] * len(leaves) if own is None else structure.flatten_up_to(own)  # type: ignore[union-attr]
        rows = [x for leaf, x in zip(leaves, masks, strict=True) if isinstance(leaf, Discrete)]
        return join({x: groups[x].mask(index, rows) if x == "discrete" else None for x in groups})

    space = as_space(join({name: group.space for name, group in groups.items()}))
    return PaddedActions(
        space, decode, mask, lambda i: join({name: x.used(i) for name, x in groups.items()})
    )


def _pad_group(spaces: Sequence[Any]) -> PaddedActions:
    """Lists of leaves of one kind, as one padded vector."""
    rules = [None if space is None else flatten_action(space) for space in spaces]
    vector: Any = pad_actions([None if rule is None else rule[0] for rule in rules])
    is_scalar = isinstance(vector.space, Discrete) and vector.space.shape == (1,)

    def decode(index: int, action: jax.Array) -> PyTree:
        return rules[index][1](vector.decode(index, action.reshape(-1)))  # type: ignore[index]

    def mask(index: int, masks: list[Any]) -> jax.Array:
        for leaf, own in zip(spaces[index].tree if masks else (), masks, strict=True):
            _refuse_joint(leaf, own)
        rows = vector.mask(index, flatten_mask(spaces[index], masks) if masks else None)
        return rows[0] if is_scalar else rows

    if not is_scalar:
        return PaddedActions(vector.space, decode, mask, vector.used)
    return PaddedActions(Discrete(vector.space.n[0]), decode, mask, lambda i: vector.used(i)[0])


def _are_aligned(spaces: Sequence[Space | None], by_kind: bool) -> bool:
    layouts = [
        (structure, [(len(leaf.shape), by_kind and type(leaf)) for leaf in leaves])
        for leaves, structure in (flatten_space(x) for x in spaces if x is not None)
    ]
    return all(layout == layouts[0] for layout in layouts)


def _columns(spaces: Sequence[Space | None]) -> tuple[Any, list[tuple[Any, ...]]]:
    """The common structure and, for each of its leaves, that leaf of every space."""
    structure = next(flatten_space(x)[1] for x in spaces if x is not None)
    absent = [None] * structure.num_leaves
    rows = [absent if x is None else flatten_space(x)[0] for x in spaces]
    return structure, list(zip(*rows, strict=True))


def _largest(leaves: Sequence[Any]) -> Shape:
    return tuple(map(max, zip(*(leaf.shape for leaf in leaves), strict=True)))


def _pad(x: Any, shape: Shape, value: Any = 0) -> Any:
    if x.shape == shape:
        return x
    widths = [(0, new - old) for old, new in zip(x.shape, shape, strict=True)]
    return (jnp if isinstance(x, jax.Array) else np).pad(x, widths, constant_values=value)


def _common_dtype(leaves: Sequence[Any]) -> np.dtype:
    floats = [leaf.dtype for leaf in leaves if isinstance(leaf, Continuous)]
    common = np.dtype(np.float32) if floats else np.result_type(*(leaf.dtype for leaf in leaves))
    if not floats and common.kind != "f" and common == jax.dtypes.canonicalize_dtype(common):
        return common
    dtypes = floats + [np.dtype(np.float32)] * (len(floats) < len(leaves))
    with jax.numpy_dtype_promotion("standard"):
        return np.dtype(functools.reduce(jnp.promote_types, dtypes))


def _observation_leaf(column: Sequence[Any]) -> Any:
    leaves = [leaf for leaf in column if leaf is not None]
    shape, dtype, xp = _largest(leaves), _common_dtype(leaves), namespace(leaves)

    def padded(bound: str) -> Any:
        arrays = [_pad(getattr(leaf, bound).astype(dtype), shape) for leaf in leaves]
        return xp.stack(arrays + [np.zeros(shape, dtype)] * (len(leaves) < len(column)))

    kind = Continuous if jnp.issubdtype(dtype, jnp.floating) else Discrete.from_bounds
    return kind(padded("low").min(0), padded("high").max(0), dtype)


def _action_leaf(column: Sequence[Any]) -> Any:
    leaves = [leaf for leaf in column if leaf is not None]
    shape, xp = _largest(leaves), namespace(leaves)
    if isinstance(leaves[0], Discrete):
        if is_traced(leaves):
            raise ValueError(
                "Padding actions needs the number of choices, which is traced here. Make the "
                "parameter that sets it a static_field."
            )
        most = np.max([_pad(np.asarray(leaf.n), shape, 1) for leaf in leaves], axis=0)
        return Discrete(most, joint_mask=False)
    dtype = _common_dtype(leaves)
    used = np.any([_used(leaf, shape) for leaf in leaves], axis=0)
    low = xp.stack([_pad(leaf.low.astype(dtype), shape, math.inf) for leaf in leaves]).min(0)
    high = xp.stack([_pad(leaf.high.astype(dtype), shape, -math.inf) for leaf in leaves]).max(0)
    return Continuous(xp.where(used, low, 0), xp.where(used, high, 0), dtype)


def _used(own: Any, shape: Shape) -> np.ndarray:
    return np.zeros(shape, bool) if own is None else _pad(np.ones(own.shape, bool), shape)


def _decode(own: Any, padded: Any, action: jax.Array) -> jax.Array:
    action = action[tuple(map(slice, own.shape))]
    if isinstance(own, Discrete):
        return (jnp.clip(action, 0, own.n - 1) + own.low.astype(np.int32)).astype(own.dtype)
    return jnp.clip(action.astype(own.dtype), own.low, own.high)


def _mask(own: Any, padded: Any, mask: Any) -> jax.Array | None:
    if not isinstance(padded, Discrete):
        return None
    shape = (*padded.shape, int(np.max(padded.n)))
    # A choice that is padding allows its first value, since a mask is never all False.
    idle = ~_used(own, padded.shape)[..., None] & (np.arange(shape[-1]) == 0)
    if own is None:
        return jnp.asarray(idle)
    _refuse_joint(own, mask)
    return _pad(mask_rows(own, mask).reshape(*own.shape, -1), shape) | idle


def _refuse_joint(leaf: Discrete, mask: Any) -> None:
    if mask is not None and leaf.mask_is_joint(mask.shape):
        raise ValueError(
            f"The joint mask of {leaf} cannot be padded. Put that environment in "
            "FlattenActionWrapper(env, joint=True)."
        )
