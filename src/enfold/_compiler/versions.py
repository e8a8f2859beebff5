"""All that differs between the versions of JAX that enfold runs on."""

import importlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from enfold._base import PyTree, Shape

_VERSION = jax.__version_info__

# On a CPU, a program from JAX's compilation cache may leave out its `while` loops.
CACHE_IS_FAULTY = _VERSION < (0, 6, 2)

JIT_NAMES = ("jit", "pjit")  # of the operation, from JAX 0.7 on and before
# For each kind of call whose name has changed, the parameter that holds its body.
RENAMED_CALLS = {
    **dict.fromkeys(JIT_NAMES, "jaxpr"),
    "custom_vjp_call": "call_jaxpr",
    "custom_vjp_call_jaxpr": "fun_jaxpr",
}


def enable_x64(enabled: bool) -> Any:
    """A context with 64-bit types on or off."""
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental
    return home.enable_x64(enabled)


def is_tracing() -> bool:
    """Whether the caller is inside one of JAX's transformations."""
    return not importlib.import_module("jax._src.core").trace_state_clean()


def shard_map(fn: Callable[..., PyTree], mesh: Any, spec: Any) -> Callable[..., PyTree]:
    """`fn` on each device's part of all arguments and results, with no check of what varies."""
    if hasattr(jax, "shard_map"):
        return jax.shard_map(fn, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    older = importlib.import_module("jax.experimental.shard_map")
    return older.shard_map(fn, mesh, spec, spec, check_rep=False)


def result_shapes(traced: jax.stages.Traced) -> PyTree:
    """The results of a traced function, as `jax.eval_shape` gives them."""
    if all(isinstance(x, jax.ShapeDtypeStruct) for x in jax.tree.leaves(traced.out_info)):
        return traced.out_info
    types = traced.jaxpr.out_avals
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types]
    return jax.tree.unflatten(jax.tree.structure(traced.out_info), shapes)


def copies(tree: PyTree) -> PyTree:
    """Each array in a buffer of its own."""
    if _VERSION < (0, 6):  # There, `device_put` shares a buffer even when told not to.
        return jax.tree.map(jnp.copy, tree)
    return jax.device_put(tree, may_alias=False)


def keep_effects(flag: jax.Array) -> None:
    """Keep the `custom_vmap` call that gave a Boolean scalar, for the sake of its effects."""
    if _VERSION < (0, 9):  # There, such a call seems to have none, and is dropped.
        jax.lax.cond(flag, lambda: jax.debug.callback(lambda: None), lambda: None)


class Switch:
    """A flag for the whole process. No `jit` runs what it traced under the other value."""

    def __init__(self, is_on: bool) -> None:
        self._is_on = is_on
        self._context: Any = getattr(jax, "make_user_context", lambda _: None)(is_on)

    def __bool__(self) -> bool:
        return self._is_on

    def set(self, is_on: bool) -> bool:
        """Set the flag, and return what it was."""
        before, self._is_on = self._is_on, is_on
        if self._context is not None:  # It is part of the key of every cache.
            getattr(self._context, "_obj", self._context).set_global(is_on)  # `_obj` on JAX 0.9
        elif is_on != before:
            jax.clear_caches()
        return before


def batched_type(aval: Any, shape: Shape) -> Any:
    """A traced array's type with batch axes before its own, and none of them sharded."""
    sharding, whole = aval.sharding, jax.sharding.PartitionSpec()
    sharding = sharding.update(spec=whole) if _VERSION >= (0, 6, 2) else sharding.with_spec(whole)
    return aval.update(shape=shape + aval.shape, sharding=sharding)


def scan_counts(eqn: Any) -> tuple[int, int]:
    """How many of a scan's operands are constant, and how many are carried."""
    if "num_carry" in eqn.params:
        return eqn.params["num_consts"], eqn.params["num_carry"]
    consts, carry, _ = eqn.params["ft_in"].update(eqn.invars).unpack()  # from JAX 0.11 on
    return len(consts), len(carry)


def zero_tangent(x: jax.Array) -> Any:
    """The symbolic zero of an array's tangent."""
    return jax.interpreters.ad.Zero(jax.typeof(x).to_tangent_aval())


def jvp_jaxpr(jaxpr: Any, varied: list[bool]) -> tuple[Any, list[bool]]:
    """The jaxpr with tangents after its operands and results, and which results have one."""
    return importlib.import_module("jax._src.interpreters.ad").jvp_jaxpr(jaxpr, varied, False)


def split_jaxpr(jaxpr: Any, known: list[bool], is_passed: Callable[..., bool]) -> tuple[Any, ...]:
    """The part that the `known` operands decide, the rest, and how many values pass between them.

    Those are the first's last results and the second's first operands, which has all others too.
    """
    split = importlib.import_module("jax._src.interpreters.partial_eval").partial_eval_jaxpr_custom
    first, second, _, _, passed = split(jaxpr, [not x for x in known], True, False, True, is_passed)
    return first, second, passed


def cpu_branch(eqn: Any) -> int:
    """What `platform_index` gives on a CPU. An older JAX leaves the default out of its list."""
    listed = eqn.params["platforms"]
    return next((i for i, x in enumerate(listed) if x is None or "cpu" in x), len(listed))


def check_as(primitive: Any, plain: Callable[..., Any]) -> None:
    """Have `checkify` check `plain(*operands, **params)` in an operation's place."""
    from jax._src import checkify

    def check(*args: Any, **params: Any) -> Any:
        start = next(i for i, x in enumerate(args) if isinstance(x, checkify.Error)) + 2
        *context, error, enabled = args[:start]  # From JAX 0.11 on, there is a context.
        traced = jax.make_jaxpr(lambda *xs: plain(*xs, **params))(*args[start:])
        return checkify.checkify_jaxpr(*context, traced, enabled, error, *args[start:])  # type: ignore[call-arg]

    checkify.error_checks[primitive] = check
