"""What every state can do: be unwrapped, reseeded and pickled."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from tests.toys import Counter, Walk, assert_trees_match

KEY = jax.random.key(0)


class Noisy(Counter):
    def init(self, key):
        state = {"noise": jax.random.key_data(key), "board": jnp.ones(2, jnp.uint32)}
        return state, enfold.Info(jnp.float32(0), 0, False)

    def step(self, state, action):
        return state, enfold.Info(jax.random.uniform(state["noise"], dtype=jnp.float32), 0, True)


@pytest.mark.parametrize("env_id", enfold.list_envs("enfold"))
def test_a_state_with_no_wrapper_is_its_own_unwrapped_state(env_id):
    for env in (enfold.create(env_id), enfold.MultiTaskWrapper([enfold.create(env_id)])):
        state = jax.eval_shape(env.init, KEY)[0]
        assert state.unwrapped is state


def test_what_may_be_a_legacy_key_is_reseeded_as_the_caller_says():
    env = enfold.ObservationNoiseWrapper(enfold.VmapWrapper(enfold.AutoResetWrapper(Noisy()), 2), 1)
    state = env.init(KEY)[0]
    with pytest.raises(ValueError, match=r"field 'board'.*legacy_keys=\['board'\]"):
        enfold.reseed(state, KEY)
    with pytest.raises(ValueError, match=r"a list from.*'noise'.*got \['nose'\]"):
        enfold.reseed(state, KEY, legacy_keys=["nose"])
    new = enfold.reseed(state, KEY, legacy_keys=["noise"]).unwrapped
    assert (new["noise"] != state.unwrapped["noise"]).all()
    assert (new["board"] == 1).all()


def test_enfolds_own_counts_in_a_batch_of_two_are_no_keys():
    env = enfold.VmapWrapper(enfold.AutoResetWrapper(enfold.envs.Pendulum()), 2)
    state = enfold.ObservationNoiseWrapper(env, 0.1).init(KEY)[0]
    assert enfold.reseed(state, KEY).steps.tolist() == [0, 0]


def test_an_injected_state_never_replays_a_legacy_key():
    def play(**options):
        env = enfold.AutoResetWrapper(enfold.StateInjectionWrapper(Noisy(), **options))
        state = env.set_reset_state(env.init(KEY)[0], Noisy().init(KEY)[0], 0.0)
        return jax.lax.scan(env.step, state, jnp.zeros(3, int))[1].next_obs

    assert len(np.unique(play(legacy_keys=["noise"]))) == 3
    with pytest.raises(ValueError, match="Give StateInjectionWrapper the fields that hold keys"):
        play()


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
@pytest.mark.parametrize("wrap", [lambda env: env, enfold.AutoResetWrapper])
def test_a_pickled_key_names_none_of_jaxs_classes_for_keys(impl, wrap):
    run = enfold.rollout(wrap(Walk()), None, jax.random.key(0, impl=impl), 2)
    data = pickle.dumps(run)
    assert b"prng" not in data.lower()
    for other in (pickle.loads(data), copy.deepcopy(run), copy.copy(run)):
        assert_trees_match(other, run, tolerance=0)
    assert_trees_match(copy.copy(run.state), run.state, tolerance=0)


def test_the_advice_on_legacy_keys_leaves_no_key_out():
    state = {"rng": jax.random.PRNGKey(0), "noise": jax.random.PRNGKey(1)}
    with pytest.raises(ValueError, match=r"=\['rng', 'noise'\] or legacy_keys=\['rng'\]"):
        enfold.reseed(state, KEY)
