"""A kernel follows the settings under which each equation was traced, and no others."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import ClosedJaxpr

from enfold._compiler.native.cpu.kernel import start_kernel
from enfold._compiler.native.frontend.flattening import flatten
from enfold._compiler.native.ir.program import describe
from enfold._compiler.versions import enable_x64
from tests._compiler.native.compare import check, natively, normal

KEYS = jax.random.split(jax.random.key(0), 5)


def draws(key):
    bits = [jax.random.bits(key, (3, 11), dtype) for dtype in (np.uint8, np.uint32)]
    keys = jax.random.split(key, 3)
    return bits, keys, jax.vmap(jax.random.uniform)(keys), jax.random.bits(key, (0,))


def test_the_older_layout_of_random_numbers_in_a_part_of_the_step():
    def fn(key):
        with jax.threefry_partitionable(False):
            older = draws(key), jax.random.gamma(key, 2.0)
        return older, draws(key)

    check(fn, KEYS, quickly=True)


def test_a_change_of_the_layout_gives_another_kernel():
    results = []
    for is_on in (True, False):
        with jax.threefry_partitionable(is_on):
            results.append(natively(lambda key: jax.random.bits(key, (3,)), KEYS))
            np.testing.assert_array_equal(results[-1][0], jax.random.bits(KEYS[0], (3,)))
    assert (results[0] != results[1]).all()


def test_64_bits_in_a_part_of_the_step():
    def fn(x):
        with enable_x64(True):
            wide = x.astype(np.float64) * 2**-30 + 1
            ones, halve = jnp.ones_like(wide), lambda y: y / 2
            results = [wide @ ones - len(x), jnp.cumsum(wide - 1), jnp.sort(wide) - 1]
            results = [result * 2**30 for result in results]
            results += [jnp.isfinite(wide * 1e300), jnp.sign(wide - 1), wide.argmax()]
            results += [jnp.clip(wide, 1, 2) > 1, (wide**3 - 1) * 2**30]
            results.append(jax.vmap(lambda y: lax.while_loop(lambda y: y > 1, halve, y))(wide))
            return [result.astype(np.float32) for result in results]

    x = normal(0, 3, 40)
    for got, expected in zip(
        natively(fn, x), jax.tree.map(lambda *xs: xs, *map(fn, x)), strict=True
    ):
        np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize(
    "setting",
    [
        lambda: enable_x64(True),
        lambda: jax.threefry_partitionable(False),
        lambda: jax.default_matmul_precision("BF16_BF16_F32"),
        lambda: jax.numpy_rank_promotion("raise"),
        lambda: jax.numpy_dtype_promotion("strict"),
        lambda: jax.default_prng_impl("rbg"),
        jax.disable_jit,
    ],
)
def test_the_settings_at_the_time_of_compiling_change_nothing(setting):
    def fn(key, a):
        return jax.random.gamma(key, a[0]), jnp.linalg.cholesky(a @ a.T), jnp.argsort(a), a.cumsum()

    jaxpr = jax.make_jaxpr(fn)(KEYS[0], normal(0, 5, 5))
    expected = describe(flatten(jaxpr))
    with setting():
        assert describe(flatten(ClosedJaxpr(jaxpr.jaxpr, jaxpr.consts))) == expected


def test_an_equation_carries_no_other_setting_that_changes_values():
    """If a new JAX adds one, `flattening.py` must honour it, or it belongs in this list."""
    others = "compute_type|compute_on|mesh|xla_metadata|collectives|partitioning|pallas|allow_f16"
    carried = re.findall(r"(?:Context\(|, )(\w+)=", repr(jax.make_jaxpr(jnp.sin)(0.0).eqns[0].ctx))
    unknown = [name for name in carried if not re.search(f"{others}|axis_types|layout", name)]
    assert [name.removeprefix("jax_") for name in unknown] == ["threefry_partitionable"]


def total(x):
    return lax.scan(lambda before, cell: (before + cell, None), x[0], x)


@pytest.mark.parametrize("fn", [lax.sin, lax.cumsum, total])
def test_a_parameter_that_a_later_jax_may_add_is_refused_unless_it_is_unset(fn):
    def with_parameter(value):
        traced = jax.make_jaxpr(fn)(np.ones(3, np.float32))
        *others, last = traced.eqns
        eqns = [*others, last.replace(params={**last.params, "exclusive": value})]
        return ClosedJaxpr(traced.jaxpr.replace(eqns=eqns), traced.consts)

    assert start_kernel(with_parameter(None), [1], {})().code
    with pytest.raises(NotImplementedError, match="with the parameter exclusive"):
        start_kernel(with_parameter(True), [1], {})()


def test_an_operation_with_no_rule_does_no_harm_if_nothing_reads_it():
    check(lambda x: (x + 1, jnp.fft.fft(x), x.at[0].apply(jnp.sin))[0], normal(0, 2, 4))
