import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from tests.toys import Counter, Echo, Walk, assert_trees_match
from tests.wrappers.helpers import KEY, close, run, stack


class Lottery(e.Environment):
    """Observes a number drawn at the start, and ends when told to."""

    observation_space = e.Continuous.from_shape(0, 1, (1,))
    action_space = e.Discrete(2)

    def init(self, key):
        number = jax.random.uniform(key, (1,))
        return number, e.Info(obs=number, reward=0, terminated=False)

    def step(self, state, action):
        return state, e.Info(obs=state, reward=1, terminated=action == 1)


def limited(limit):
    return Echo(e.Continuous(0.0, limit, jnp.float32))


def test_a_pool_gives_the_exact_reset_while_it_has_enough_starts():
    actions = np.zeros((4, 8), np.int32)
    actions[0, [1, 3]] = actions[1, [5, 7]] = actions[2, [1, 7]] = actions[3, 0] = 1
    pooled = run(e.PooledInitVmapWrapper(Lottery(), 8, 2), actions)[2]
    assert len(np.unique(pooled.obs[actions == 1][:, 0])) == 7
    exact = run(stack(Lottery(), e.AutoResetWrapper, (e.VmapWrapper, 8)), actions)[2]
    assert_trees_match(pooled, exact)


def test_a_pool_is_shared_evenly_whichever_slots_end():
    odd = np.tile(np.int32([0, 1]), (3, 4))
    starts = run(e.PooledInitVmapWrapper(Lottery(), 8, 2), odd)[2].obs[:, 1::2, 0]
    assert np.unique(starts, return_counts=True)[1].tolist() == [2] * 6


def test_a_pool_computes_no_more_than_pool_size_starts_a_step():
    starts = []

    class Watched(Counter):
        def init(self, key):
            jax.debug.callback(starts.append, jax.random.key_data(key))
            return super().init(key)

    run(e.PooledInitVmapWrapper(Watched(length=1), 8, 2), 3)
    jax.effects_barrier()
    assert len(starts) == 8 + 3 * 2


def test_a_pool_refuses_an_environment_with_lasting_state():
    with pytest.raises(ValueError, match=r"keeps state.*VmapWrapper\(AutoResetWrapper"):
        e.PooledInitVmapWrapper(Walk(), 8, 2)
    with pytest.raises(ValueError, match="pool_size must be a positive"):
        e.PooledInitVmapWrapper(Counter(), 8, 0)


@pytest.mark.parametrize("inside", [False, True])
def test_each_environment_of_a_batch_is_clipped_to_its_own_bounds(inside):
    limits = jnp.array([1.0, 5.0])
    if inside:
        env = e.VmapEnvsWrapper(jax.vmap(lambda x: e.ClipActionWrapper(limited(x)))(limits), 2)
    else:
        env = e.ClipActionWrapper(e.VmapEnvsWrapper(jax.vmap(limited)(limits), 2))
    close(run(env, np.float32([[4, 4]]))[2].obs, [[1, 4]])
    assert env.action_space.contains(jnp.array([1.0, 4.0]))
    assert not env.action_space.contains(jnp.array([4.0, 1.0]))


def test_scalar_leaves_are_shared_and_other_sizes_are_refused():
    env = e.AutoResetWrapper(e.VmapEnvsWrapper(Counter(length=np.array([1, 2]), start=5.0), 2))
    close(run(env, 2)[2].obs, [[5, 6], [5, 5]])
    with pytest.raises(ValueError, match=r"env.length has shape \(2,\)"):
        e.VmapEnvsWrapper(Counter(length=np.array([1, 2])), 3)
    with pytest.raises(ValueError, match="VmapWrapper for copies"):
        e.VmapEnvsWrapper(Counter(), 3)


def test_replace_reaches_the_instances_of_a_batch_of_environments():
    def build(start):
        return stack(Counter(start=start), e.FlattenObservationWrapper, e.ClipObservationWrapper)

    env = e.VmapEnvsWrapper(jax.vmap(build)(jnp.zeros(2)), 2)
    infos = run(env.replace(start=np.float32([10, 20]), length=1), 1)[2]
    close(infos.obs, [[[11], [21]]])
    assert infos.terminated.all()
    with pytest.raises(ValueError, match="first axis of 2"):
        env.replace(start=np.zeros(3))


def test_a_batch_takes_one_key_or_one_for_each_instance():
    env = stack(Walk(), (e.VmapWrapper, 3), (e.VmapWrapper, 2), e.ObservationNormalizationWrapper)
    assert env.batch_shape == (2, 3)
    assert env.observation_space.shape == (2, 3, 20)
    keys = jax.random.split(KEY, (2, 3))
    raw = jax.jit(lambda key: env.init(key)[1].unnormalized_obs)
    close(raw(keys)[1, 2], Walk().init(keys[1, 2])[1].obs)
    close(raw(jax.random.PRNGKey(0)), raw(jax.random.split(KEY, 2)))
    with pytest.raises(ValueError, match=r"keys of shape \(3,\)"):
        env.init(keys[0])


@pytest.mark.parametrize(("space", "given"), [((1,), (4,)), ((), (4, 1)), ((), ())])
def test_an_action_of_another_shape_is_refused_with_both_shapes(space, given):
    env = e.VmapWrapper(Echo(e.Continuous.from_shape(-1, 1, space)), 4)
    with pytest.raises(ValueError, match="nothing is broadcast") as error:
        jax.eval_shape(lambda: env.step(env.init(KEY)[0], np.zeros(given, np.float32)))
    assert f"shape {given}" in str(error.value)
    assert f"shape {(4, *space)}" in str(error.value)
