"""Reseeding, drawn parameters and declared extras, on the suites and through a trainer's bridge."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold.bridges.gymnax import to_gymnax

KEY = jax.random.key(0)


@pytest.mark.parametrize("env_id", ["pgx::2048", "jumanji::Game2048-v1"])
def test_reseeding_changes_where_a_suites_next_tile_falls(env_id):
    env = enfold.create(env_id)

    @jax.jit
    def boards():
        state, info = env.init(KEY)
        action = env.action_space.sample(KEY, info.action_mask)
        states = jax.vmap(enfold.reseed, (None, 0))(state, jax.random.split(KEY, 16))
        return jax.tree.leaves(jax.vmap(env.step, (0, None))(states, action)[1].obs)

    rows = np.concatenate([x.reshape(16, -1) for x in boards()], axis=1)
    assert len(np.unique(rows, axis=0)) > 4


def test_an_adapter_prints_and_reports_its_parameters_by_the_suites_names():
    env = enfold.create("gymnax::CartPole-v1", env_params={"gravity": 5.0})
    assert str(env) == "GymnaxAdapter('gymnax::CartPole-v1', gravity=5.0, max_steps=500)"

    def sample(key, env):
        return env.replace(env_params=env.env_params.replace(length=jnp.float32(2)))

    drawn = enfold.RandomizeWrapper(enfold.ClipActionWrapper(env), sample)
    assert drawn.init(KEY)[1].drawn_params == {"length": 2}


def test_a_trainer_gets_the_new_episodes_extra_and_a_state_that_can_be_reseeded():
    env = enfold.create("enfold::CartPole-v1", max_steps=1)
    bridge = to_gymnax(enfold.ObserveStateWrapper(env, lambda state: state.physics))
    step, state = jax.jit(bridge.step), bridge.reset(KEY)[1]
    obs, *_, info = step(KEY, state, 0)
    np.testing.assert_array_equal(info["critic_obs"], obs)
    assert not np.allclose(step(KEY, enfold.reseed(state, KEY), 0)[0], obs)
