"""Telling whether a step ended an episode only because a counter reached a threshold."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax

from enfold._base import PyTree
from enfold._compiler.reading import cautiously
from enfold._compiler.versions import JIT_NAMES

_COMPARISONS = ("eq", "ne", "ge", "gt", "le", "lt")
_SHIFTS = ("add", "sub", "convert_element_type", "stop_gradient", "copy", "reshape", "squeeze")


class _Value(NamedTuple):
    now: Any
    before: Any = None  # had the clock been one step behind; None if that changes nothing
    kind: Literal["fixed", "clock", "other"] = "other"


@cautiously(None)
def with_clock_behind(
    fn: Callable[..., PyTree], args: PyTree, is_clock: PyTree
) -> tuple[PyTree, PyTree] | None:
    """`fn(*args)`, and its result if every test of a clock against a constant saw the tick before.

    Whatever else is computed from a clock, such as the phase of a moving wall, stays as it is.
    `is_clock` has a Boolean for each leaf of `args`.
    """
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    pairs = zip(jax.tree.leaves(args), jax.tree.leaves(is_clock), strict=True)
    values = [_Value(x, x - 1, "clock") if clock else _Value(x) for x, clock in pairs]
    results = _evaluate(traced, values)
    now, before = [x.now for x in results], list(map(_behind, results))
    return tuple(jax.tree.unflatten(jax.tree.structure(shapes), x) for x in (now, before))


def _behind(value: _Value) -> Any:
    return value.now if value.before is None or value.kind == "clock" else value.before


def _evaluate(closed: Any, args: list[_Value]) -> list[_Value]:
    jaxpr = closed.jaxpr
    known = {
        v: _Value(x, kind="fixed") for v, x in zip(jaxpr.constvars, closed.consts, strict=True)
    }
    known |= dict(zip(jaxpr.invars, args, strict=True))

    def read(var: Any) -> _Value:
        return _Value(var.val, kind="fixed") if hasattr(var, "val") else known[var]

    for eqn in jaxpr.eqns:
        inputs = list(map(read, eqn.invars))
        kinds = sorted(x.kind for x in inputs)
        if eqn.primitive.name in JIT_NAMES and "clock" in kinds:
            outputs = _evaluate(eqn.params["jaxpr"], inputs)
        else:
            outputs = _apply(jaxpr, eqn, inputs, kinds)
        known.update(zip(eqn.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(jaxpr: Any, eqn: Any, inputs: list[_Value], kinds: list[Any]) -> list[_Value]:
    def run(pick: Callable[[_Value], Any]) -> list[Any]:
        pairs = zip(eqn.invars, inputs, strict=True)
        given = {var: pick(value) for var, value in pairs if not hasattr(var, "val")}
        alone = jaxpr.replace(constvars=[], invars=list(given), eqns=[eqn], outvars=eqn.outvars)
        return jax.core.eval_jaxpr(alone, [], *given.values())

    name, now = eqn.primitive.name, run(lambda x: x.now)
    if kinds in (["clock"], ["clock", "fixed"]) and name in _SHIFTS + _COMPARISONS:
        [before] = run(lambda x: x.now if x.before is None else x.before)
        return [_Value(now[0], before, "clock" if name in _SHIFTS else "other")]
    if any(_behind(x) is not x.now for x in inputs) and not eqn.effects:
        return list(map(_Value, now, run(_behind)))
    return [_Value(x, kind="fixed" if set(kinds) <= {"fixed"} else "other") for x in now]
