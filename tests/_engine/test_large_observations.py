"""A wide batch takes its own path through the normaliser, which must change no result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold import Continuous, Discrete, Info, Moments
from tests.toys import play


class Picture(enfold.Environment):
    observation_space = Continuous.from_shape(0.0, 100.0, (16, 16, 4))
    action_space = Discrete(2)

    def init(self, key):
        picture = jax.random.uniform(key, (16, 16, 4))
        return picture, Info(picture, 0, False)

    def step(self, state, action):
        return state + 1, Info(state + 1, 1, action == 1)


@pytest.mark.parametrize("share", [None, 0, 0.1, 1])
@pytest.mark.parametrize("shape", [(8, 8, 4), (1, 1, 4)])
def test_moments_of_a_wide_batch(share, shape):
    rng = np.random.default_rng(0)
    values = rng.normal(5, 2, (2, 264, 8, 8, 4)).astype(np.float32)
    values[1, :9, 0, 0] = np.nan
    mask = True if share is None else rng.random(264) < share
    moments = jax.jit(lambda x: Moments.empty(shape).update(x[0]).update(x[1], mask))(values)
    seen = np.concatenate([values[0], values[1][np.broadcast_to(mask, 264)]]).astype(np.float64)
    axes = (0,) if shape[0] == 8 else (0, 1, 2)
    np.testing.assert_array_equal(moments.count, np.isfinite(seen).sum(axes).reshape(shape))
    np.testing.assert_allclose(moments.mean, np.nanmean(seen, axes).reshape(shape), rtol=1e-4)
    np.testing.assert_allclose(moments.var, np.nanvar(seen, axes).reshape(shape), rtol=1e-3)


@pytest.mark.parametrize("mask_axes", [0, 1, 2, 3])
def test_a_wide_batch_is_counted_alike_under_vmap_shard_map_and_grad(mask_axes):
    rng = np.random.default_rng(1)
    values = rng.normal(5, 2, (2, 16, 24, 200)).astype(np.float32)
    masks = rng.random(values.shape[: mask_axes + 1]) < 0.5 if mask_axes else np.arange(2) == 0
    counted = np.broadcast_to(masks.reshape(masks.shape + (1,) * (3 - mask_axes)), values.shape)
    means = (values * counted).sum((1, 2)) / np.maximum(counted.sum((1, 2)), 1)

    def mean(x, mask):
        return Moments.empty((200,)).update(x, mask).mean

    np.testing.assert_allclose(jax.jit(jax.vmap(mean))(values, masks), means, rtol=1e-4)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("seeds",))
    spec = jax.P("seeds")

    def local_mean(x, mask):
        empty = jax.lax.pcast(Moments.empty((200,)), "seeds", to="varying")
        return empty.update(x[0], mask[0]).mean

    sharded = jax.shard_map(local_mean, mesh=mesh, in_specs=spec, out_specs=spec)
    np.testing.assert_allclose(jax.jit(sharded)(values, masks), means[0], rtol=1e-4)
    slope = jax.jit(jax.grad(lambda x: (x - mean(x, masks[0])).sum()))(values[0])
    np.testing.assert_array_equal(slope, 1)


@pytest.mark.parametrize("pooled", [False, True])
def test_a_wide_final_is_normalised_with_the_statistics_of_its_step(pooled):
    batch = (
        enfold.PooledInitVmapWrapper(Picture(), 64, 64)
        if pooled
        else enfold.VmapWrapper(enfold.AutoResetWrapper(Picture()), 64)
    )
    actions = (np.random.default_rng(0).random((4, 64)) < 0.3).astype(np.int32)
    first, _, raw = jax.jit(lambda: play(batch, actions))()
    env = enfold.ObservationNormalizationWrapper(batch)
    infos = jax.jit(lambda: play(env, actions))()[2]
    seen, final = np.asarray(first.obs, np.float64), np.zeros(first.obs.shape)
    for t, done in enumerate(actions == 1):
        obs, successor = np.asarray(raw.obs[t]), np.asarray(raw.next_obs[t])
        seen = np.concatenate([seen, successor, obs[done]])
        final[done] = ((successor - seen.mean(0)) / seen.std(0))[done]
        np.testing.assert_allclose(infos.obs[t], (obs - seen.mean(0)) / seen.std(0), atol=1e-3)
        np.testing.assert_allclose(infos.final.obs[t], final, atol=1e-3)
    assert jnp.array_equal(infos.final.unnormalized_obs, raw.final.obs)
