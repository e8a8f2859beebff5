"""From a jaxpr to a region: calls are inlined, expansions applied, and dead code is dropped."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from enfold._base import is_key
from enfold._compiler.native.frontend.expansions import expansion_of
from enfold._compiler.native.ir.code import refusal
from enfold._compiler.native.ir.program import Op, Region, Value, prune
from enfold._compiler.versions import RENAMED_CALLS, cpu_branch, scan_counts

# The parameter that holds the body of each kind of call.
_CALLS = {
    **RENAMED_CALLS,
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
_IDENTITIES = {
    *("copy", "copy_p", "device_put", "stop_gradient", "optimization_barrier", "name"),
    *("random_clone", "sharding_constraint", "pvary", "reshard", "mesh_cast"),
}
# The parameters that the rules read. Their text is part of a kernel's name, so no others are kept.
_PARAMETERS = {
    *("axes", "broadcast_dimensions", "dimension", "dimension_numbers", "dimensions", "fill_value"),
    *("length", "limit_indices", "mode", "out_dtype", "padding_config", "permutation", "reverse"),
    *("rounding_method", "slice_sizes", "start_indices", "strides"),
}


@functools.lru_cache(maxsize=1)  # The choice of backend and the kernel both need it.
def flatten(jaxpr: Any) -> Region:
    """The region that equals a jaxpr."""
    return prune(_Flattener().region(jaxpr, []))


def _constant(value: Any, aval: Any) -> Value:
    if not is_key(value):
        return Value(aval.shape, aval.dtype, np.asarray(value, aval.dtype))
    with jax.ensure_compile_time_eval():
        words = np.array(jax.random.key_data(value), order="C")
    return Value(aval.shape, aval.dtype, words.view(np.uint64)[..., 0])


def _check(eqn: Any) -> None:
    """Refuse what a rule of that name would get wrong."""
    name, params = eqn.primitive.name, eqn.params
    if eqn.effects:
        raise refusal(f"the operation {name}")
    if name == "scatter" and params["update_jaxpr"] is not None:
        raise refusal("the operation scatter with a function, as from x.at[i].apply")
    if name in ("random_bits", "random_split"):
        if not jax.config.values.get("jax_threefry_partitionable", True):
            raise refusal(f"the operation {name} with jax_threefry_partitionable off")
        if params.get("num_streams", 1) != 1:
            raise refusal(f"the operation {name} with several streams")


class _Flattener:
    def __init__(self) -> None:
        self.traced: dict[Hashable, Any] = {}

    def region(self, jaxpr: Any, outer: list[Value]) -> Region:
        """The jaxpr with these values as its first arguments."""
        invars = getattr(jaxpr, "jaxpr", jaxpr).invars[len(outer) :]
        inputs = [Value(var.aval.shape, var.aval.dtype) for var in invars]
        ops: list[Op] = []
        return Region(inputs, ops, self.inline(jaxpr, outer + inputs, ops))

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
                count = len(ops)
                results = self.inline(params["fast"], inputs, ops)
                for op in ops[count:]:
                    op.params.update({"is_reset": True} if op.name == "cond" else {})
                return results
            return self.expand(eqn, params["versions"].plain, {}, inputs, ops)
        if name == "enfold_instances":
            from enfold._compiler.native.call import run_plainly

            return self.expand(eqn, run_plainly, params, inputs, ops)
        if name == "platform_index":
            return [_constant(cpu_branch(eqn), eqn.outvars[0].aval)]
        if name == "cond" and inputs[0].known is not None:
            return self.inline(params["branches"][int(inputs[0].known)], inputs[1:], ops)
        if expansion := expansion_of(eqn):
            return self.expand(eqn, expansion, params, inputs, ops)

        kept, regions = {k: v for k, v in sorted(params.items()) if k in _PARAMETERS}, []
        if name == "cond":
            regions = [self.region(branch, inputs[1:]) for branch in params["branches"]]
            inputs = inputs[:1]
        elif name == "while":
            for side in ("cond", "body"):
                count = params[f"{side}_nconsts"]
                regions.append(self.region(params[f"{side}_jaxpr"], inputs[:count]))
                inputs = inputs[count:]
        elif name == "scan":
            count, kept["num_carry"] = scan_counts(eqn)
            regions, inputs = [self.region(params["jaxpr"], inputs[:count])], inputs[count:]
        else:
            _check(eqn)
        outputs = [Value(var.aval.shape, var.aval.dtype) for var in eqn.outvars]
        ops.append(Op(name, inputs, outputs, kept, regions))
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
