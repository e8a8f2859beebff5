import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import enfold
from enfold import AutoResetWrapper, Discrete, Info, VmapWrapper, rollout
from tests.toys import Counter, Echo, Walk, assert_trees_match, compilations

ENV = AutoResetWrapper(Counter())


def key(seed=0):
    return jax.random.key(seed)


def idle(key, info):
    return 0


def counting(carry, key, info):
    return carry + 1, carry % 2


class OddOnly(Echo):
    def init(self, key):
        return self.step(None, jnp.int32(1))

    def step(self, state, action):
        return None, Info(action, 0, False, action_mask=jnp.arange(6) % 2 == 1)


def test_transitions_hold_the_true_successor():
    steps = rollout(ENV, idle, key(), 4).steps
    assert steps.obs.tolist() == [0, 1, 2, 0]
    assert steps.next_obs.tolist() == [1, 2, 3, 1]
    assert steps.terminated.tolist() == [False, False, True, False]
    assert (steps.reward.tolist(), steps.truncated.any()) == ([1] * 4, False)


def test_keep_chooses_what_is_kept():
    def keep(info, action, result):
        return {"gain": result.obs - info.obs}

    assert rollout(ENV, idle, key(), 4, keep=keep).steps["gain"].tolist() == [1, 1, -2, 1]
    nothing = rollout(ENV, idle, key(), 4, keep=None)
    assert (nothing.steps, nothing.info.obs) == (None, 1)


def test_no_policy_plays_legal_actions_that_vary_by_step_instance_and_key():
    env = VmapWrapper(OddOnly(Discrete(6)), 8)
    actions = rollout(env, None, key(), 20).steps.action
    assert (actions.shape, set(actions.ravel().tolist())) == ((20, 8), {1, 3, 5})
    assert (len(np.unique(actions, axis=0)), len(np.unique(actions.T, axis=0))) == (20, 8)
    assert (rollout(env, None, jax.random.PRNGKey(0), 20).steps.action == actions).all()
    assert (rollout(env, None, key(1), 20).steps.action != actions).any()


def test_pieces_equal_one_rollout_and_hand_on_the_carry():
    whole = rollout(ENV, counting, key(), 10, carry=0)
    first = rollout(ENV, counting, key(), 5, carry=0)
    second = rollout(ENV, counting, key(1), 5, start=first)
    steps = jax.tree.map(lambda *xs: np.concatenate(xs), first.steps, second.steps)
    assert_trees_match(second._replace(steps=steps), whole)
    assert (whole.carry, whole.steps.action.tolist()) == (1, [0, 1, 0] * 3 + [0])
    assert rollout(ENV, counting, key(), 1, start=first, carry=jnp.int32(100)).carry == 101


@pytest.mark.parametrize("wrap", [AutoResetWrapper, lambda env: env])
def test_each_episode_of_each_instance_starts_from_the_first_carry(wrap):
    def remember(carry, key, info):
        carry = {"sum": carry["sum"] + 1 + info.obs, "time": carry["time"] + 1}
        return carry, jnp.zeros(2, int), carry

    env = enfold.VmapEnvsWrapper(wrap(Counter(length=jnp.array([2, 3]))), 2)
    kept = rollout(
        env, remember, key(), 4, carry={"sum": jnp.full(2, 10.0), "time": 0}
    ).steps.extras
    assert kept["sum"].T.tolist() == [[11, 13, 11, 13], [11, 13, 16, 11]]
    assert kept["time"].tolist() == [1, 2, 3, 4]  # It belongs to no instance.


def test_a_carry_lasts_if_the_caller_says_so_or_the_policy_clears_it():
    def clearing(carry, key, info):
        return jnp.where(info.done, 50, carry + 1), 0

    start = ENV.init(key())
    assert rollout(ENV, counting, key(), 10, carry=0, reset_carry=False).carry == 10
    assert rollout(ENV, clearing, key(), 5, start=start, carry=7).carry == 51
    assert rollout(ENV, counting, key(), 5, start=start, carry=7, reset_carry=20).carry == 22
    with pytest.raises(ValueError, match=r"from one episode to the next.*reset_carry"):
        rollout(ENV, counting, key(), 5, start=start, carry=7)
    with pytest.raises(ValueError, match="does not start with the batch's axes"):
        rollout(VmapWrapper(ENV, 2), lambda h, *_: (h, h[:2]), key(), 1, carry=jnp.zeros(3, int))


def test_without_an_auto_reset_a_new_episode_follows_each_end():
    env = enfold.envs.CartPole()
    run = rollout(env, lambda key, info: 1, key(), 60)
    steps, ends = run.steps, np.flatnonzero(run.steps.terminated[:-1])
    assert np.abs(steps.obs[:, 2]).max() < 0.21 < np.abs(steps.next_obs[ends, 2]).min()
    assert np.abs(steps.obs[ends + 1]).max() <= 0.05
    assert len(np.unique(steps.obs[ends + 1], axis=0)) == len(ends) > 4
    assert jax.tree.structure(run.state) == jax.tree.structure(env.init(key())[0])


def test_an_episode_that_ended_before_the_start_is_not_stepped_and_lasting_state_stays():
    ended = rollout(Counter(), idle, key(), 3)
    assert (ended.state, ended.info.terminated) == (3, True)
    assert rollout(Counter(), idle, key(), 2, start=ended).steps.obs.tolist() == [0, 1]
    assert rollout(Walk(), lambda *_: 1, key(), 4).state["episodes"] == 3


def test_wrappers_around_a_batch_that_shares_state_restart_as_with_an_auto_reset():
    def play(wrap):
        env = enfold.VmapEnvsWrapper(wrap(Counter(length=jnp.array([2, 3]))), 2)
        env = enfold.ObservationNormalizationWrapper(enfold.FrameStackWrapper(env, 2))
        env = enfold.CheckWrapper(enfold.EpisodeStatisticsWrapper(env))
        env = enfold.ObservationDelayWrapper(env, 1)
        run = rollout(env, None, key(), 7, keep=lambda a, _, b: (a.unnormalized_obs, b.stats))
        moments = enfold.find_state(run.state, enfold.NormalizationState).statistics
        return run.steps, moments.count, moments.mean

    assert_trees_match(play(lambda env: env), play(AutoResetWrapper), 1e-5)


def test_it_starts_from_a_step():
    env = Counter(length=100)
    start = env.step(env.init(key())[0], 0)
    assert rollout(env, idle, key(), 2, start=start).steps.obs.tolist() == [1, 2]


@pytest.mark.parametrize("bind", [Partial, functools.partial])
def test_new_keys_parameters_and_environments_share_one_compilation(bind):
    def play(i):
        policy = bind(lambda actions, key, info: jnp.asarray(actions)[0], np.full(3, i % 2))
        steps = rollout(Counter(start=float(i)), policy, key(i), 2).steps
        assert (steps.action.tolist(), steps.obs.tolist()) == ([i % 2] * 2, [i, i + 1])

    play(0)
    with compilations() as compiled:
        play(1)
    assert not compiled


def test_it_can_be_differentiated_and_mapped():
    def total(start):
        return rollout(Counter(start=start), idle, key(), 3).steps.obs.sum()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total)))(jnp.array([0.0, 10.0]))
    assert (values.tolist(), slopes.tolist()) == ([3, 33], [3, 3])


@pytest.mark.parametrize("num_steps", [2 * 10**9, np.int32(2 * 10**9)])
def test_too_much_to_keep_is_refused_with_its_size(num_steps):
    # A step keeps four 4-byte values and two flags for each instance.
    with pytest.raises(MemoryError, match=r"would need 33,527,6\d\d\.\d GiB.*keep="):
        rollout(VmapWrapper(Counter(), 10**6), None, key(), num_steps)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_steps": 0}, "num_steps"),
        ({"key": 0}, "PRNG key"),
        ({"env": "enfold::CartPole-v1"}, "takes an enfold Environment"),
        ({"policy": 1}, "A policy is a function"),
        ({"policy": lambda key, info: jnp.zeros(2, int)}, r"shape \(2,\)"),
        ({"start": 0}, r"\(state, info\)"),
        ({"policy": lambda *_: 0, "carry": 0}, r"return \(carry, action\)"),
        ({"policy": lambda *_: (0.5, 0), "carry": 0}, r"carry is int32\[\].*float32\[\]"),
    ],
)
def test_bad_arguments_name_the_cause(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rollout(**{"env": Counter(), "policy": idle, "key": key(), "num_steps": 2, **changes})
