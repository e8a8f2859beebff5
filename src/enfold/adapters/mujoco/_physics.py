"""MJX's step on a small state. Each function here is traced once for a model."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree
from mujoco import mjx

from enfold._base import PyTree

State = dict[str, jax.Array]

# The fields of `mjx.Data` that a step changes and the next one reads.
CARRIED = ("time", "qpos", "qvel", "act", "ctrl", "qacc_warmstart")
# Those that a step only reads. A state holds one of them if the episode's start has set it.
INPUTS = ("mocap_pos", "mocap_quat", "qfrc_applied", "xfrc_applied", "eq_active", "userdata")


def _with_reverse_mode(fn: Callable[[Any, State], PyTree]) -> Callable[[Any, State], PyTree]:
    """Let `jax.grad` through MJX's solver, whose `while_loop` has forward derivatives only."""
    custom = jax.custom_jvp(fn)

    @functools.partial(custom.defjvp, symbolic_zeros=True)
    def by_jacobian(primals: Any, tangents: Any) -> tuple[PyTree, PyTree]:
        leaves, structure = jax.tree.flatten(primals)
        moved = {
            i: x for i, x in enumerate(jax.tree.leaves(tangents)) if type(x) is not SymbolicZero
        }
        point, unravel = ravel_pytree({i: leaves[i] for i in moved})

        def at(point: jax.Array) -> PyTree:
            changed = dict(enumerate(leaves)) | unravel(point)
            return fn(*jax.tree.unflatten(structure, changed.values()))

        def along(direction: jax.Array) -> tuple[PyTree, PyTree]:
            return jax.jvp(at, (point,), (direction,))

        basis, direction = jnp.eye(point.size, dtype=point.dtype), ravel_pytree(moved)[0]
        result, rows = jax.vmap(along, out_axes=(None, -1))(basis)

        def change(x: Any, rows: Any) -> Any:
            if rows.dtype == jax.dtypes.float0:
                return np.zeros(x.shape, rows.dtype)
            return (rows @ direction).astype(x.dtype)

        return result, jax.tree.map(change, result, rows)

    return jax.jit(lambda model, state: (fn if model.opt.iterations == 1 else custom)(model, state))


@_with_reverse_mode
def forward(model: mjx.Model, state: State) -> mjx.Data:
    """All that follows from a state. The compiler drops what nobody reads."""
    data = mjx.forward(model, mjx.make_data(model).replace(**state))
    # With no constraints, MJX leaves out the sensors of accelerations and forces.
    return (data if data._impl.nefc else mjx.sensor_acc(model, data)).replace(**state)


@_with_reverse_mode
def step(model: mjx.Model, state: State) -> State:
    """One physics step."""
    data = mjx.step(model, mjx.make_data(model).replace(**state))
    return state | {name: getattr(data, name) for name in CARRIED}
