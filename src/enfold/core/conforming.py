"""Giving an action or an observation the dtypes of its space."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from enfold._base import PyTree, fix_dtype, is_key, summarize
from enfold.spaces import Space, integer_range


def conform(value: PyTree, space: Space, role: str = "action") -> PyTree:
    """Give a value the dtypes of its space, and refuse a wrong structure or shape."""
    structure: Any
    templates, structure = jax.tree.flatten_with_path(space.template)
    try:
        parts = structure.flatten_up_to(value)
    except (ValueError, TypeError):
        raise ValueError(
            f"The {role} {summarize(value)} does not have the structure of the {role} space, "
            f"{space}. See {role}_space.sample(key) for an example."
        ) from None
    return structure.unflatten(
        _conform_array(role, role + jax.tree_util.keystr(path), part, template)
        for (path, template), part in zip(templates, parts, strict=True)
    )


def _conform_array(role: str, name: str, value: Any, template: jax.ShapeDtypeStruct) -> jax.Array:
    if value is None or isinstance(value, str | Mapping) or is_key(value):
        raise TypeError(f"{name} must be an array of shape {template.shape}, got {value!r}.")
    array = fix_dtype(value)
    if array.shape != template.shape:
        raise ValueError(
            f"{name} has shape {array.shape}, but the {role} space has shape {template.shape}. "
            "Make them agree; nothing is broadcast."
        )
    if array.dtype != template.dtype and not jnp.issubdtype(template.dtype, jnp.floating):
        if jnp.issubdtype(array.dtype, jnp.floating):
            raise TypeError(
                f"{name} is {array.dtype}, but the {role} space is discrete ({template.dtype}). "
                "Use integers."
            )
        # Saturate, so that a value out of range cannot wrap into it.
        (a, b), (c, d) = integer_range(array.dtype), integer_range(template.dtype)
        if a < c or b > d:
            array = jnp.clip(array, array.dtype.type(max(a, c)), array.dtype.type(min(b, d)))
    return fix_dtype(array, template.dtype)
