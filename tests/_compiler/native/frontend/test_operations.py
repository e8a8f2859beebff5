"""Every primitive of `jax.lax` equals JAX's in a kernel, or the manual says that it is refused."""

import pathlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.lax import linalg

from enfold._compiler.native.cpu.kernel import start_kernel
from enfold._compiler.versions import enable_x64
from tests._compiler.native.compare import check, natively, normal
from tests._compiler.native.frontend import elements, operations  # noqa: F401  They add cases.
from tests._compiler.native.frontend.cases import CASES

MANUAL = pathlib.Path(__file__).parents[4] / "docs" / "native-operations.md"
TABLE = re.search(r"## Refused primitives\n(.*?)\n## ", MANUAL.read_text("utf-8"), re.S)[1]
LISTED = {name for row in re.findall(r"^\|.*", TABLE, re.M) for name in re.findall(r"`(\w+)`", row)}
# Further sizes and dtypes, of cases that are slow to compile.
LONG = re.compile(
    r"integers.*-(int16|uint32|int64)|random_numbers-.9,11.|factorisations.*-8|sorts.*-100"
    r"|orthogonal.*-.(1,1|3,3).|running_totals.*-40|reductions-.*-uint8|scatters.*-.3,4.-clip"
)
PRIMITIVES = {
    x.name
    for module in (lax, linalg)
    for name in dir(module)
    if name.endswith("_p") and isinstance(x := getattr(module, name), Primitive)
} - {"stage"}  # JAX applies it while it traces, so it is in no jaxpr.


def scatter_to_the_largest(x):
    traced = jax.make_jaxpr(lax.ge)(x[0, 0], x[0, 0]), jax.make_jaxpr(lax.add)(x[0, 0], x[0, 0])
    return lax.select_and_scatter_p.bind(
        *(x, x, x[0, 0]),
        **{"select_jaxpr": traced[0].jaxpr, "scatter_jaxpr": traced[1].jaxpr},
        **{"select_consts": (), "scatter_consts": (), "padding": ((0, 0), (0, 0))},
        **{"window_dimensions": (1, 1), "window_strides": (1, 1)},
    )


# Each takes a square matrix. "outer" is an axis round the batch.
USES = {
    "after_all": lambda x: lax.after_all(),
    "all_gather": lambda x: lax.all_gather(x, "outer"),
    "all_to_all": lambda x: lax.all_to_all(x, "outer", 0, 0),
    "approx_top_k": lambda x: lax.approx_max_k(x, 1),
    "axis_index": lambda x: lax.axis_index("outer"),
    "bessel_i1e": lax.bessel_i1e,
    "cholesky_update": lambda x: linalg.cholesky_update(x, x[0]),
    "complex": lambda x: lax.complex(x, x),
    "conj": lax.conj,
    "create_token": lambda x: lax.create_token(),
    "dce_sink": lambda x: lax.dce_sink(x),
    "eig": linalg.eig,
    "eigh": linalg.eigh,
    "fft": jnp.fft.rfft,
    "fma": lambda x: lax.fma(x, x, x),
    "hessenberg": linalg.hessenberg,
    "householder_product": lambda x: linalg.householder_product(x, x[0]),
    "imag": lambda x: lax.imag(x.astype("complex64")),
    "ormqr": lambda x: linalg.ormqr(x, x[0], x),
    "polygamma": lambda x: lax.polygamma(x, x),
    "ppermute": lambda x: lax.ppermute(x, "outer", [(0, 1), (1, 0)]),
    "ragged_all_to_all": lambda x: lax.ragged_all_to_all(
        x, x, *[x[0].astype(int)] * 4, axis_name="outer"
    ),
    "real": lambda x: lax.real(x.astype("complex64")),
    "reduce_window": lambda x: lax.reduce_window(x, 0.0, jnp.logaddexp, (2, 2), (1, 1), "VALID"),
    "rng_bit_generator": lambda x: lax.rng_bit_generator(x.ravel().astype("uint32"), (2,)),
    "rng_uniform": lambda x: lax.rng_uniform(x[0, 0], x[0, 1], (2,)),
    "schur": linalg.schur,
    "select_and_scatter": scatter_to_the_largest,
    "svd": linalg.svd,
    "tridiagonal": linalg.tridiagonal,
    "tridiagonal_solve": lambda x: linalg.tridiagonal_solve(x[0], x[1], x[0], x),
    "zeta": lambda x: lax.zeta(x, x),
}


def names_in(jaxpr):
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name
        for inner in jax.tree.leaves(eqn.params):
            yield from names_in(inner) if hasattr(inner, "eqns") else ()


@pytest.mark.parametrize(
    ("name", "every_width"),
    [
        *((name, False) for name in CASES if not LONG.fullmatch(name)),
        *(pytest.param(name, True, marks=pytest.mark.long) for name in CASES),
    ],
)
def test_a_kernel_gives_what_xla_gives(name, every_width):
    make, x64 = CASES[name]
    with enable_x64(x64):
        fn, args, how = make()
        check(fn, *args, **how, every_width=every_width)


def test_every_primitive_is_in_a_case_or_in_the_manuals_list():
    compared = set()
    for make, x64 in CASES.values():
        with enable_x64(x64):
            fn, args, _ = make()
            rows = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), args)
            compared.update(names_in(jax.make_jaxpr(fn)(*rows)))
    assert PRIMITIVES - compared == PRIMITIVES & LISTED
    assert set(USES) == LISTED


@pytest.mark.parametrize("name", sorted(LISTED & PRIMITIVES))
def test_what_the_manual_lists_is_refused_by_name(name):
    jaxpr = jax.make_jaxpr(USES[name], axis_env=[("outer", 2)])(normal(0, 2, 2))
    assert name in names_in(jaxpr)
    with pytest.raises(NotImplementedError, match=f"operation {name}|complex"):
        start_kernel(jaxpr, [1], {})()


def test_a_sum_over_an_axis_round_the_batch_is_refused():
    jaxpr = jax.make_jaxpr(lambda x: lax.psum(x, "outer"), axis_env=[("outer", 2)])(np.ones(2))
    with pytest.raises(NotImplementedError, match="psum over an axis outside the step"):
        start_kernel(jaxpr, [1], {})()


@pytest.mark.parametrize(
    ("fn", "named"),
    [
        (lambda x: lax.linalg.qr(jnp.outer(x, x), pivoting=True), "qr with pivoting"),
        (lambda x: x.astype(jnp.float8_e4m3fn), "float8_e4m3fn"),
        (lambda x: x.astype(jnp.int4), "int4"),
        (lambda x: x.astype(np.complex64), "complex64"),
        (lambda x: x.at[x.argmax()].apply(jnp.sin), "scatter with a function"),
        (lambda x: jnp.dot(x, x, precision="BF16_BF16_F32"), "precision BF16_BF16_F32"),
        (lambda x: jax.random.bits(jax.random.key(x.argmax(), impl="rbg")), "key<rbg>"),
    ],
)
def test_other_dtypes_and_rare_options_are_refused_by_name(fn, named):
    with pytest.raises(NotImplementedError, match=named):
        natively(fn, normal(0, 2, 3))


def test_powers_of_two_become_the_integers_that_xla_makes_of_them():
    check(lambda x: jnp.exp2(x).astype(int), np.arange(30.0))
    check(lambda x: jnp.exp2(x + jnp.arange(30.0)).astype(int), np.zeros(1))


def test_a_key_that_is_out_of_range_has_all_bits_set():
    def fn(key, i):
        return jax.random.key_data(jax.random.split(key).at[i].get(mode="fill"))

    keys, places = jax.random.split(jax.random.key(0)), np.array([1, 5])
    check(fn, keys, places)
    assert natively(fn, keys, places)[1].tolist() == [2**32 - 1] * 2
