"""Swapping operations in a traced function for equal ones that are faster on a CPU."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr

from enfold._base import PyTree
from enfold._compiler.versions import JIT_NAMES
from enfold._compiler.xla.branching import lean_branch
from enfold._compiler.xla.hashing import unrolled_hash

_NESTING = (*JIT_NAMES, "while", "scan", "cond")

# A jaxpr that is called in many places must stay one object, to be batched and lowered once.
_rewritten: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_hashes: dict[Hashable, Any] = {}


def rewritten_call(fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """Call `fn(*args)`, which must be traceable and return arrays."""
    traced, shapes = jax.make_jaxpr(lambda: fn(*args), return_shape=True)()
    leaves = jax.core.eval_jaxpr(rewrite(traced.jaxpr), traced.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def rewrite(jaxpr: Any) -> Any:
    """The jaxpr with its operations swapped."""
    equations = [_rewrite_equation(eqn) for eqn in jaxpr.eqns]
    return jaxpr if equations == list(jaxpr.eqns) else jaxpr.replace(eqns=equations)


def _rewrite_equation(eqn: Any) -> Any:
    if eqn.primitive.name in _NESTING:
        params = {key: _rewrite_param(value) for key, value in eqn.params.items()}
        if any(params[key] is not value for key, value in eqn.params.items()):
            eqn = eqn.replace(params=params)
    kernel = unrolled_hash(eqn) or lean_branch(eqn)
    if kernel is None:
        return eqn
    avals = tuple(var.aval for var in eqn.invars)
    if eqn.primitive.name == "cond":
        call = _equation_of(kernel, avals)
    else:  # Like hashes share one equation, and so one lowering.
        like = eqn.primitive, avals, tuple(eqn.params.items())
        call = _hashes[like] = _hashes.get(like) or _equation_of(kernel, avals)
    return eqn.replace(primitive=call.primitive, params=call.params)


def _equation_of(kernel: Callable[..., Any], avals: tuple[Any, ...]) -> Any:
    (call,) = jax.make_jaxpr(kernel)(*avals).eqns
    return call


def _rewrite_param(value: Any) -> Any:
    if type(value) is tuple:
        parts = tuple(map(_rewrite_param, value))
        return value if all(a is b for a, b in zip(parts, value, strict=True)) else parts
    if not isinstance(value, ClosedJaxpr):
        return value
    if value not in _rewritten:
        jaxpr = rewrite(value.jaxpr)
        _rewritten[value] = None if jaxpr is value.jaxpr else ClosedJaxpr(jaxpr, value.consts)
    return _rewritten[value] or value
