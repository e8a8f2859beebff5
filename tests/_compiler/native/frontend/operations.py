"""A case for each family of operations on whole arrays. Only small ones live in registers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests._compiler.native.compare import broadcast, draw, normal, places
from tests._compiler.native.frontend.cases import SHAPES, by_name, case, cases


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


@cases(shape=SHAPES)
def layout(shape):
    def fn(x, y):
        turned, ramp = x.T + 1, np.arange(x.size).reshape(shape)
        return (
            [turned.reshape(-1), x[None, :, None], x[::-1, ::2], lax.reshape(x, (x.size,), (1, 0))],
            [broadcast(z, (*shape[::-1], n), (1, 0)) for z in (x, ramp) for n in (1, 2)],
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
