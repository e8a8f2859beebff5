"""What Gymnasium's and PettingZoo's users count on, beyond their checkers."""

import collections

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pettingzoo.utils import aec_to_parallel

import enfold
from enfold import Continuous, PyTreeSpace
from enfold.bridges.gymnasium import RescaleAction, to_env, to_vector_env
from enfold.bridges.pettingzoo import to_aec
from enfold.envs import CartPole, Pendulum, Rendezvous
from tests.toys import Echo

PARTS = {"z": Continuous(10.0, 11.0, shape=(1,)), "a": Continuous(0.0, 1.0, shape=(1,))}


@pytest.mark.parametrize(
    "kind", [dict, collections.OrderedDict, collections.namedtuple("N", "z a")]
)
def test_gymnasium_flattens_in_enfolds_order(kind):
    env = Echo(PyTreeSpace(kind(**PARTS)))
    expected = enfold.FlattenObservationWrapper(env).init(jax.random.key(0))[1].obs
    for bridge in (to_env(env), to_vector_env(env, 1)):
        flat = gymnasium.spaces.flatten(bridge.observation_space, bridge.reset(seed=0)[0])
        np.testing.assert_allclose(flat, expected, rtol=1e-6)


@pytest.mark.parametrize("make", [to_env, lambda env: to_vector_env(env, 2)])
def test_the_reported_seed_and_a_given_generator_decide_the_episode(make):
    first, second = make(CartPole()), make(CartPole())
    obs = first.reset()[0]
    np.testing.assert_array_equal(second.reset(seed=first.np_random_seed)[0], obs)
    assert (first.reset()[0] != obs).all()
    first.np_random, second.np_random = np.random.default_rng(5), np.random.default_rng(5)
    np.testing.assert_array_equal(first.reset()[0], second.reset()[0])


def test_a_bfloat16_action_is_taken():
    env = to_env(Echo(Continuous(0.0, 1.0, shape=(1,))))
    env.reset(seed=0)
    for xp in (np, jnp):
        assert env.step(xp.array([0.5], jnp.bfloat16))[0] == 0.5


def test_rescale_action_shows_its_bounds_in_the_actions_shape():
    env = RescaleAction(to_env(Pendulum()), 0, 1)
    assert (env.min_action.tolist(), env.max_action.tolist()) == ([0], [1])


class OneRests(Rendezvous):
    def step(self, state, action):
        state, info = super().step(state, action)
        return state, info.update(active={**info.active, "agent_0": state.time < 2})


def test_only_a_game_in_which_all_agents_act_claims_to_be_parallelizable():
    assert not to_aec(OneRests()).metadata["is_parallelizable"]
    always = enfold.MapInfoWrapper(Rendezvous(), lambda info: info.without("active"))
    assert to_aec(always).metadata["is_parallelizable"]
    game = aec_to_parallel(to_aec(Rendezvous(), is_parallelizable=True))
    game.reset(seed=0)
    assert len(game.step(dict.fromkeys(game.agents, np.zeros(2, "f4")))[1]) == 3
