"""Running a random program in a kernel, and each of its instances alone in XLA."""

import functools
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import is_key
from enfold._compiler.native.cpu import machine
from enfold._compiler.native.cpu.kernel import start_kernel
from enfold._compiler.native.frontend import flattening
from enfold._compiler.native.options import compiling
from enfold._compiler.versions import enable_x64
from enfold._runtime.calls import Call, Code
from tests._compiler.native.compare import (
    as_numpy,
    assert_alike,
    in_kernel,
    optimised,
    routine,
    without_keys,
)
from tests._compiler.native.fuzz.helpers import FOR_A_KERNEL, FOR_XLA, WITH_ROUTINES, noise, values


@mock.patch.object(flattening, "LONG_RESET", 0)
def compare(program, own, shared, groups, size, unread, options, x64, direct, derivative, apart):
    """Raise an error if the two differ.

    Args:
        program: What one instance does.
        own: The seed, dtype and shape of each argument that an instance has for itself.
        shared: Those of each argument that a group of instances shares.
        groups: The number of groups.
        size: The instances in a group.
        unread: The places of the results that nobody reads.
        options: The arguments of `compiling`.
        x64: Whether 64-bit types are on.
        direct: Whether Python calls the kernel, as in a bridge, with no XLA round it.
        derivative: "jvp" or "vjp" to compare that derivative of the program, or None.
        apart: Whether its resets and short chains are routines, and for some sizes all of it.
    """
    forms = WITH_ROUTINES if apart else FOR_A_KERNEL, FOR_XLA
    versions = [functools.partial(program, **how) for how in forms]
    if apart and size % 3 == 1:
        versions[0] = routine(versions[0])
    program, plain = (_derived(x, derivative) if derivative else x for x in versions)

    def read(results):
        return {i: x for i, x in enumerate(results) if i not in unread}

    def group(own, shared):
        return read(in_kernel(lambda *xs: program(*xs, *shared), *own))

    def alone(own, shared):
        return jax.tree.map(without_keys, read(plain(*own, *shared)))

    def draw(types, *batch):
        return [values(seed, dtype, batch + shape, len(batch)) for seed, dtype, shape in types]

    with enable_x64(x64):
        own, shared = draw(own, groups, size), draw(shared, groups)
        pairs = [
            ([_at(x, g, i) for x in own], [_at(x, g) for x in shared])
            for g, i in np.ndindex(groups, size)
        ]
        with compiling(**options):
            if direct:
                got = read(_call_directly(program, own, shared, pairs[0]))
            else:
                got = jax.tree.map(as_numpy, jax.jit(jax.vmap(group))(own, shared))
        try:
            _assert_equal(got, optimised(alone, quickly=True), pairs, derivative)
        except AssertionError:
            with jax.disable_jit():  # docs/native-operations.md has the cases where XLA is wrong.
                _assert_equal(got, alone, jax.tree.map(jnp.asarray, pairs), derivative)
            warnings.warn("JAX gives the kernel's result only without jit.", stacklevel=2)


def _derived(program, kind):
    """The program's derivative by its float arguments, in a fixed direction."""

    def floats(arrays):
        return {i: x for i, x in enumerate(arrays) if x.dtype == np.float32}

    def direction(arrays):
        return {i: noise(i, "float32", x.shape) for i, x in arrays.items()}

    def derived(*args):
        def of_floats(varied):
            return floats(program(*(varied.get(i, x) for i, x in enumerate(args))))

        if kind == "jvp":
            return jax.tree.leaves(jax.jvp(of_floats, [floats(args)], [direction(floats(args))]))
        results, pull_back = jax.vjp(of_floats, floats(args))
        return jax.tree.leaves([pull_back(direction(results)), results])

    return derived


def _call_directly(program, own, shared, example):
    """The first results are written over the instances' own arguments, as in a bridge."""
    jaxpr = jax.make_jaxpr(program)(*example[0], *example[1])
    groups, size = own[0].shape[:2]
    pairs = zip(jaxpr.in_avals[: len(own)], jaxpr.out_avals, strict=False)
    reused = {i: i for i, (a, b) in enumerate(pairs) if (a.shape, a.dtype) == (b.shape, b.dtype)}
    kernel = start_kernel(jaxpr, [1] * len(own) + [0] * len(shared), reused)()
    own, shared = ([np.array(as_numpy(x), order="C") for x in xs] for xs in (own, shared))
    types = jax.eval_shape(lambda xs: [*map(without_keys, xs)], jaxpr.out_avals)
    results = [
        own[i] if i in reused else np.zeros((groups, size, *x.shape), x.dtype)
        for i, x in enumerate(types)
    ]
    for g in range(groups):
        arrays = [x[g, ...] for x in (*own, *shared, *results)]
        Call(Code(kernel.code, kernel.scratch, kernel.lanes), machine.load, arrays, size).run()
    return results


def _assert_equal(got, reference, pairs, is_rounded):
    rows = [reference(*pair) for pair in pairs]
    for place, result in got.items():
        name, expected = f"result {place}", np.stack([row[place] for row in rows])
        result = result.reshape(len(rows), *result.shape[2:])
        if is_rounded:  # Where XLA's derivative is not finite, a kernel's may be.
            is_finite = np.isfinite(expected)
            largest = np.abs(expected[is_finite]).max(initial=1)
            result, expected = (np.where(is_finite, x / largest, 0) for x in (result, expected))
        assert_alike({name: result}, {name: expected}, 1e-4 if is_rounded else 0)


def _at(x, *index):
    """Indexing an array of keys would compile a program."""
    return jax.random.wrap_key_data(as_numpy(x)[index]) if is_key(x) else x[index]
