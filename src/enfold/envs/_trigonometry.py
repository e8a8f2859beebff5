"""A sine and cosine that a CPU can compute for several instances at once."""

import math
from typing import Any

import jax
import jax.numpy as jnp


def sin_cos(angle: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`jnp.sin` and `jnp.cos` to rounding, or 1e-9 at worst, from the series of the half angle.

    With those, a kernel steps CartPole up to a tenth slower.
    """
    half = (angle - math.tau * jnp.round(angle / math.tau)) / 2
    square = half * half
    sin: Any = 1.0
    cos: Any = 1.0
    for n in range(14, 0, -2):
        sin = 1 - sin * square * (1 / (n * (n + 1)))
        cos = 1 - cos * square * (1 / (n * (n - 1)))
    sin = sin * half
    return 2 * sin * cos, cos * cos - sin * sin
