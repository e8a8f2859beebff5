import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import enfold
from enfold import Continuous, Discrete, Environment, Info, VmapWrapper, static_field
from enfold._base.keys import base_key, episode_key
from enfold._compiler.entry import apply_where
from enfold._compiler.xla.compaction import compact
from enfold._compiler.xla.tuning import Cost, choose_tiers
from tests.toys import Walk, assert_trees_match, play

resets_run = []


def AutoResetWrapper(env, **options):
    return enfold.AutoResetWrapper(enfold.with_backend(env, "xla"), **options)


class Logged(Environment):
    """Records every reset that really runs, and ends when told to."""

    draws: int = static_field(default=1)

    observation_space = Continuous(0.0, 1.0)
    action_space = Discrete(2)

    def init(self, key):
        place = jax.random.uniform(key, (self.draws,)).max()
        jax.debug.callback(resets_run.append, place)
        return place, Info(place, 0, False)

    def step(self, state, action):
        return state, Info(state, 0, action == 1)


def ends(size, counts, seed):
    """Actions that end `count` randomly chosen instances on each step."""
    rng = np.random.default_rng(seed)
    return np.stack([rng.permutation(size) < count for count in counts]).astype(np.int32)


def by_hand(env, actions):
    """Auto-reset as a plain select, written without the engine."""

    def run(key, actions):
        def step(carry, action):
            state, episodes = carry
            state, last = env.step(state, action)
            fresh, first = env.reset(episode_key(base_key(key), episodes), state)
            state, obs = jax.tree.map(
                lambda a, b: jnp.where(last.done, a, b), (fresh, first.obs), (state, last.obs)
            )
            return (state, episodes + last.done), (obs, last.obs, last.reward)

        return jax.lax.scan(step, (env.init(key)[0], jnp.uint32(0)), actions)

    keys = jax.random.split(jax.random.key(0), actions.shape[1])
    (state, _), steps = jax.jit(jax.vmap(run, (0, 1), (0, 1)))(keys, actions)
    return state, steps


def run(env, actions):
    return jax.jit(functools.partial(play, env))(actions)


@pytest.mark.parametrize(
    ("size", "chunk"), [(1, None), (7, 3), (33, 1), (37, 8), (70, 32), (5, 64), (301, None)]
)
def test_sparse_reset_equals_the_select(size, chunk):
    k = chunk or 16
    counts = [
        0,
        1,
        k,
        k + 1,
        size,
        0,
        size - 1,
        *np.random.default_rng(size).integers(size, size=9),
    ]
    actions = ends(size, counts, seed=size)
    sparse = run(VmapWrapper(AutoResetWrapper(Walk(), chunk_size=chunk), size), actions)
    select = run(VmapWrapper(AutoResetWrapper(Walk(), strategy="select"), size), actions)
    assert_trees_match(sparse, select)
    _, state, infos = sparse
    np.testing.assert_array_equal(state.unwrapped["episodes"], actions.sum(0))
    assert_trees_match(
        (state.unwrapped, (infos.obs, infos.next_obs, infos.reward)), by_hand(Walk(), actions)
    )


def test_every_strategy_gives_the_same_episodes():
    maze = enfold.create("enfold::Maze-v0", {"size": 5}, max_steps=7)
    actions = np.random.default_rng(0).integers(4, size=(30, 256))
    select, *others = (
        run(VmapWrapper(AutoResetWrapper(maze, strategy=strategy), 256), actions)
        for strategy in ("select", "sparse", "auto")
    )
    counts = select[2].done.sum(1)
    assert ((counts > 0) & (counts < 16)).any()
    assert counts.max() > 200
    for other in others:
        assert_trees_match(other, select)


def test_inside_outside_and_a_users_vmap_agree():
    actions, env = ends(10, [3, 0, 10, 5], seed=0), AutoResetWrapper(Walk(), chunk_size=4)
    inside = run(VmapWrapper(env, 10), actions)
    assert_trees_match(run(AutoResetWrapper(VmapWrapper(Walk(), 10)), actions), inside)
    state, _ = jax.vmap(env.init)(jax.random.split(jax.random.key(0), 10))
    assert_trees_match(jax.lax.scan(jax.vmap(env.step), state, actions), inside[1:])


def test_outer_axes_with_their_own_parameters():
    actions = np.stack([ends(6, [2, 6, 0, 1], seed) for seed in range(3)])

    def sweep(**options):
        def one(gain, actions):
            return play(VmapWrapper(AutoResetWrapper(Walk(gain), **options), 6), actions)

        over_seeds = jax.vmap(one, (None, 0))
        return jax.jit(jax.vmap(over_seeds, (0, None)))(jnp.array([1.0, 2.0]), actions)

    assert_trees_match(sweep(chunk_size=5), sweep(strategy="select"))


def inside(size=24, draws=1, **options):
    env = VmapWrapper(AutoResetWrapper(Logged(draws), **options), size)
    return env.init, env.step


def outside(**options):
    env = AutoResetWrapper(VmapWrapper(Logged(), 24), **options)
    return env.init, env.step


def own_vmap(**options):
    env = AutoResetWrapper(Logged(), **options)
    return lambda key: jax.vmap(env.init)(jax.random.split(key, 24)), jax.vmap(env.step)


def over_seeds(**options):
    env = VmapWrapper(AutoResetWrapper(Logged(), **options), 8)
    return (
        lambda key: jax.vmap(env.init)(jax.random.split(key, 3)),
        lambda state, action: jax.vmap(env.step)(state, action.reshape(3, 8)),
    )


def count_resets(init, step, counts, size=24):
    state, step, counted = jax.jit(init)(jax.random.key(0))[0], jax.jit(step), []
    for action in ends(size, counts, seed=1):
        jax.effects_barrier()
        resets_run.clear()
        state = jax.block_until_ready(step(state, action))[0]
        jax.effects_barrier()
        counted.append(len(resets_run))
    return counted


@pytest.mark.parametrize("build", [inside, outside, own_vmap, over_seeds])
def test_only_whole_chunks_of_finished_instances_are_reset(build):
    assert count_resets(*build(chunk_size=4), [0, 1, 4, 5, 24]) == [0, 4, 4, 8, 24]


def test_the_default_is_sparse_and_the_select_is_not():
    none, one, all_ = count_resets(*inside(128, draws=2000), [0, 1, 128], 128)
    assert (none, all_) == (0, 128)
    assert 1 <= one <= 8
    assert count_resets(*inside(strategy="select"), [0, 1]) == [24, 24]


def test_gradients_pass_through_resets():
    actions = ends(9, [2, 9, 0, 4, 0], seed=2)

    @functools.partial(jax.jit, static_argnums=1)
    def total(gain, strategy="sparse"):
        env = VmapWrapper(AutoResetWrapper(Walk(gain), strategy=strategy), 9)
        return play(env, actions)[2].reward.sum()

    # The total is proportional to the gain.
    np.testing.assert_allclose(jax.grad(total)(2.0), total(1.0), rtol=1e-5)
    np.testing.assert_allclose(jax.vmap(jax.jacfwd(total))(jnp.ones(2)), total(1.0), rtol=1e-5)


def test_the_function_may_close_over_tracers():
    def total(gain, mask, x):
        return apply_where(mask, lambda x: (x * gain,), (x,), chunk_size=2)[0]

    mask, x = np.array([True, False, True]), jnp.arange(1.0, 4.0)
    np.testing.assert_array_equal(jax.vmap(total)(x * 10, mask, x), [10, 2, 90])
    assert jax.grad(lambda gain: jax.vmap(total, (None, 0, 0))(gain, mask, x).sum())(5.0) == 4


@jax.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, gradient: (2 * gradient,))


def branched(x):
    return jax.lax.cond(x > 1, lambda: 2 * x, lambda: x + x)


@pytest.mark.parametrize("double", [branched, jax.checkpoint(branched), doubled])
def test_the_gradient_of_a_batch_passes_through_whatever_the_function_does(double):
    def update(mask, x):
        return apply_where(mask, lambda x: (double(x),), (x,))[0]

    mask = np.array([True, False, True])
    gradient = jax.jit(jax.grad(lambda x: jax.vmap(update)(mask, x).sum()))(jnp.arange(3.0))
    assert gradient.tolist() == [2, 1, 2]


@pytest.mark.parametrize("strategy", ["auto", "select"])
def test_the_function_may_use_checks_references_and_a_named_axis(strategy):
    def numbered(x):
        checkify.check(x > 0, "not positive")
        x = jax.new_ref(x)[...]
        return (x + jax.lax.axis_index("batch").astype(x.dtype),)

    def update(mask, x):
        return apply_where(mask, numbered, (x,), strategy)[0]

    run, mask = checkify.checkify(jax.vmap(update, axis_name="batch")), np.array([0, 0, 1], bool)
    error, result = run(mask, jnp.ones(3))
    assert (error.get(), result.tolist()) == (None, [1, 1, 3])
    assert "not positive" in run(mask, -jnp.ones(3))[0].get()


@pytest.mark.parametrize("size", [1, 31, 32, 33, 1000, 5000])
def test_compaction_finds_the_true_entries(size):
    rng = np.random.default_rng(size)

    @jax.jit
    def locate(mask, skip):
        total, find = compact(mask)
        return total, find(skip, 40)

    for share in (0, 0.02, 0.5, 1):
        mask = rng.random(size) < share
        skip = rng.integers(mask.sum() + 1)
        total, rows = locate(mask, np.int32(skip))
        assert total == mask.sum()
        np.testing.assert_array_equal(
            rows, np.append(np.flatnonzero(mask), [size] * 40)[skip:][:40]
        )


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_episodes_of_consecutive_seeds_start_differently(impl):
    def start(seed, episode):
        return jax.random.bits(
            episode_key(base_key(jax.random.key(seed, impl=impl)), episode), (2,)
        )

    counts = jnp.arange(64, dtype=jnp.uint32)
    bits = jax.lax.map(lambda seed: jax.lax.map(functools.partial(start, seed), counts), counts)
    assert len(np.unique(np.asarray(bits).reshape(-1, 2), axis=0)) == 64 * 64
    draws = np.asarray(bits[..., 0]) / 2**32
    assert abs(np.corrcoef(draws[:, 1:].ravel(), draws[:, :-1].ravel())[0, 1]) < 0.06


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_tiers_always_end_with_one_that_serves_the_last_instance(backend):
    rng = np.random.default_rng(0)
    for _ in range(200):
        size, cost = int(2 ** rng.uniform(0, 20)), Cost(*10 ** rng.uniform(0, 8, size=3))
        tiers = choose_tiers(size, cost=cost, strategy="sparse", chunk_size=None, platform=backend)
        assert tiers[-1].least == 1
        assert all(1 <= tier.least <= tier.chunk <= size for tier in tiers)


def test_on_a_cpu_only_a_cheap_reset_is_also_compiled_for_the_whole_batch():
    choose = functools.partial(choose_tiers, 1024, strategy="auto", chunk_size=None, platform="cpu")
    everyone, few = choose(cost=Cost(23_000, 120, 140))
    assert everyone.chunk == 1024
    assert few.chunk < everyone.least < 0.9 * 1024
    assert len(choose(cost=Cost(2e6, 3e5, 1e3))) == 1


def test_a_flattened_leaf_keeps_its_values_and_gradients():
    def restart(mask, level, old):
        fresh = lambda _: (level * jnp.arange(24.0).reshape(2, 3, 4).transpose().ravel(),)  # noqa: E731
        return apply_where(mask, fresh, (old,), "sparse", 2)[0]

    mask, levels, old = jnp.arange(5) % 2 == 0, jnp.arange(5.0), jnp.ones((5, 24))
    grid = np.arange(24.0).reshape(2, 3, 4).transpose().ravel()
    batched = jax.jit(jax.vmap(restart))
    expected = np.where(mask[:, None], levels[:, None] * grid, old)
    np.testing.assert_array_equal(batched(mask, levels, old), expected)
    slopes = jax.grad(lambda levels: batched(mask, levels, old).sum())(levels)
    np.testing.assert_array_equal(slopes, mask * grid.sum())


def test_on_an_accelerator_only_expensive_resets_branch():
    choose = functools.partial(choose_tiers, 4096, chunk_size=None, platform="gpu")
    cheap, expensive = Cost(45_000, 200, 140), Cost(5e7, 5e6, 2e4)
    assert choose(cost=cheap, strategy="auto") == []
    assert choose(cost=cheap, strategy="sparse") != []
    assert choose(cost=expensive, strategy="auto") != []
