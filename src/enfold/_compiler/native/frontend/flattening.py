"""From a jaxpr to a region: calls are inlined, expansions applied, and dead code is dropped.

The region depends on the jaxpr alone, and on none of JAX's settings at the time.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from enfold._base import is_key
from enfold._compiler.native.frontend import parameters, sampling
from enfold._compiler.native.frontend.expansions import expansion_of
from enfold._compiler.native.ir.code import refusal
from enfold._compiler.native.ir.program import Op, Region, Value, all_ops, constant, prune
from enfold._compiler.settings import SUITE_RESET
from enfold._compiler.versions import RENAMED_CALLS, cpu_branch, enable_x64, scan_counts

# The parameter that holds the body of each kind of call.
_CALLS = {
    **RENAMED_CALLS,
    **dict.fromkeys(("closed_call", "eval_jaxpr", "custom_jvp_call"), "call_jaxpr"),
    "remat2": "jaxpr",
    "remat_opt": "fwd_jaxpr",
    "linear_call": "callee",
    "custom_vmap_call": "call",
}
_IDENTITIES = {
    *("copy", "copy_p", "device_put", "stop_gradient", "optimization_barrier", "name"),
    *("random_clone", "sharding_constraint", "pvary", "reshard", "mesh_cast"),
}
LONG_RESET = 3_000  # operations; a shorter one gains more from being optimised with its callers


@functools.lru_cache(maxsize=1)  # The choice of backend and the kernel both need it.
def flatten(jaxpr: Any) -> Region:
    """The region that equals a jaxpr. An operation in it may have no rule."""
    return prune(_Flattener().region(jaxpr, []))


def _constant(value: Any, aval: Any) -> Value:
    if not is_key(value):
        return Value(aval.shape, aval.dtype, np.asarray(value, aval.dtype))
    with jax.ensure_compile_time_eval():
        words = np.array(jax.random.key_data(value), order="C")
    return Value(aval.shape, aval.dtype, words.view(np.uint64)[..., 0])


def _like(variables: Sequence[Any]) -> list[Value]:
    return [Value(var.aval.shape, var.aval.dtype) for var in variables]


def _equations_in(eqn: Any) -> Iterator[Any]:
    """The equation, and those of the jaxprs in its parameters."""
    stack, seen = [eqn], set()
    while stack:
        yield (eqn := stack.pop())
        for x in jax.tree.leaves(eqn.params):
            if hasattr(x, "eqns") and id(x) not in seen:
                seen.add(id(x))
                stack += x.eqns


def _has_64_bits(eqn: Any) -> bool:
    """An equation does not record whether 64-bit types were on, but its types show it."""
    dtypes = {x.aval.dtype for own in _equations_in(eqn) for x in (*own.invars, *own.outvars)}
    return any(isinstance(x, np.dtype) and x.itemsize == 8 for x in dtypes)


class _Flattener:
    def __init__(self) -> None:
        self.traced: dict[Hashable, Any] = {}
        self.constants: dict[Hashable, Value] = {}

    def region(self, jaxpr: Any, outer: list[Value]) -> Region:
        """The jaxpr with these values as its first arguments."""
        inputs = _like(getattr(jaxpr, "jaxpr", jaxpr).invars[len(outer) :])
        ops: list[Op] = []
        return Region(inputs, ops, self.inline(jaxpr, outer + inputs, ops))

    def constant(self, value: Any, aval: Any) -> Value:
        """Each is converted, and later read, only once. The jaxprs keep its id from reuse."""
        if (key := (id(value), aval.dtype)) not in self.constants:
            self.constants[key] = _constant(value, aval)
        return self.constants[key]

    def inline(self, closed: Any, inputs: Sequence[Value], ops: list[Op]) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, const in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            values[var] = self.constant(const, var.aval)

        def read(xs: Sequence[Any]) -> list[Value]:
            return [self.constant(x.val, x.aval) if type(x) is Literal else values[x] for x in xs]

        for eqn in jaxpr.eqns:
            values.update(zip(eqn.outvars, self.equation(eqn, read(eqn.invars), ops), strict=True))
        return read(jaxpr.outvars)

    def equation(self, eqn: Any, inputs: list[Value], ops: list[Op]) -> list[Value]:
        name, params = eqn.primitive.name, eqn.params
        if name in _IDENTITIES:
            return inputs
        if name in _CALLS and params.get("name") == SUITE_RESET:
            return self.apart(params[_CALLS[name]], inputs, ops)
        if name in _CALLS:
            return self.inline(params[_CALLS[name]], inputs, ops)
        if name == "custom_linear_solve":
            matvec, vecmat, solve, transposed = params["const_lengths"]
            own = inputs[matvec + vecmat :]
            return self.inline(params["jaxprs"].solve, own[:solve] + own[solve + transposed :], ops)
        if name == "enfold_substitute":  # For one instance, the fast reset is a branch.
            count = len(ops)
            results = self.inline(params["fast"], inputs, ops)
            for op in ops[count:]:
                if op.name == "cond":
                    op.params["is_reset"] = True
            return results
        if name == "enfold_instances":
            if not params["batch"].shape:
                return self.inline(params["jaxpr"], inputs, ops)
            return self.expand(eqn, eqn.primitive.impl, params, inputs, ops)
        if name == "platform_index":
            return [_constant(cpu_branch(eqn), eqn.outvars[0].aval)]
        if name == "cond" and inputs[0].known is not None:
            return self.inline(params["branches"][int(inputs[0].known)], inputs[1:], ops)
        if params and (rest := parameters.unhonoured(eqn)):
            name = f"{name} with {rest}"  # No rule has this name, so it is refused if it is used.
        elif expansion := expansion_of(eqn):
            return self.expand(eqn, expansion, parameters.for_expansion(eqn), inputs, ops)

        kept, regions = parameters.for_rule(eqn), []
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
        elif eqn.effects:
            raise refusal(f"the operation {name}")
        ops.append(Op(name, inputs, outputs := _like(eqn.outvars), kept, regions))
        return outputs

    def apart(self, jaxpr: Any, inputs: list[Value], ops: list[Op]) -> list[Value]:
        """`init`, `reset` and the auto-reset all call this, so a long one is compiled only once."""
        body = self.region(jaxpr, inputs)
        if sum(1 for _ in all_ops(body)) < LONG_RESET:
            ops += body.ops
            return body.outputs
        outputs = [x.fresh() for x in body.outputs]
        ops.append(Op("cond", [constant(0, np.int32)], outputs, {"is_apart": True}, [body]))
        return outputs

    def expand(
        self,
        eqn: Any,
        function: Callable[..., Any],
        params: dict[str, Any],
        inputs: list[Value],
        ops: list[Op],
    ) -> list[Value]:
        types = tuple((x.shape, x.dtype) for x in inputs)
        is_partitionable = sampling.is_partitionable(eqn)
        like = eqn.primitive, function, types, tuple(params.items()), is_partitionable
        if like not in self.traced:
            with (
                enable_x64(_has_64_bits(eqn)),
                jax.threefry_partitionable(is_partitionable),
                jax.numpy_dtype_promotion("standard"),
                jax.numpy_rank_promotion("allow"),
                jax.default_matmul_precision(None),
                jax.disable_jit(False),
            ):
                args = [jax.ShapeDtypeStruct(*x) for x in types]
                self.traced[like] = jax.make_jaxpr(lambda *xs: function(*xs, **params))(*args)
        results = self.inline(self.traced[like], inputs, ops)
        for result, var in zip(results, eqn.outvars, strict=True):
            if (result.shape, result.dtype) != (var.aval.shape, var.aval.dtype):
                raise refusal(f"the operation {eqn.primitive.name} with a result of {var.aval}")
        return results
