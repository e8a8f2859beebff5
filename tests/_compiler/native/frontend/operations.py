"""A case for each family of operations. Small arrays live in registers, and large ones do not."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests._compiler.native.compare import draw, normal, places

INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float16, jnp.bfloat16, np.float32, np.float64]
SHAPES = [(3, 4), (9, 11)]
COMPARISONS = "eq ne lt le gt ge max min"
KEY = jax.random.key(7)
CASES = {}


def by_name(names, *args):
    """Those of the functions that this version of JAX has."""
    return {name: getattr(lax, name)(*args) for name in names.split() if hasattr(lax, name)}


def cases(x64=False, **grid):
    """Add a case to `CASES` for each combination of the arguments."""

    def register(make):
        for values in itertools.product(*grid.values()):
            labels = (str(getattr(x, "__name__", x)).replace(" ", "") for x in values)
            chosen = dict(zip(grid, values, strict=True))
            CASES["-".join([make.__name__, *labels])] = functools.partial(make, **chosen), x64

    return register


def case(fn, *args, **how):
    """The arguments of `check`."""
    return fn, args, how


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

    x = np.array([0, -1, -3, -0.25, -7.6, 1e-3, 0.49, 0.5, 1, 1.5, 6, 50, 1e6, np.nan], dtype)
    sizes, keys = np.resize(dtype([0.3, 1, 2.5, 9]), len(x)), jax.random.split(KEY, len(x))
    return case(fn, x, sizes, keys, tolerance=1e-4 if dtype is np.float32 else 1e-10, quickly=True)


@cases(padding=["SAME", "VALID"])
def derivatives_of_windows_with_ties_and_infinities(padding):
    def fn(x, weights):
        def largest(x, *dilations):
            return lax.reduce_window(x, -np.inf, lax.max, (2, 3), (1, 2), padding, *dilations)

        def least(x):
            return lax.reduce_window(x, np.inf, lax.min, (3, 2), (2, 2), padding)

        # Forward, XLA may take the tangent of any of the best, so these have no ties.
        forward = jax.jvp(lambda x: (largest(x, (2, 1), (1, 2)), least(x)), [weights], [weights**2])
        backward = [jax.vjp(pool, x)[1](pool(weights)) for pool in (largest, least)]
        return forward, backward

    x = np.round(normal(0, 9, 6, 7))
    x[0, :4], x[1, :4] = -np.inf, np.inf
    return case(fn, x, normal(1, 9, 6, 7))


@cases(dtype=FLOATS, x64=True)
def fewer_bits_and_the_total_order_of_floats(dtype):
    def fn(a, b):
        fewer = [
            lax.reduce_precision(a / 4**n, *x) for n in (0, 1) for x in [(3, 2), (5, 1), (8, 7)]
        ]
        return fewer, [p.bind(a, b) for p in (lax.eq_to_p, lax.le_to_p, lax.lt_to_p)]

    return case(fn, draw(0, dtype, 500), draw(1, dtype, 500), tolerance=0)


@cases()
def loops_branches_and_operations_that_change_nothing():
    def fn(x, n):
        halve = lambda v: lax.while_loop(lambda v: abs(v) > 0.1, lambda v: v / 2, v)  # noqa: E731
        backwards = lax.scan(lambda c, row: (c + row, c), x[0], x, reverse=True)
        never = lax.scan(lambda c, row: (c + row, c), x[0], x[:0])
        mesh = jax.sharding.Mesh(jax.devices()[:1], ("x",))
        return (
            [jax.vmap(halve)(x), backwards, never, lax.fori_loop(0, n, lambda i, c: c + i, 0)],
            [lax.switch(n, [jnp.sin, jnp.abs, jnp.flip], x), jnp.copy(x), jax.device_put(x)],
            [
                lax.stop_gradient_p.bind(x),
                lax.optimization_barrier(x),
            ],
            [
                lax.with_sharding_constraint(
                    x, jax.NamedSharding(mesh, jax.sharding.PartitionSpec())
                )
            ],
        )

    return case(fn, normal(0, 9, 40), places(1, 5, 9))


@cases(shape=SHAPES)
def reductions_by_a_function_and_over_a_named_axis(shape):
    def larger(a, b):
        return jax.tree.map(functools.partial(jnp.where, a[0] >= b[0]), a, b)

    def fn(x, n):
        own = [lax.reduce((x, n), (-np.inf, 0), larger, axes) for axes in ([0], [1], [1, 0])]
        named = jax.vmap(lambda row: by_name("psum pmax pmin all_gather", row, "i"), axis_name="i")
        return own, lax.reduce(n[:0], 1, lambda a, b: a * b | a, [0]), named(n)

    return case(fn, normal(0, 4, *shape), draw(1, np.int32, 4, *shape))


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


@cases(shape=SHAPES)
def bit_casts_between_widths(shape):
    def fn(x):
        parts = lax.bitcast_convert_type(x, jnp.uint8)
        return parts, lax.bitcast_convert_type(parts[..., ::-1], jnp.int32), x.view(jnp.uint32)

    return case(fn, normal(0, 4, *shape))


@cases(shape=SHAPES)
def layout(shape):
    def fn(x, y):
        turned, ramp = x.T + 1, np.arange(x.size).reshape(shape)
        return (
            [turned.reshape(-1), x[None, :, None], x[::-1, ::2], lax.reshape(x, (x.size,), (1, 0))],
            [lax.broadcast_in_dim(z, (*shape[::-1], n), (1, 0)) for z in (x, ramp) for n in (1, 2)],
            [jnp.concatenate([x, y[:1], x[:0]]), jnp.stack([x, y], 1), jnp.unstack(x, axis=1)],
            [jnp.split(x, [1, 1], 1), jnp.tile(x, (2, 3)), x[:, :1] * y[:1], jnp.roll(x, 2, 1)],
            [lax.pad(x, y[0, 0], c) for c in ([(1, 2, 0), (-1, 3, 2)], [(-1, -1, 1), (0, 0, 0)])],
            [lax.pad(x[:0], 7.0, [(1, 1, 0), (0, 0, 0)]), jnp.indices(shape), x[:0] + y[:0]],
        )

    return case(fn, normal(0, 4, *shape), normal(1, 4, *shape))


@cases(shape=SHAPES)
def slices_and_gathers_out_of_range(shape):
    def fn(x, i, j, many):
        gathers = [
            [x.at[index].get(mode=mode) for index in (many, (many, j), (slice(None), many))]
            for mode in ("clip", "fill")
        ]
        return (
            [gathers, x[i], (x * 2)[i, j], x[many[:0]], x[many.astype(jnp.uint8)]],
            [lax.dynamic_slice(x, (i, j), (2, 3)), lax.dynamic_update_slice(x, -x[:2, :3], (i, j))],
            [jnp.take_along_axis(x, many[: len(x), None], 1), jnp.arange(5.0)[many]],
            [jnp.take(x > 0, many), jnp.take(x.astype(jnp.int8), many)],
        )

    return case(fn, normal(0, 40, *shape), places(1, 4, 40), places(2, 4, 40), places(3, 9, 40, 40))


@cases(shape=SHAPES, mode=["drop", "clip"])
def scatters_out_of_range_and_to_one_place_twice(shape, mode):
    def fn(x, i, many):
        updates = {}
        for name in ("set", "add", "subtract", "multiply", "min", "max"):
            at = [x.at[i], x.at[many, many[::-1]], x.at[:, many[:3]], x.at[many[:0]]]
            values = [x[0], many.astype(x.dtype), x[:, :3], 1]
            updates[name] = [
                getattr(a, name)(v, mode=mode) for a, v in zip(at, values, strict=True)
            ]
        each_row = jax.vmap(lambda row, j: row.at[j].set(0, mode=mode))(x, many[: len(x)])
        return updates, each_row, (x > 0).at[i].max(True), x.at[99].set(0, mode=mode)

    return case(fn, draw(0, np.int32, 30, *shape), places(1, 4, 30), places(2, 9, 30, 40))


@cases(shape=[(3, 4), (5, 37), (0, 3)], dtype=[np.int32, np.uint8, bool, np.float32])
def reductions(shape, dtype):
    names = {bool: "and or xor max min", np.float32: "sum prod max min"}
    names = names.get(dtype, "sum prod max min and or xor").split()

    def fn(x):
        axes = [(0,), (1,), (0, 1)] if x.size else [(1,)]
        results = [getattr(lax, f"reduce_{name}")(x, axis) for name in names for axis in axes]
        return results, jnp.sum(x, 0), jnp.argmax(x, 1), jnp.argmin(x.T, 0)

    x = draw(0, dtype, 12, *shape)
    if dtype is np.float32:
        x = np.concatenate([np.where(abs(x) < 9, x / 4, np.nan)[:2], normal(0, 10, *shape) / 2])
    return case(fn, x)


@cases(length=[0, 1, 7, 40, 300])
def running_totals_and_those_of_floats_to_the_bit(length):
    def fn(x, n):
        names = "cumsum cumprod cummax cummin"
        backwards = [getattr(lax, name)(n, 1, reverse=True) for name in names.split()]
        return by_name(names, n, 1), backwards, jnp.cumsum(x[0])

    return case(fn, normal(0, 3, 2, length), draw(1, np.int32, 3, 2, length), tolerance=0)


@cases(length=[7, 40])
def running_logarithms_of_sums(length):
    x = normal(0, 3, 2, length)
    return case(lambda x: lax.cumlogsumexp(x, 1), np.where(x < -1, -np.inf, x))


@cases(length=[0, 5, 100, 133])
def sorts_are_stable_and_put_nan_last(length):
    def fn(x, n):
        two_keys = lax.sort((n % 3, x, n), num_keys=2)
        best = lax.top_k(jnp.nan_to_num(x) + 1, min(length, 3)), lax.top_k(n, min(length, 2))
        found = jnp.searchsorted(jnp.sort(x[0]), x[1]), jnp.searchsorted(x[0, :1], x[1], "right")
        return jnp.argsort(x), jnp.sort(n, 0), two_keys, best, found

    return case(fn, draw(0, np.float32, 4, 2, length), draw(1, np.int32, 4, 2, length))


@cases(shape=SHAPES)
def products(shape):
    def fn(x, y, n):
        batched = jnp.einsum("ij,ik->ikj", x, y), jnp.einsum("ij,ij->j", x, y)
        narrow = jnp.dot(n, n.T), jnp.dot(n, n.T, preferred_element_type=jnp.int32), (n > 0) @ n.T
        return x @ y.T, x[0] @ y[0], x[:, :0] @ y[:0], batched, narrow, (n > 0) @ (n > 9).T

    return case(fn, normal(0, 4, *shape), normal(1, 4, *shape), draw(2, np.int8, 4, *shape))


@cases()
def convolutions_and_windows():
    def fn(x, w):
        conv = functools.partial(lax.conv_general_dilated, x)
        return [
            conv(w, (1, 2), "SAME", feature_group_count=2),
            conv(jnp.tile(w, (1, 2, 1, 1)), (1, 1), [(1, 0), (0, 2)], (2, 1), (1, 2), None, 1, 2),
            jax.scipy.signal.convolve2d(x[0, 0], w[0, 0], mode="same"),
            lax.reduce_window(x[0], 0.0, lax.add, (1, 2, 3), (1, 1, 2), "SAME"),
            lax.reduce_window(x[0], -jnp.inf, lax.max, (2, 2, 2), (2, 2, 2), "SAME"),
            lax.reduce_window(x[0], jnp.inf, lax.min, (1, 9, 2), (1, 1, 1), "VALID"),
        ]

    return case(fn, normal(0, 2, 2, 4, 5, 6), normal(1, 2, 2, 2, 2, 3))


@cases()
def convolutions_and_windows_of_many_places():
    def fn(x, w):
        spread = {"base_dilation": (1, 2), "window_dilation": (2, 1)}
        return [
            lax.conv_general_dilated(x, w, (2, 1), "SAME", None, (1, 2), feature_group_count=2),
            lax.reduce_window(x[0, 0], 0.0, lax.add, (5, 7), (1, 3), [(2, 1), (0, 3)], **spread),
            lax.reduce_window(x[0], -jnp.inf, lax.max, (2, 6, 6), (1, 2, 2), "SAME"),
            lax.reduce_window(jnp.tile(x[0, 0], (6, 4)), 0.0, lax.add, (50, 47), (2, 1), "VALID")
            / 99,
        ]

    return case(fn, normal(0, 2, 1, 4, 9, 12), normal(1, 2, 2, 2, 6, 5))


@cases(shape=[(1, 1), (3, 3), (8, 5), (2, 4), (0, 2)])
def orthogonal_factors_and_pivots(shape):
    def fn(a, c):
        empty = lax.linalg.lu(a[:0]), jnp.linalg.cholesky(c[:0, :0])
        order = lax.linalg.lu_pivots_to_permutation(lax.linalg.lu(a)[1], len(a))
        product = lax.linalg.symmetric_product(a, c, alpha=2.0, beta=0.5, symmetrize_output=True)
        factors = [jnp.linalg.qr(x, "complete") for x in (a, jnp.triu(a), a * 0)]
        return jnp.linalg.qr(a * 1e25)[0], factors, order, product, empty

    return case(fn, normal(0, 3, *shape), normal(1, 3, shape[0], shape[0]), tolerance=1e-4)


@cases(size=[3, 8])
def factorisations_and_solves(size):
    def fn(a, b):
        definite = a @ a.mT + jnp.eye(size)
        flags = [dict(zip(names, bits, strict=True)) for bits in np.ndindex(2, 2, 2, 2)]
        solve = functools.partial(lax.linalg.triangular_solve, a[0] / 4 + 2 * jnp.eye(size), b)
        return (
            [jnp.linalg.cholesky(definite), jnp.linalg.cholesky(-definite[0]), lax.linalg.lu(a)],
            [jnp.linalg.solve(definite[0], b), jnp.linalg.inv(definite), lax.linalg.lu(a[0, :2])],
            [solve(**{k: bool(v) for k, v in chosen.items()}) for chosen in flags],
        )

    names = "left_side", "lower", "transpose_a", "unit_diagonal"
    return case(fn, normal(0, 3, 2, size, size), normal(1, 3, size, size), tolerance=1e-4)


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
