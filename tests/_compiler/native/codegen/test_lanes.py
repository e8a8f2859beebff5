"""Instances side by side: none affects another, resets included."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import enfold
from enfold._compiler.native.cpu.kernel import start_kernel
from enfold._compiler.native.cpu.machine import Target
from enfold._compiler.native.options import compiling
from tests._compiler.native.compare import LANES, assert_alike, natively, normal


def diverging(x, n):
    def turn(carry):
        i, x = carry
        return i + 1, lax.cond(
            x[i] > 0, lambda: x.at[i * 3].add(jnp.exp(-(x[0] ** 2))), lambda: jnp.sin(x)
        )

    x = lax.while_loop(lambda carry: carry[0] < n, turn, (0, x))[1]
    return lax.switch(n % 3, [jnp.cos, jnp.flip, lambda x: jnp.abs(x) ** x[n]], x), x.sum()


@pytest.mark.parametrize("lanes", LANES[1:])
def test_no_bit_depends_on_neighbours_or_place_or_batch_size(lanes):
    rng = np.random.default_rng(lanes)
    x, n = normal(0, 37, 40), rng.integers(0, 12, 37, np.int32)
    order, wild = rng.permutation(37), x.copy()
    wild[1::2] = rng.choice([np.nan, np.inf, 1e30], (18, 1))
    with compiling(lanes):
        expected = natively(diverging, x, n)
        for kept, got, among in [
            (order, natively(diverging, x[order], n[order]), np.s_[:]),
            (np.s_[::2], natively(diverging, wild, n), np.s_[::2]),
            (np.s_[5:8], natively(diverging, x[5:8], n[5:8]), np.s_[:]),
        ]:
            assert_alike([y[among] for y in got], [y[kept] for y in expected], 0)
    assert_alike(expected, jax.jit(jax.vmap(diverging))(x, n), 1e-4)


@pytest.mark.parametrize(("lanes", "without"), [(4, []), (16, []), (8, ["defer"]), (None, [])])
def test_resets_in_one_lane_in_many_and_in_all(lanes, without, tmp_path):
    def run(backend):
        env = enfold.create("enfold::CartPole-v1", max_steps=14, backend=backend)
        env = enfold.FrameStackWrapper(enfold.EpisodeStatisticsWrapper(env), 10)
        env = enfold.FlattenObservationWrapper(enfold.AutoResetWrapper(env))
        return enfold.rollout(enfold.VmapWrapper(env, 37), None, jax.random.key(0), 40)

    jax.clear_caches()
    with compiling(lanes, without, tmp_path):
        got = run("native")
    ends = np.sum(got.steps.terminated | got.steps.truncated, 1)
    assert {0, 1} <= set(ends.tolist())
    assert ends.max() > 16
    assert bool(list(tmp_path.glob("*defer"))) == (not without)
    assert_alike(got, run("xla"), 1e-3)


def test_lanes_are_as_wide_as_the_processor_and_only_where_they_win():
    def lanes(fn, features):
        jaxpr = jax.make_jaxpr(fn)(np.zeros(3, np.float32), np.zeros(5000, np.int8))
        return start_kernel(jaxpr, [1, 1], {}, Target("x86_64-linux-gnu", "", features))().lanes

    def physics(x, _):
        return lax.fori_loop(0, 50, lambda _, x: x + jnp.cross(x, x[::-1]) / 9, x)

    assert [lanes(physics, x) for x in ("", "+avx2", "+avx2,+avx512bw")] == LANES[1:]
    assert lanes(lambda x, cells: cells[x.astype(int)], "+avx2") == 1
