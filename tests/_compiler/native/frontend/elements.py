"""A case for each family of operations on single elements, and on keys."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests._compiler.native.compare import draw, normal, places
from tests._compiler.native.frontend.cases import (
    COMPARISONS,
    FLOATS,
    INTEGERS,
    KEY,
    SHAPES,
    by_name,
    case,
    cases,
)


@cases(dtype=INTEGERS, x64=True)
def integers_overflow_divide_by_zero_and_shift_too_far_as_in_jax(dtype):
    def fn(a, b, c):
        binary = "add sub mul mulhi div rem bitwise_and bitwise_or bitwise_xor shift_left "
        binary += f"shift_right_logical shift_right_arithmetic {COMPARISONS}"
        unary = "neg sign bitwise_not population_count clz square one_minus_square"
        limits = np.iinfo(dtype)
        known = jnp.asarray([limits.min, limits.max, 0], dtype)
        folded = by_name("add sub mul lt", known, known[::-1])
        others = jnp.abs(a), a**3, lax.clamp(a, b, c), a // 3, a % 5, folded
        return by_name(binary, a, b), by_name(unary, a), others

    return case(fn, *(draw(seed, dtype, 500) for seed in range(3)))


@cases(dtype=FLOATS, x64=True)
def floats_with_nan_and_infinity(dtype):
    def fn(a, b, c):
        unary = "neg abs sign floor ceil round sqrt rsqrt cbrt square is_finite exp expm1 log "
        unary += "log1p tanh logistic asin acos atan asinh acosh atanh erf erfc"
        usual = jnp.clip(a, -9, 9)
        periodic = by_name("sin cos tan sinh cosh exp2", usual), lax.lgamma(jnp.abs(usual))
        others = jnp.round(a), usual**-2, a**0, usual**5, lax.clamp(a, b, c), a / 3
        binary = by_name(f"add sub mul div rem atan2 {COMPARISONS}", a, b)
        return by_name(unary, a), binary, periodic, others, lax.pow(usual, jnp.clip(b, -3, 3))

    tolerance = {2: 4e-2, 4: 1e-5, 8: 1e-12}[np.dtype(dtype).itemsize]
    return case(fn, *(draw(seed, dtype, 500) for seed in range(3)), tolerance=tolerance)


@cases(dtype=[jnp.bfloat16, np.float32])
def functions_of_base_two_and_of_half_turns(dtype):
    def fn(a, b, c):
        usual = jnp.clip(a, -9, 9)
        unary = "log2 log2p1 sinpi cospi tanpi asinpi acospi atanpi"
        sums = by_name("fmuladd", usual, usual, c), by_name("polynomial", usual / 9, [1, 2, b])
        others = by_name("exp2m1 one_minus_square", usual), by_name("atan2pi", a, b)
        return by_name(unary, a), jnp.log2(a), sums, others

    tolerance = 2e-2 if dtype is jnp.bfloat16 else 1e-5
    return case(fn, *(draw(seed, dtype, 500) for seed in range(3)), tolerance=tolerance)


@cases()
def incomplete_gamma_and_beta_functions():
    def fn(a, b, x):
        gammas = by_name("igamma igammac", a, b)
        return gammas, lax.betainc(a, b, x), lax.bessel_i0e(a - b)

    grid = np.meshgrid([0, 0.3, 1, 12, -1, np.nan], [0, 0.5, 9, np.inf], [0, 0.2, 0.9, 1, 2])
    return case(fn, *(np.float32(x).ravel() for x in grid), tolerance=1e-4)


@cases(dtype=[np.float32, np.float64], x64=True)
def derivatives_of_gamma_functions_and_of_draws(dtype):
    def fn(x, a, key):
        draws = jax.grad(lambda a: jax.random.gamma(key, a, dtype=dtype))(a)
        return jax.grad(lax.lgamma)(x), lax.igamma_grad_a(a, jnp.abs(x) + 0.1), draws

    x = np.array([-1, -3, -0.25, -7.6, 1e-3, 0.49, 0.5, 1, 1.5, 6, 50, 1e6, np.nan], dtype)
    sizes, keys = np.resize(dtype([0.3, 1, 2.5, 9]), len(x)), jax.random.split(KEY, len(x))
    return case(fn, x, sizes, keys, tolerance=1e-4 if dtype is np.float32 else 1e-10, quickly=True)


@cases(dtype=FLOATS, x64=True)
def fewer_bits_and_the_total_order_of_floats(dtype):
    def fn(a, b):
        fewer = [
            lax.reduce_precision(a / 4**n, *x) for n in (0, 1) for x in [(3, 2), (5, 1), (8, 7)]
        ]
        return fewer, [p.bind(a, b) for p in (lax.eq_to_p, lax.le_to_p, lax.lt_to_p)]

    return case(fn, draw(0, dtype, 500), draw(1, dtype, 500), tolerance=0)


@cases()
def booleans_and_choices_among_several():
    def fn(a, b, which, x):
        logic = by_name(f"bitwise_and bitwise_or bitwise_xor {COMPARISONS}", a, b), ~a
        return logic, lax.select_n(which % 3, x, x + 1, x * 2), lax.nextafter(x, x + 1) - x

    return case(
        fn, draw(0, bool, 50), draw(1, bool, 50), places(2, 9, 50), normal(3, 50), tolerance=0
    )


@cases(dtype=[np.float32, np.float64], x64=True)
def the_inverse_error_function_out_to_its_tails(dtype):
    tails = 1 - np.logspace(-7, -1, 30)
    x = np.concatenate([np.linspace(-1, 1, 201), tails, -tails, np.logspace(-30, -2, 9), [2]])
    x = x.astype(dtype)
    return case(lambda x: (lax.erf_inv(x), lax.erf_inv(x) / x), x, tolerance=2e-5)


@cases(x64=True)
def every_conversion():
    dtypes = [bool, *INTEGERS, *FLOATS]
    arrays = [draw(seed, dtype, 200) for seed, dtype in enumerate(dtypes)]
    return case(lambda xs: [[x.astype(dtype) for dtype in dtypes] for x in xs], arrays, tolerance=0)


@cases(x64=True)
def negative_integers_through_wider_unsigned_ones_to_floats():
    def fn(xs):
        unsigned = [
            x.astype(dtype) for x in xs for dtype in ("uint8", "uint16", "uint32", "uint64")
        ]
        return [x.astype(dtype) for x in unsigned for dtype in (np.float32, np.float64)]

    signed = [draw(0, dtype, 9, 8) for dtype in (np.int8, np.int16, np.int32)]
    return case(fn, [*signed, -draw(1, bool, 9, 8).astype(np.int8)], tolerance=0)


@cases(shape=SHAPES)
def bit_casts_between_widths(shape):
    def fn(x):
        parts = lax.bitcast_convert_type(x, jnp.uint8)
        return parts, lax.bitcast_convert_type(parts[..., ::-1], jnp.int32), x.view(jnp.uint32)

    return case(fn, normal(0, 4, *shape))


@cases(shape=SHAPES)
def random_numbers(shape):
    def fn(key, seed):
        keys, random = jax.random.split(key, shape), jax.random
        return (
            [keys, random.fold_in(key, seed), random.key(seed), random.split(random.PRNGKey(seed))],
            [random.bits(key, shape, dtype) for dtype in (jnp.uint8, jnp.uint16, jnp.uint32)],
            [random.randint(key, shape, -5, 99), keys[seed, 1], keys[0] == key],
            [random.choice(key, 200, shape, p=random.uniform(key, (200,))), random.bits(KEY)],
            [jax.vmap(functools.partial(random.uniform, shape=shape))(keys[0])],
        )

    return case(fn, jax.random.split(KEY, 8), draw(0, np.int32, 8), quickly=True)


@cases(x64=True)
def random_numbers_of_64_bits():
    def fn(seed):
        return jax.random.bits(jax.random.key(seed), (3,)), jax.random.uniform(KEY, (40,))

    return case(fn, draw(0, np.int64, 20), tolerance=0)
