"""Wrappers that add a batch axis."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from enfold._base import PyTree, Shape, check_count, instance_keys, is_traced, named_leaves, select
from enfold._base.trees import bound
from enfold._compiler.settings import Backend
from enfold._compiler.versions import shard_map
from enfold._compiler.xla.compaction import compact
from enfold._engine import stepping
from enfold._engine.hook_layer import HookLayer
from enfold._engine.layer import Crossing, layer_of
from enfold._engine.lifting import instancewise
from enfold._engine.order import reset_reads_state
from enfold.core import AutoResetState, Environment, Result, State, Traits
from enfold.core.backend import backend_of
from enfold.core.environment import with_backend
from enfold.spaces import Space
from enfold.struct import assign, copy_with, static_field
from enfold.wrappers.base import Wrapper
from enfold.wrappers.episodes import AutoResetWrapper


class BatchWrapper(Wrapper):
    """What the wrappers that add a batch axis share."""

    batch_size: int = static_field()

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


BatchT = TypeVar("BatchT", bound=BatchWrapper)


class CopiesLayer(HookLayer[BatchT]):
    """The layer of a batch whose instances are copies of one environment."""

    declares = Traits(adds_batch=True)

    @property
    def size(self) -> int:
        return self.wrapper.batch_size

    def map(self, fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
        with stepping.scope(self.wrapper):
            return jax.vmap(functools.partial(fn, self.env), axis_size=self.size)(*args)

    def map_space(self, get: Callable[[Environment], Space]) -> tuple[Space, bool]:
        return get(self.env), False

    def instance(self, index: int) -> Environment:
        return self.env

    def spread(self, value: PyTree) -> PyTree:
        return value


class VmapWrapper(BatchWrapper):
    """Step `batch_size` instances of one environment at once.

    With a `mesh`, the batch is split evenly over all its devices. Each resets its own instances,
    and trajectories are the same for any number of devices.

    Args:
        env: The environment to wrap.
        batch_size: The number of instances.
        mesh: The devices to split the batch over, or None for one.
        backend: "auto", "native" or "xla", in place of the one that `env` has: see `with_backend`.

    Example:
        >>> env = enfold.create("enfold::CartPole-v1")
        >>> enfold.VmapWrapper(env, 8).init(jax.random.key(0))[1].obs.shape
        (8, 4)
    """

    mesh: Mesh | None = static_field(default=None)
    backend: Backend | None = static_field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (backend := vars(self)["backend"]) is not None:
            assign(self, env=with_backend(self.env, backend), backend=None)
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
        assign(self, mesh=Mesh(self.mesh.devices, self.mesh.axis_names))

    def __reduce__(self) -> Any:
        """Devices do not pickle, so the mesh is stored by device id."""
        mesh = self.mesh and (self.mesh.device_ids, self.mesh.axis_names)
        return _unpickle_vmap, (type(self), {**self.__getstate__(), "mesh": mesh})


# The argument is handed on to the environment, and reads as what that has.
VmapWrapper.backend = property(  # type: ignore[assignment]
    backend_of, lambda self, backend: vars(self).update(backend=backend), doc="The backend in use."
)


@layer_of.register(VmapWrapper)
class _VmapLayer(CopiesLayer[VmapWrapper]):
    def map(self, fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
        if (mesh := self.wrapper.mesh) is None:
            return super().map(fn, *args)
        local = jax.vmap(functools.partial(fn, self.env), axis_size=self.size // mesh.size)
        if jax.sharding.AxisType.Explicit in jax.sharding.get_abstract_mesh().axis_types:
            raise ValueError(
                "A sharded VmapWrapper cannot run under jax.set_mesh with explicit axes. Leave "
                "set_mesh out, or set jax.sharding.Mesh(mesh.devices, mesh.axis_names)."
            )
        sharded = shard_map(local, mesh, PartitionSpec(mesh.axis_names))
        with stepping.scope(self.wrapper):
            return jax.jit(sharded)(*args)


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
    wrapper.__setstate__(fields)
    return wrapper


class VmapEnvsWrapper(BatchWrapper):
    """Step `batch_size` environments with their own parameters at once.

    Each array leaf of `env` has the batch as its first axis, as `jax.vmap` of a constructor gives.
    Scalar leaves are shared by all instances.

    Args:
        env: The environments, as one pytree.
        batch_size: The number of instances.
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
        return copy_with(
            batch, env=_VmapEnvsLayer(batch).map(lambda env, row: env.replace(**inner | row), rows)
        )


@layer_of.register(VmapEnvsWrapper)
class _VmapEnvsLayer(CopiesLayer[VmapEnvsWrapper]):
    def map(self, fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
        leaves, structure = jax.tree.flatten(self.env)
        own = [jnp.asarray(x) if np.ndim(x) else None for x in leaves]
        with stepping.scope(self.wrapper):
            return jax.vmap(bound(fn, (structure, leaves)))(own, *args)

    def map_space(self, get: Callable[[Environment], Space]) -> tuple[Space, bool]:
        known = []

        def run(instance: Environment) -> Space | None:
            space = get(instance)
            if is_traced(space):
                return space
            known.append(space)
            return None

        spaces = self.map(run)
        return (known[0], False) if known else (spaces, True)

    def instance(self, index: int) -> Environment:
        return jax.tree.map(lambda leaf: leaf[index] if np.ndim(leaf) else leaf, self.env)

    def spread(self, value: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (self.size, *x.shape)), value)


class PooledInitVmapWrapper(BatchWrapper):
    """A batch that auto-resets from at most `pool_size` fresh starts a step.

    While no more than `pool_size` instances end on a step, the results are those of
    `VmapWrapper(AutoResetWrapper(env))`. Beyond that they take the starts in turn, so some share
    a start and its random numbers. The pool costs the same on every step and needs no branch.
    Prefer the exact reset unless that fixed cost is the point: it never repeats a start, and pays
    only for the episodes that end.

    Args:
        env: One instance that keeps no state between episodes.
        batch_size: The number of instances.
        pool_size: The number of starts that each step makes.
    """

    pool_size: int = static_field()

    controls_episodes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("pool_size", self.pool_size)
        if reset_reads_state(self.env):
            raise ValueError(
                f"{self.env!r} keeps state from one episode to the next, which a pooled start "
                "would replace. Write VmapWrapper(AutoResetWrapper(env), ...)."
            )


@layer_of.register(PooledInitVmapWrapper)
class _PoolLayer(CopiesLayer[PooledInitVmapWrapper]):
    declares = Traits(adds_batch=True, auto_resets=True, shares_state=True, replaces_state=True)

    @property
    def _exact(self) -> VmapWrapper:
        return VmapWrapper(AutoResetWrapper(self.env), self.size)

    def start(self, key: Any, state: State) -> Result:
        return stepping.start(self._exact, instance_keys(key, (self.size,)), state)

    def transition(self, state: State, action: PyTree) -> Crossing:
        state, last = stepping.advance(self._exact, state, action)
        size = min(self.wrapper.pool_size, self.size)
        # The first instances that ended reset as they would without a pool, and fill the pool.
        rows = jnp.minimum(compact(last.done)[1](jnp.int32(0), size), self.size - 1)
        first_ended = jax.tree.map(lambda leaf: leaf[rows], (state, last))
        pool = instancewise(stepping.restart, starts=True)(
            copy_with(self._exact, batch_size=size), *first_ended
        )
        turn = (jnp.cumsum(last.done, dtype=jnp.int32) - 1) % size
        inner, first = jax.tree.map(lambda leaf: leaf[turn], (pool[0].inner_state, pool[1]))
        inner = select(last.done, inner, state.inner_state)
        episodes = state.episodes + last.done.astype(state.episodes.dtype)
        return AutoResetState(inner, state.key, episodes), last, select(last.done, first, last)

    def inner(self, state: State) -> tuple[Environment, State]:
        return self._exact, state
