"""Resetting some instances of a vector environment, and refusing what would touch the others."""

import collections
from collections.abc import Iterator
from typing import Any, NoReturn

import jax
import numpy as np
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward

_INSTEAD = {
    NormalizeObservation: "enfold.ObservationNormalizationWrapper",
    NormalizeReward: "enfold.RewardNormalizationWrapper",
}


def vector_wrappers(env: Any) -> Iterator[VectorWrapper]:
    """The wrappers around a vector environment, from the outside in."""
    while isinstance(env, VectorWrapper):
        yield env
        env = env.env


def check_partial_resets(env: Any, probe: Any) -> None:
    """Refuse what is known to ignore `reset_mask`, and what does so in `probe`, if there is one."""
    for wrapper in vector_wrappers(env):
        if hasattr(env.unwrapped, "all_env_ids"):  # envpool, whose reset gives those rows alone
            _refuse(wrapper, "one of enfold's wrappers")
        for kind, instead in _INSTEAD.items():
            if isinstance(wrapper, kind):
                _refuse(wrapper, instead)
    if probe is None or probe.num_envs == 1:
        return
    before = jax.tree.map(np.array, probe.reset(seed=0)[0])
    after = probe.reset(seed=1, options={"reset_mask": np.arange(probe.num_envs) == 0})[0]
    same = jax.tree.map(lambda a, b: np.allclose(a[1:], b[1:]), before, after)
    if not all(jax.tree.leaves(same)):
        raise ValueError(
            f"{type(probe.unwrapped).__name__} ignores reset_mask, so an instance cannot be reset "
            "while the others wait. Make it with gymnasium.make_vec(..., "
            "vectorization_mode='sync')."
        )


def reset_some(env: Any, mask: np.ndarray) -> tuple[Any, dict[str, Any]]:
    """Reset where `mask` holds. Refuse a wrapper that then changes what it keeps of the others."""
    kept = [(wrapper, _rows(vars(wrapper), ~mask)) for wrapper in vector_wrappers(env)]
    result = env.reset(options={"reset_mask": mask.copy()})
    for wrapper, before in reversed(kept):
        after = _rows(vars(wrapper), ~mask)
        if any(after.get(place, rows) != rows for place, rows in before.items()):
            _refuse(wrapper, "a wrapper around each instance, or one of enfold's")
    return result


def reset_keeping_options(env: Any, *, seed: Any = None, options: Any = None) -> Any:
    """In place of Gymnasium's `reset`, which takes `reset_mask` out before its wrappers read it."""
    return type(env).reset(env, seed=seed, options=options and dict(options))


def _rows(value: Any, rows: np.ndarray, place: tuple[Any, ...] = ()) -> dict[Any, Any]:
    """Some rows of all that has one for each instance, by its place in nested containers."""
    if isinstance(value, list) and len(value) == len(rows) and all(map(np.isscalar, value)):
        value = np.array(value)
    if isinstance(value, np.ndarray):
        is_batch = value.shape[:1] == rows.shape and value.dtype != object
        return (
            {place: value[rows].astype(np.result_type(value, float)).tobytes()} if is_batch else {}
        )
    if not isinstance(value, dict | tuple | collections.deque):
        return {}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: x for name, part in parts for k, x in _rows(part, rows, (*place, name)).items()}


def _refuse(wrapper: VectorWrapper, instead: str) -> NoReturn:
    raise ValueError(
        f"The vector wrapper {type(wrapper).__name__} cannot reset one instance and leave the "
        f"others as they are. Pass the environment without it, and use {instead}."
    )
