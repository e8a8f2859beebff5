"""The compiled calls behind every bridge: kernels that are called directly, or XLA's programs."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import PyTree, check_fits, size_of
from enfold._base.contents import ByContents
from enfold._compiler.choices import report_choice
from enfold._compiler.entry import is_fast, platform_in_use, ruled_out
from enfold._engine.lifting import is_separable
from enfold._runtime.kernels import KernelBatch, Plan, seen_in
from enfold._runtime.stepper import Batch
from enfold._runtime.trees import leaves_by_path
from enfold.bridges._flat import Flat, FlatCalls
from enfold.bridges._instance import Mode
from enfold.bridges._packing import Layout, pack
from enfold.bridges._spaces import bounds_of, one_instance
from enfold.core import State, wrappers_of
from enfold.core.backend import backend_of
from enfold.wrappers.batches import VmapWrapper


class Programs:
    """What the bridges over one stack share. `batch()` gives each a state of its own.

    Parameters are compiled in as constants, and keys are kept as their bits: flattening an
    environment or wrapping a key would take longer than a cheap step.
    """

    def __init__(self, env: Any, mode: Mode, for_host: bool) -> None:
        self.env, self.mode, self.for_host = env, mode, for_host
        self.made_from: ByContents | None = ByContents(env)
        self.observation_space = one_instance(env.observation_space)
        self.action_space = one_instance(env.action_space)
        self.bounds = {
            "observation": bounds_of(self.observation_space, "observation"),
            "action": bounds_of(self.action_space, "action"),
        }
        self._calls = self._new_calls()
        self.layouts: dict[str, Layout] = {}
        self.jitted = {"init": jax.jit(self._packed("init"))} | {
            name: jax.jit(self._packed(name), donate_argnums=0, keep_unused=True)
            for name in ("restart", "reset_some", "step")
        }
        seeds = jax.ShapeDtypeStruct((*env.batch_shape, 2), np.uint32)
        self._flat_shapes, results = self.jitted["init"].eval_shape(seeds)
        needed = 2 * size_of((self._flat_shapes, results))
        check_fits(needed, f"A batch of {env.batch_shape}", "Use fewer instances.")
        self.state_shapes, self.info_shapes = self._calls.state_shapes, self._calls.info_shapes
        self.plan = self._watched(self._plan) if self._may_call_kernels() else None

    def _new_calls(self) -> FlatCalls:
        return FlatCalls(self.bounds["observation"], self.mode, self.mode == "NextStep")

    def _may_call_kernels(self) -> bool:
        env, backend = self.env, backend_of(self.env)
        if backend == "xla" or not self.for_host or env.traits.on_host or ruled_out(backend):
            return False
        is_sharded = any(isinstance(x, VmapWrapper) and x.mesh for x in wrappers_of(env))
        return not env.batch_shape or (is_separable(env) and not is_sharded)

    def _plan(self) -> Plan | None:
        from enfold.bridges._plans import plan_for

        try:
            plan = plan_for(
                self.env, self._new_calls(), self.bounds["action"], backend_of(self.env)
            )
        except NotImplementedError:  # XLA's programs may still hold kernels, and say what they do.
            return None
        report_choice("native", "the bridge calls its kernels directly")
        return plan

    def _watched(self, fn: Callable[..., Any], *args: PyTree) -> Any:
        """Tracing may itself change what the environment holds, as by filling a cache."""
        unchanged = self.made_from == ByContents(self.env)
        result = fn(*args)
        self.made_from = ByContents(self.env) if unchanged else None
        return result

    def _packed(self, name: str) -> Callable[..., tuple[Flat, Flat]]:
        def packed(*args: PyTree) -> tuple[Flat, Flat]:
            flat, results = self._watched(getattr(self._calls, name), self.env, *args)
            self.layouts[name], buffers = pack(results, self.for_host)
            return flat, buffers

        packed.__name__ = name
        return packed

    def batch(self) -> Batch:
        """A batch that has not started."""
        if self.plan is None:
            return _XlaBatch(self)
        from enfold._compiler.native.cpu.machine import load

        return KernelBatch(self.plan, self.env.batch_shape, load)

    def typed(self, flat: list[Any]) -> Flat:
        """Any batch's state as JAX arrays."""
        pairs = zip(flat, self._flat_shapes, strict=True)
        return [
            jnp.asarray(x if x.dtype == like.dtype else x.view(like.dtype)) for x, like in pairs
        ]

    def state(self, flat: list[Any]) -> State:
        """The stack's state, from any batch's."""
        return self._calls.state(self.typed(flat))


class _XlaBatch:
    """The `Batch` whose state is JAX arrays. Each call takes over the buffers of the last."""

    def __init__(self, programs: Programs) -> None:
        self._programs, self._flat = programs, []  # type: ignore[var-annotated]
        self._dtypes = [x.low.dtype for x in leaves_by_path(programs.bounds["action"]).values()]

    def _run(self, name: str, *args: PyTree) -> PyTree:
        self._flat, buffers = self._programs.jitted[name](*args)
        self._latest = functools.partial(self._programs.layouts[name].unpack, buffers)
        return self._latest()

    def init(self, seeds: np.ndarray) -> PyTree:
        return self._run("init", seeds)

    def restart(self) -> PyTree:
        return self._run("restart", self._flat)

    def reset_some(self, restarts: np.ndarray, seeded: np.ndarray, seeds: np.ndarray) -> PyTree:
        if (env := self._programs.env).traits.shares_state:
            raise ValueError(
                f"The instances of {env!r} share state, so they reset together. Leave out "
                "reset_mask, and give a seed for all instances or for none."
            )
        new = (seeded, seeds) if seeded.any() else None
        return self._run("reset_some", self._flat, self.seen(), restarts, new)

    def step(self, action: list[Any]) -> PyTree:
        # Always a copy, since JAX may still be reading it when the caller writes to theirs.
        pairs = zip(action, self._dtypes, strict=True)
        copies = [x.astype(dtype) if type(x) is np.ndarray else x for x, dtype in pairs]
        return self._run("step", self._flat, copies)

    def seen(self) -> PyTree:
        return seen_in(self._latest())

    def state(self) -> list[Any]:
        return [jnp.copy(x) for x in self._flat]

    def restore(self, state: list[Any], seen: PyTree) -> None:
        self._flat = self._programs.typed(state)
        self._latest = functools.partial(jax.tree.map, lambda x: x.copy(), seen)


def programs_for(env: Any, mode: Mode, for_host: bool) -> Programs:
    """Bridges over equal environments share their compiled calls, until what those read changes."""
    # A copy, since the caller may write to a NumPy array before the step is traced.
    env = jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, env)
    settings = jax.dtypes.canonicalize_dtype(float), is_fast(), platform_in_use()
    slot = _slot(env, mode, for_host, settings)
    if not slot or slot[0].made_from != ByContents(env):
        slot[:] = [Programs(env, mode, for_host)]
    return slot[0]


@functools.lru_cache(maxsize=32)
def _slot(*key: Hashable) -> list[Programs]:
    return []
