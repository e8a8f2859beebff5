"""Joining the leaves of a space into one array, in pytree order and never one-hot."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import PyTree, is_traced
from enfold.spaces import Continuous, Discrete, Space, flatten_space, map_space, namespace
from enfold.transforms.bounds import namespace_of
from enfold.transforms.trees import SpaceRule

# A joint mask has one entry for each joint action, for every instance on every step.
_LARGEST_JOINT_MASK = 2**24


def to_float(space: Space) -> SpaceRule:
    """Cast every leaf to float32."""
    cast = map_space(lambda leaf: Continuous(leaf.low, leaf.high, np.float32), space)
    return cast, functools.partial(jax.tree.map, lambda x: x.astype(np.float32))


def flatten_observation(space: Space) -> SpaceRule:
    """One vector. Leaves of mixed kinds become float32."""
    leaves, structure = flatten_space(space)
    flat = _join_spaces(leaves)
    return flat, lambda obs: _join(namespace_of(obs), structure.flatten_up_to(obs), flat.dtype)


def flatten_action(space: Space, joint: bool = False) -> SpaceRule:
    """One vector, or with `joint` one `Discrete` in which the last choice varies fastest."""
    leaves, structure = flatten_space(space)
    flat = _join_spaces(leaves)
    if any(not isinstance(leaf, Discrete if joint else type(flat)) for leaf in leaves):
        raise ValueError(
            f"Cannot flatten {space}: "
            + ("joint=True needs" if joint else "one vector needs only Continuous or")
            + " only Discrete parts. Use MapActionWrapper to say how they combine."
        )
    ends = np.cumsum([math.prod(leaf.shape) for leaf in leaves])[:-1].tolist()

    def split(vector: Any) -> PyTree:
        parts = zip(namespace_of(vector).split(vector, ends), leaves, strict=True)
        return structure.unflatten([x.reshape(leaf.shape).astype(leaf.dtype) for x, leaf in parts])

    if not joint:
        declared = len(leaves) == 1 and getattr(leaves[0], "joint_mask", False)
        is_discrete = isinstance(flat, Discrete)
        return flat.replace(joint_mask=bool(declared)) if is_discrete else flat, split
    if not is_traced(flat) and (total := math.prod(_known_sizes(flat))) >= 2**31:
        raise ValueError(
            f"{space} has {float(min(total, 10**300)):.3g} joint actions, more than "
            "an int32 can number. Flatten it without joint=True."
        )
    sizes = flat.n.astype(np.int32)
    blocks = namespace(flat).cumprod(sizes[::-1], dtype=np.int32)[::-1]

    def decode(index: Any) -> PyTree:
        digits = namespace_of(index, flat).broadcast_to(index, sizes.shape) // (blocks // sizes)
        return split(digits % sizes + flat.low.astype(np.int32))

    return Discrete(blocks[0]), decode


def flatten_mask(space: Space, mask: PyTree, joint: bool = False) -> Any:
    """An action mask, made to follow `flatten_action`."""
    leaves, structure = flatten_space(space)
    parts = list(zip(leaves, structure.flatten_up_to(mask), strict=True))
    return _joint_mask(parts) if joint else _row_mask(parts)


def _join(xp: Any, arrays: Sequence[Any], dtype: Any) -> Any:
    return xp.concatenate([xp.asarray(x).reshape(-1).astype(dtype) for x in arrays])


def _join_spaces(leaves: Sequence[Any]) -> Any:
    if not leaves:
        raise ValueError("Cannot flatten a space that has no leaves. Leave the wrapper out.")
    dtype: Any = np.float32
    kind: Any = Continuous
    if all(isinstance(leaf, Continuous) for leaf in leaves):
        with jax.numpy_dtype_promotion("standard"):
            dtype = jnp.result_type(*(leaf.dtype for leaf in leaves))
    elif all(isinstance(leaf, Discrete) for leaf in leaves):
        common = np.result_type(*(leaf.dtype for leaf in leaves))
        if common.kind != "f" and common == jax.dtypes.canonicalize_dtype(common):
            dtype, kind = common, Discrete.from_bounds
    xp = namespace(leaves)
    low = _join(xp, [leaf.low for leaf in leaves], dtype)
    return kind(low, _join(xp, [leaf.high for leaf in leaves], dtype), dtype)


def _known_sizes(space: Discrete) -> list[int]:
    if is_traced(space):
        raise ValueError(
            "Flattening this action mask needs the number of choices, which is traced here. "
            "Make the parameter that sets it a static_field."
        )
    return np.ravel(space.n).tolist()


def mask_rows(leaf: Discrete, mask: Any) -> jax.Array:
    """One row for each choice, False past its last value. No mask allows every value."""
    width = max(_known_sizes(leaf)) if mask is None else mask.shape[-1]
    exists = jnp.arange(width, dtype=jnp.int32)[None] < jnp.ravel(leaf.n).astype(jnp.int32)[:, None]
    return exists if mask is None else exists & mask.reshape(exists.shape).astype(bool)


def _is_joint(leaf: Discrete, mask: Any) -> bool:
    return mask is not None and leaf.mask_is_joint(mask.shape)


def _row_mask(parts: list[tuple[Discrete, Any]]) -> Any:
    if any(_is_joint(*part) for part in parts):
        if len(parts) > 1:
            raise ValueError("A joint mask cannot be split into rows. Flatten with joint=True.")
        return parts[0][1]
    rows = [mask_rows(*part) for part in parts]
    width = max(row.shape[1] for row in rows)
    return jnp.concatenate([jnp.pad(row, ((0, 0), (0, width - row.shape[1]))) for row in rows])


def _joint_mask(parts: list[tuple[Discrete, Any]]) -> jax.Array:
    factors = []
    for leaf, mask in parts:
        if _is_joint(leaf, mask) or (mask is not None and math.prod(leaf.shape) == 1):
            factors.append(mask.reshape(-1).astype(bool))
        else:
            factors += [
                row[:n] for row, n in zip(mask_rows(leaf, mask), _known_sizes(leaf), strict=True)
            ]
    if (size := math.prod(factor.size for factor in factors)) > _LARGEST_JOINT_MASK:
        raise ValueError(f"A joint mask would have {size:,} entries. Flatten without joint=True.")
    return functools.reduce(lambda a, b: (a[:, None] & b[None, :]).reshape(-1), factors)
