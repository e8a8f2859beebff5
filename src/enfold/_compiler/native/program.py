"""A jaxpr as flat lists of operations: calls inlined, expansions applied and dead code gone."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from enfold._base import Shape, is_key
from enfold._compiler.native.code import refusal
from enfold._compiler.native.expansions import expansion_of

# The parameter that holds the body of each kind of call.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
_IDENTITIES = {
    *("copy", "copy_p", "device_put", "stop_gradient", "optimization_barrier", "name"),
    *("random_clone", "sharding_constraint", "pvary", "reshard", "mesh_cast"),
}


@dataclasses.dataclass(eq=False)
class Value:
    """An array of one instance. That of a constant is `known`; keys are then 64-bit words."""

    shape: Shape
    dtype: Any
    known: np.ndarray | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Op(NamedTuple):
    """One of JAX's primitives, with the bodies of a branch or a loop."""

    name: str
    inputs: list[Value]
    outputs: list[Value]
    params: dict[str, Any]
    regions: Sequence["Region"] = ()


class Region(NamedTuple):
    """A function that reads only its inputs and constants."""

    inputs: list[Value]
    ops: list[Op]
    outputs: list[Value]


def flatten(jaxpr: Any) -> Region:
    """The region that equals a jaxpr."""
    return _Flattener().region(jaxpr)


def _constant(value: Any, aval: Any) -> Value:
    if not is_key(value):
        return Value(aval.shape, aval.dtype, np.asarray(value, aval.dtype))
    with jax.ensure_compile_time_eval():
        words = np.array(jax.random.key_data(value), order="C")
    return Value(aval.shape, aval.dtype, words.view(np.uint64)[..., 0])


def _scan_counts(eqn: Any) -> dict[str, int]:
    if "num_carry" in eqn.params:
        return {}
    consts, carry, _ = eqn.params["ft_in"].update(eqn.invars).unpack()  # From JAX 0.11 on.
    return {"num_consts": len(consts), "num_carry": len(carry)}


class _Flattener:
    def __init__(self) -> None:
        self.traced: dict[Hashable, Any] = {}

    def region(self, jaxpr: Any) -> Region:
        invars = getattr(jaxpr, "jaxpr", jaxpr).invars
        inputs = [Value(var.aval.shape, var.aval.dtype) for var in invars]
        ops: list[Op] = []
        outputs = self.inline(jaxpr, inputs, ops)
        needed, kept = set(outputs), []
        for op in reversed(ops):
            if op.params.get("has_effects") or not needed.isdisjoint(op.outputs):
                needed.update(op.inputs)
                kept.append(op)
        return Region(inputs, kept[::-1], outputs)

    def inline(self, closed: Any, inputs: Sequence[Value], ops: list[Op]) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, const in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            values[var] = _constant(const, var.aval)

        def read(var: Any) -> Value:
            return _constant(var.val, var.aval) if isinstance(var, Literal) else values[var]

        for eqn in jaxpr.eqns:
            results = self.equation(eqn, list(map(read, eqn.invars)), ops)
            values.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def equation(self, eqn: Any, inputs: list[Value], ops: list[Op]) -> list[Value]:
        name, params = eqn.primitive.name, eqn.params
        if name in _IDENTITIES:
            return inputs
        if name in _CALLS:
            return self.inline(params[_CALLS[name]], inputs, ops)
        if name == "custom_linear_solve":
            matvec, vecmat, solve, transposed = params["const_lengths"]
            own = inputs[matvec + vecmat :]
            return self.inline(params["jaxprs"].solve, own[:solve] + own[solve + transposed :], ops)
        if name == "enfold_substitute":
            # For one instance the fast reset is a branch. The other fast versions are for XLA.
            if params["versions"].name == "reset":
                return self.inline(params["fast"], inputs, ops)
            return self.expand(eqn, params["versions"].plain, {}, inputs, ops)
        if name == "platform_index":
            index = next(i for i, x in enumerate(params["platforms"]) if x is None or "cpu" in x)
            return [_constant(index, eqn.outvars[0].aval)]
        if name == "cond" and inputs[0].known is not None:
            return self.inline(params["branches"][int(inputs[0].known)], inputs[1:], ops)
        if expansion := expansion_of(eqn):
            return self.expand(eqn, expansion, params, inputs, ops)

        bodies = {
            "cond": params.get("branches"),
            "while": [params.get("cond_jaxpr"), params.get("body_jaxpr")],
            "scan": [params.get("jaxpr")],
        }.get(name, ())
        params = params | {"has_effects": bool(eqn.effects)}
        params |= _scan_counts(eqn) if name == "scan" else {}
        outputs = [Value(var.aval.shape, var.aval.dtype) for var in eqn.outvars]
        ops.append(Op(name, inputs, outputs, params, list(map(self.region, bodies))))
        return outputs

    def expand(
        self,
        eqn: Any,
        function: Callable[..., Any],
        params: dict[str, Any],
        inputs: list[Value],
        ops: list[Op],
    ) -> list[Value]:
        types = tuple(jax.ShapeDtypeStruct(value.shape, value.dtype) for value in inputs)
        like = eqn.primitive, function, types, tuple(params.items())
        if like not in self.traced:
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
                self.traced[like] = jax.make_jaxpr(lambda *xs: function(*xs, **params))(*types)
        results = self.inline(self.traced[like], inputs, ops)
        for result, var in zip(results, eqn.outvars, strict=True):
            if (result.shape, result.dtype) != (var.aval.shape, var.aval.dtype):
                raise refusal(f"the operation {eqn.primitive.name} with a result of {var.aval}")
        return results
