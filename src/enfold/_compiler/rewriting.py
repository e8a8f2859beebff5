"""Swapping operations in a traced function for equal ones that are faster on a CPU."""

import weakref
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr

from enfold._base import PyTree
from enfold._compiler.branching import lean_branch
from enfold._compiler.hashing import is_unrolled_hash, unrolled_hash

_NESTING = ("jit", "while", "scan", "cond")

# A jaxpr that is called in many places must stay one object, to be batched and lowered once.
_rewritten: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def call_rewritten(fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """Call `fn(*args)`, which must be traceable and return arrays."""
    if not _applies():
        return fn(*args)
    traced, shapes = jax.make_jaxpr(lambda: fn(*args), return_shape=True)()
    leaves = jax.core.eval_jaxpr(_rewrite(traced.jaxpr), traced.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def rewrite(jaxpr: Any) -> Any:
    """The jaxpr with its operations swapped."""
    return _rewrite(jaxpr) if _applies() else jaxpr


def _applies() -> bool:
    """On an accelerator JAX unrolls hashes itself, and its older layout gives other bits."""
    on_cpu = jax.default_backend() == "cpu"
    return on_cpu and jax.threefry_partitionable.value and not jax.config.values["jax_disable_jit"]


def _rewrite(jaxpr: Any) -> Any:
    equations = [_rewrite_equation(eqn) for eqn in jaxpr.eqns]
    return jaxpr if equations == list(jaxpr.eqns) else jaxpr.replace(eqns=equations)


def _rewrite_equation(eqn: Any) -> Any:
    if eqn.primitive.name in _NESTING and not is_unrolled_hash(eqn):
        params = {key: _rewrite_param(value) for key, value in eqn.params.items()}
        if any(params[key] is not value for key, value in eqn.params.items()):
            eqn = eqn.replace(params=params)
    kernel = unrolled_hash(eqn) or lean_branch(eqn)
    if kernel is None:
        return eqn
    (call,) = jax.make_jaxpr(kernel)(*(var.aval for var in eqn.invars)).eqns
    return eqn.replace(primitive=call.primitive, params=call.params)


def _rewrite_param(value: Any) -> Any:
    if type(value) is tuple:
        parts = tuple(map(_rewrite_param, value))
        return value if all(a is b for a, b in zip(parts, value, strict=True)) else parts
    if not isinstance(value, ClosedJaxpr):
        return value
    if value not in _rewritten:
        jaxpr = _rewrite(value.jaxpr)
        _rewritten[value] = None if jaxpr is value.jaxpr else ClosedJaxpr(jaxpr, value.consts)
    return _rewritten[value] or value
