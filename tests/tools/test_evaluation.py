import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold import AutoResetWrapper, Continuous, Discrete, Info, VmapWrapper
from enfold.envs import CartPole, TicTacToe
from enfold.tools.evaluation import evaluate
from tests.toys import Counter, Echo, compilations

KEY = jax.random.key(0)


class Lottery(enfold.Environment):
    """Lasts 1 or 20 steps, by the toss of a coin. Pays the action, and NaN after its end."""

    observation_space = Continuous(0.0, 20.0, jnp.float32)
    action_space = Discrete(100)

    def init(self, key):
        left = jnp.where(jax.random.bernoulli(key), jnp.int32(20), jnp.int32(1))
        return left, Info(obs=jnp.float32(left), reward=0, terminated=False)

    def step(self, state, action):
        reward = jnp.where(state > 0, jnp.float32(action), jnp.nan)
        return state - 1, Info(obs=jnp.float32(state - 1), reward=reward, terminated=state == 1)


def count_steps(carry, key, info):
    return carry + 1, carry


@pytest.fixture(scope="module")
def lengths():
    return evaluate(Lottery(), None, KEY, 1001).lengths


def test_short_episodes_are_not_favoured(lengths):
    assert lengths.shape == (1001,)
    assert set(lengths.tolist()) == {1, 20}
    assert np.mean(np.asarray(lengths) == 20) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Lottery(), {"batch_size": 5}),
        (AutoResetWrapper(Lottery()), {}),
        (VmapWrapper(AutoResetWrapper(Lottery()), 4), {}),
        (VmapWrapper(VmapWrapper(Lottery(), 3), 6), {}),
    ],
    ids=repr,
)
def test_every_stack_plays_the_same_episodes_each_from_a_fresh_carry(env, options, lengths):
    carry = np.ones(env.batch_shape, np.int32)
    result = evaluate(env, count_steps, KEY, 13, carry=carry, **options)
    expected = np.asarray(lengths)[:13]
    np.testing.assert_array_equal(result.lengths, expected)
    np.testing.assert_array_equal(result.returns, expected * (expected + 1) / 2)
    assert not np.any(result.truncated)


def test_instances_with_their_own_parameters_take_turns():
    env = enfold.VmapEnvsWrapper(Counter(length=np.array([2, 9, 4])), 3)
    result = evaluate(enfold.TruncationWrapper(env, 5), None, KEY, 5)
    assert result.lengths.tolist() == [2, 5, 4, 2, 5]
    assert result.truncated.tolist() == [False, True, False, False, True]


def test_returns_are_per_agent():
    def first_empty_cell(key, info):
        return jax.tree.map(jnp.argmax, info.action_mask)

    result = evaluate(TicTacToe(), first_empty_cell, KEY, 2)
    assert jax.tree.map(np.ndarray.tolist, jax.device_get(result.returns)) == {
        "player_0": [1, 1],
        "player_1": [-1, -1],
    }
    self_play = evaluate(enfold.CurrentPlayerWrapper(TicTacToe()), first_empty_cell, KEY, 2)
    assert self_play.returns.tolist() == [[1, -1], [1, -1]]
    assert result.lengths.tolist() == self_play.lengths.tolist() == [7, 7]


def test_frozen_normalisers_show_trained_observations_and_leave_returns_unscaled():
    env = enfold.EpisodeStatisticsWrapper(Counter(length=4, start=10.0))
    env = enfold.RewardNormalizationWrapper(enfold.ObservationNormalizationWrapper(env), 0.9)
    trained = enfold.rollout(env, None, KEY, 4, keep=None).state
    seen = []

    def policy(key, info):
        jax.debug.callback(lambda obs: seen.append(float(obs)), info.obs, ordered=False)
        return 0

    result = evaluate(enfold.freeze(env, trained), policy, KEY, 2, batch_size=1)
    jax.effects_barrier()
    assert result.returns.tolist() == [4, 4]
    expected = (np.arange(10, 14) - 12) / np.sqrt(2)  # of the five trained on, 10 to 14
    np.testing.assert_allclose(np.unique(np.round(seen, 4)), expected, atol=1e-3)


def test_a_given_state_keeps_its_injected_level():
    env = enfold.StateInjectionWrapper(Lottery())
    state = env.set_reset_state(env.init(KEY)[0], jnp.int32(6), jnp.float32(6))
    assert evaluate(env, None, KEY, 3, state=state).lengths.tolist() == [6, 6, 6]


def test_new_parameters_compile_nothing():
    def score(action):
        policy = jax.tree_util.Partial(lambda action, key, info: action, np.int32(action)[...])
        result = evaluate(Lottery(), policy, KEY, 3)
        np.testing.assert_array_equal(result.returns, action * np.asarray(result.lengths))

    score(2)
    with compilations() as compiled:
        score(7)
    assert not compiled


def idle(key, info):
    return jnp.zeros(info.done.shape, int)


class Centred(enfold.NormalizationWrapper):
    def init_statistics(self, info):
        return enfold.Moments.empty(())

    def measure(self, state, info, first):
        return None if first else info.reward

    def normalize(self, statistics, info):
        return info.update(reward=info.reward - statistics.mean)


Observations = enfold.ObservationNormalizationWrapper
Rewards = enfold.RewardNormalizationWrapper


@pytest.mark.parametrize(
    ("env", "policy"),
    [
        (Observations(CartPole()), idle),
        (VmapWrapper(AutoResetWrapper(Observations(CartPole())), 2), idle),
        (enfold.MultiTaskWrapper([CartPole(), Observations(CartPole())]), idle),
        (enfold.ObserveHistoryWrapper(Rewards(CartPole())), idle),
        (Rewards(CartPole()), lambda key, info: (info.reward > 1).astype(int)),
    ],
)
def test_a_policy_is_never_shown_empty_statistics(env, policy, tmp_path):
    with pytest.raises(ValueError, match=r"not frozen.*evaluate\(enfold.freeze\(env, trained"):
        evaluate(env, policy, KEY, 2)
    with pytest.raises(ValueError, match=r"record\(enfold.freeze"):
        enfold.record(env, policy, KEY, tmp_path / "a.gif")


@pytest.mark.parametrize(
    ("wrap", "policy"),
    [
        (Rewards, idle),
        (lambda env: Rewards(VmapWrapper(AutoResetWrapper(env), 2)), idle),
        (lambda env: enfold.EpisodeStatisticsWrapper(Rewards(Rewards(env))), idle),
        (lambda env: enfold.ActionRepeatWrapper(Rewards(env), 2), idle),
        (lambda env: enfold.EpisodeStatisticsWrapper(Centred(env)), None),
    ],
)
def test_a_return_is_the_raw_one(wrap, policy):
    assert evaluate(wrap(CartPole(max_steps=5)), policy, KEY, 2).returns.tolist() == [5, 5]


def test_each_players_return_is_the_raw_one():
    plain, scaled = (enfold.CurrentPlayerWrapper(x) for x in (TicTacToe(), Rewards(TicTacToe())))
    np.testing.assert_array_equal(*(evaluate(x, None, KEY, 8).returns for x in (plain, scaled)))


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: VmapWrapper(env, 8)])
def test_no_episode_is_stepped_after_its_end(wrap):
    result = evaluate(wrap(enfold.CheckWrapper(Lottery())), None, KEY, 8)
    assert set(result.lengths.tolist()) == {1, 20}


def test_an_endless_environment_is_an_error_and_under_jit_nan():
    with pytest.raises(ValueError, match=r"after 10,000 steps.*max_steps.*TruncationWrapper"):
        evaluate(Echo(Discrete(2)), None, KEY, 1000)
    result = jax.jit(lambda key: evaluate(Lottery(), None, key, 8, max_steps=19))(KEY)
    assert set(result.lengths.tolist()) == {1, 19}
    np.testing.assert_array_equal(np.isnan(result.returns), result.lengths == 19)


def test_the_bound_admits_the_environments_own_limit():
    env = enfold.TruncationWrapper(Counter(length=10**6), 10_500)
    assert evaluate(env, None, KEY, 1).lengths.tolist() == [10_500]
    assert evaluate(env, None, KEY, 1, max_steps=10_500).truncated.tolist() == [True]


@pytest.mark.parametrize(
    ("env", "options", "error", "message"),
    [
        (Counter(), {"num_episodes": 0}, ValueError, "num_episodes"),
        (Counter(), {"max_steps": 1.5}, ValueError, "max_steps"),
        (Counter(), {"batch_size": 0}, ValueError, "batch_size"),
        (VmapWrapper(Counter(), 2), {"batch_size": 2}, ValueError, "already a batch"),
        (VmapWrapper(CartPole(), 2**30), {"policy": 3}, MemoryError, "GiB"),
        (Counter(), {"policy": lambda c, k, i: (c / 2, 0), "carry": 1}, TypeError, "carry is"),
    ],
)
def test_bad_arguments_are_refused(env, options, error, message, monkeypatch):
    monkeypatch.setattr("enfold._base.memory.memory_limit", lambda *_: 2**30)
    with pytest.raises(error, match=message):
        evaluate(env, **{"policy": None, "key": KEY, "num_episodes": 2, **options})


def test_a_long_return_is_exact():
    env = enfold.MapRewardWrapper(Counter(length=10**6), lambda reward: 0.1 * reward)
    for stack in (env, enfold.EpisodeStatisticsWrapper(env)):
        result = enfold.evaluate(stack, lambda key, info: 0, KEY, 1, max_steps=10**6)
        assert result.returns == 100_000


@pytest.mark.parametrize("tool", [enfold.evaluate, enfold.rollout, enfold.record])
def test_an_id_in_place_of_an_environment_names_create(tool):
    with pytest.raises(TypeError, match=r"enfold.create\('enfold::CartPole-v1'\)"):
        tool("enfold::CartPole-v1", None, KEY, 1)


@pytest.mark.parametrize("task", [0, 1])
def test_a_return_is_raw_where_only_some_tasks_have_a_normaliser(task):
    plain = CartPole(max_steps=5)
    env = enfold.MultiTaskWrapper([Rewards(plain), plain], task=task)
    assert evaluate(env, idle, KEY, 2).returns.tolist() == [5, 5]


@pytest.mark.parametrize(
    "wrap", [lambda env: env, lambda env: VmapWrapper(AutoResetWrapper(env), 2)]
)
def test_a_users_wrapper_cannot_show_a_reward_from_empty_statistics(wrap):
    env = wrap(Rewards(CartPole(max_steps=5)))
    shows = enfold.MapInfoWrapper(env, lambda info: info.update(obs=info.obs + info.reward))
    with pytest.raises(ValueError, match="RewardNormalizationWrapper is not frozen"):
        evaluate(shows, idle, KEY, 2)
    notes = enfold.MapInfoWrapper(env, lambda info: info.update(paid=info.reward))
    with pytest.raises(ValueError, match="RewardNormalizationWrapper is not frozen"):
        evaluate(notes, lambda key, info: (info.paid > 1).astype(int), KEY, 2)
    assert evaluate(notes, idle, KEY, 2).returns.tolist() == [5, 5]
