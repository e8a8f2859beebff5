"""Wrappers that add a batch axis."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from enfold.arrays import Shape, check_count, instance_keys, named_leaves, select
from enfold.core import driver
from enfold.core.compaction import compact
from enfold.core.environment import Environment, State
from enfold.core.info import Info
from enfold.core.state import AutoResetState
from enfold.core.wrapper import Wrapper
from enfold.spaces import Space
from enfold.struct import PyTree, is_traced, static_field
from enfold.wrappers.episodes import AutoResetWrapper


class _BatchWrapper(Wrapper):
    batch_size: int = static_field()

    _adds_batch: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("batch_size", self.batch_size)

    @property
    def batch_shape(self) -> Shape:
        return (self.batch_size, *self.env.batch_shape)

    # Defining these has them lifted, which adds the axis.
    @property
    def observation_space(self) -> Space:
        return self.env.observation_space

    @property
    def action_space(self) -> Space:
        return self.env.action_space

    def _map(self, fn: Callable[..., Any], *args: PyTree) -> Any:
        """Map `fn(instance, *args)` over the batch."""
        return jax.vmap(functools.partial(fn, self.env), axis_size=self.batch_size)(*args)

    def _map_space(self, get: Callable[[Environment], Space]) -> tuple[Space, bool]:
        """The instances' space, and whether its bounds have the batch axis."""
        return get(self.env), False

    def _instance(self, index: int) -> Environment:
        return self.env

    def _for_all(self, value: PyTree) -> PyTree:
        """A value as `env` must hold it for every instance to see it."""
        return value


class VmapWrapper(_BatchWrapper):
    """Step `batch_size` instances of one environment at once.

    With a `mesh`, the batch is split evenly over all its devices. Each resets its own instances,
    and trajectories are the same for any number of devices.
    """

    mesh: Mesh | None = static_field(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mesh is None:
            return
        if not isinstance(self.mesh, Mesh):
            raise TypeError(f"mesh must be a jax.sharding.Mesh, got {self.mesh!r}.")
        if extra := self.batch_size % self.mesh.size:
            raise ValueError(
                f"A batch of {self.batch_size} does not divide over {self.mesh.size} devices. "
                f"Use a multiple, such as {self.batch_size - extra + self.mesh.size}."
            )
        # Automatic axes keep the sharding out of array types, so a user's code needs no changes.
        self._set(mesh=Mesh(self.mesh.devices, self.mesh.axis_names))

    def _map(self, fn: Callable[..., Any], *args: PyTree) -> Any:
        if self.mesh is None:
            return super()._map(fn, *args)
        if jax.sharding.AxisType.Explicit in jax.sharding.get_abstract_mesh().axis_types:
            raise ValueError(
                "A sharded VmapWrapper cannot run under jax.set_mesh with explicit axes. Leave "
                "set_mesh out, or set jax.sharding.Mesh(mesh.devices, mesh.axis_names)."
            )
        local = jax.vmap(
            functools.partial(fn, self.env), axis_size=self.batch_size // self.mesh.size
        )
        spec = PartitionSpec(self.mesh.axis_names)
        sharded = jax.shard_map(
            local, mesh=self.mesh, in_specs=spec, out_specs=spec, check_vma=False
        )
        return jax.jit(sharded)(*args)

    def __reduce__(self) -> Any:
        """Devices do not pickle, so the mesh is stored by device id."""
        mesh = self.mesh and (self.mesh.device_ids, self.mesh.axis_names)
        return _unpickle_vmap, (type(self), {**self.__getstate__(), "mesh": mesh})


def _unpickle_vmap(cls: type[VmapWrapper], fields: dict[str, Any]) -> VmapWrapper:
    if fields["mesh"] is not None:
        ids, names = fields["mesh"]
        devices = {device.id: device for device in jax.devices()}
        if missing := sorted(set(ids.flat) - devices.keys()):
            raise ValueError(
                f"This environment was sharded over devices that are not here: ids {missing}. "
                "Pickle env.replace(mesh=None) to move it between machines."
            )
        fields["mesh"] = Mesh(np.vectorize(devices.get, otypes=[object])(ids), names)
    wrapper = object.__new__(cls)
    wrapper._set(**fields)
    return wrapper


class VmapEnvsWrapper(_BatchWrapper):
    """Step `batch_size` environments with their own parameters at once.

    Each array leaf of `env` has the batch as its first axis, as `jax.vmap` of a constructor gives.
    Scalar leaves are shared by all instances.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        shapes = {k: np.shape(x) for k, x in named_leaves(self.env, "env").items() if np.ndim(x)}
        wrong = [f"{k} has shape {s}" for k, s in shapes.items() if s[0] != self.batch_size]
        if wrong or not shapes:
            raise ValueError(
                f"VmapEnvsWrapper needs leaves with a first axis of {self.batch_size}, but "
                f"{wrong[0] if wrong else 'none has an axis'}. Build the environments with "
                "jax.vmap, or use VmapWrapper for copies of one."
            )

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy. An array for a field further in has a row for each instance."""
        own = self.__getstate__()
        inner = {name: changes.pop(name) for name in list(changes) if name not in own}
        batch = super().replace(**changes)
        if not inner:
            return batch
        rows = {n: x for n, x in inner.items() if isinstance(x, jax.Array | np.ndarray) and x.ndim}
        if wrong := [name for name, x in rows.items() if len(x) != batch.batch_size]:
            raise ValueError(
                f"{wrong[0]} has shape {rows[wrong[0]].shape}. Give a scalar, or an array with a "
                f"first axis of {batch.batch_size}."
            )
        return batch._copy(env=batch._map(lambda env, row: env.replace(**inner | row), rows))

    def _map(self, fn: Callable[..., Any], *args: PyTree) -> Any:
        leaves, structure = jax.tree.flatten(self.env)

        def run(own: list[Any], *parts: PyTree) -> Any:
            merged = (a if b is None else b for a, b in zip(leaves, own, strict=True))
            return fn(jax.tree.unflatten(structure, merged), *parts)

        return jax.vmap(run)([jnp.asarray(x) if np.ndim(x) else None for x in leaves], *args)

    def _map_space(self, get: Callable[[Environment], Space]) -> tuple[Space, bool]:
        known = []

        def run(instance: Environment) -> Space | None:
            space = get(instance)
            if is_traced(space):
                return space
            known.append(space)
            return None

        spaces = self._map(run)
        return (known[0], False) if known else (spaces, True)

    def _instance(self, index: int) -> Environment:
        return jax.tree.map(lambda leaf: leaf[index] if np.ndim(leaf) else leaf, self.env)

    def _for_all(self, value: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (self.batch_size, *x.shape)), value)


class PooledInitVmapWrapper(_BatchWrapper):
    """A batch that auto-resets from at most `pool_size` fresh starts a step.

    While no more than `pool_size` instances end on a step, the results are those of
    `VmapWrapper(AutoResetWrapper(env))`. Beyond that they take the starts in turn, so some share
    a start and its random numbers. The pool costs the same on every step and needs no branch.
    Prefer the exact reset unless that fixed cost is the point: it never repeats a start, and pays
    only for the episodes that end.
    """

    pool_size: int = static_field()

    controls_episodes: ClassVar[bool] = True
    _resets: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("pool_size", self.pool_size)
        if self.env.traits.keeps_state:
            raise ValueError(
                f"{self.env!r} keeps state from one episode to the next, which a pooled start "
                "would replace. Write VmapWrapper(AutoResetWrapper(env), ...)."
            )

    def _clash(self, layer: Wrapper) -> str | None:
        if reason := super()._clash(layer):
            return reason
        if layer._keeps_state:
            return "a pooled start would replace what that keeps between episodes"
        return "it takes one instance, not a batch" if layer._adds_batch else None

    @property
    def _couples_instances(self) -> bool:
        return True

    @property
    def _exact(self) -> VmapWrapper:
        return VmapWrapper(AutoResetWrapper(self.env), self.batch_size)

    def _start(self, key: Any, state: State) -> tuple[State, Info]:
        return driver.start(self._exact, instance_keys(key, self.batch_shape), state)

    def _transition(self, state: State, action: PyTree) -> tuple[State, Info, Info]:
        state, last = driver.advance(self._exact, state, action)
        size = min(self.pool_size, self.batch_size)
        # The first instances that ended reset as they would without a pool, and lend their starts.
        rows = compact(last.done)[1](jnp.int32(0), size)
        lenders = jax.tree.map(lambda leaf: leaf.at[rows].get(mode="clip"), (state, last))
        pool = jax.vmap(functools.partial(driver.restart, self._exact.env))(*lenders)
        turn = (jnp.cumsum(last.done, dtype=jnp.int32) - 1) % size
        inner, first = jax.tree.map(lambda leaf: leaf[turn], (pool[0].inner_state, pool[1]))
        inner = select(last.done, inner, state.inner_state)
        episodes = state.episodes + last.done.astype(state.episodes.dtype)
        return AutoResetState(inner, state.key, episodes), last, select(last.done, first, last)

    def _batched_part(self, state: State) -> State:
        return state.inner_state
