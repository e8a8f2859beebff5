import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from tests.toys import Counter, Echo, assert_trees_match
from tests.wrappers.helpers import KEY, Hunt, close, run, stack

LINE = Echo(e.Continuous.from_shape(-9, 9, (2,)))
MIXED = Echo(e.PyTreeSpace({"gear": e.Discrete(3, start=1), "turn": LINE.space}))


def test_observation_noise_has_its_scale_and_is_new_on_each_step_episode_and_instance():
    env = stack(
        Counter(2), (e.ObservationNoiseWrapper, 0.5), e.AutoResetWrapper, (e.VmapWrapper, 500)
    )
    infos = run(env, 4)[2]
    noise = np.concatenate([infos.obs - [[1], [0], [1], [0]], infos.next_obs[1::2] - 2])
    close(noise.std(1), np.full(6, 0.5), 0.05)
    close(np.corrcoef(noise), np.eye(6), 0.15)
    assert env.observation_space.unbatched == e.Continuous(-np.inf, np.inf, np.float32)


def test_action_noise_is_clipped_and_leaves_discrete_parts_alone():
    env = e.VmapWrapper(e.ActionNoiseWrapper(MIXED, {"gear": 0, "turn": [2.0, 1.0]}), 1000)
    turn = np.broadcast_to(np.float32([0, 9]), (1, 1000, 2))
    obs = run(env, {"gear": np.full((1, 1000), 2), "turn": turn})[2].obs
    assert np.all(obs["gear"] == 2)
    close(obs["turn"][..., 0].std(), 2, 0.05)
    close(np.mean(obs["turn"][..., 1] == 9), 0.5, 0.05)


def test_noise_is_the_same_on_either_side_of_a_reset_a_batch_and_a_pool():
    noisy = [(e.ObservationNoiseWrapper, 0.5), (e.StickyActionWrapper, 0.5)]
    noisy += [(e.ActionNoiseWrapper, 0.5)]
    batch, pool = [e.AutoResetWrapper, (e.VmapWrapper, 3)], [(e.PooledInitVmapWrapper, 3, 3)]
    base = e.create("enfold::Pendulum-v1", max_steps=3)
    actions = np.linspace(-1, 1, 21, dtype=np.float32).reshape(7, 3, 1)
    first, *others = (
        run(stack(base, *order), actions)[::2]
        for order in (noisy + batch, batch + noisy, noisy + pool, pool + noisy)
    )
    for other in others:
        assert_trees_match(other, first, 1e-5)


def test_each_agent_and_each_wrapper_draws_its_own_noise():
    group = e.create("enfold::Rendezvous-v0")
    scales = {"agent_0": 1.0, "agent_1": 1.0, "agent_2": 0.0}
    once = e.ObservationNoiseWrapper(group, scales)
    envs = group, once, e.ObservationNoiseWrapper(once, scales)
    clean, one, two = jax.jit(lambda: [env.init(KEY)[1].obs for env in envs])()
    close(two["agent_2"], clean["agent_2"])
    draws = [b[a] - c[a] for b, c in ((one, clean), (two, one)) for a in ("agent_0", "agent_1")]
    assert len(np.unique(np.round(draws, 4))) == 16


class Gamble(e.Wrapper):
    def on_step(self, state, action, info, key):
        return state, info.update(reward=jax.random.uniform(key))


class OldGamble(e.Wrapper):
    """Its state is a key, and is called so."""

    def init_state(self, key, info):
        return key

    def on_step(self, key, action, info):
        key, draw = jax.random.split(key)
        return key, info.update(reward=jax.random.uniform(draw))


def test_a_hook_with_a_key_fits_inside_injection_and_replays_nothing():
    env = stack(Counter(2), Gamble, e.StateInjectionWrapper, e.AutoResetWrapper)
    level, info = Gamble(Counter(2)).init(KEY)
    state = env.set_reset_state(env.init(KEY)[0], level, info.obs)
    assert len(np.unique(jax.lax.scan(env.step, state, jnp.zeros(6, int))[1].reward)) == 6
    assert len(np.unique(run(OldGamble(Counter(9)), 3)[2].reward)) == 3
    with pytest.raises(ValueError, match="would replace what that keeps"):
        e.StateInjectionWrapper(OldGamble(Counter()))


def test_delays_start_anew_with_each_episode():
    late = stack(Counter(4), e.AutoResetWrapper, (e.ObservationDelayWrapper, 2))
    infos = run(late, 7)[2]
    close(infos.obs, [0, 0, 1, 0, 0, 0, 1])
    close(infos.next_obs[3], 2)
    echo = stack(Echo(e.Discrete(9, start=1)), (e.TruncationWrapper, 3), e.AutoResetWrapper)
    actions = np.arange(2, 8)
    close(run(e.ActionDelayWrapper(echo, 2), actions)[2].next_obs, [1, 1, 2, 1, 1, 5])
    close(run(e.ActionDelayWrapper(echo, 0), actions)[2].next_obs, actions)
    given = e.ActionDelayWrapper(echo, 1, initial_action=9)
    close(run(given, actions)[2].next_obs, [9, 2, 3, 9, 5, 6])


def test_a_delay_in_a_game_counts_the_players_own_turns():
    game = e.create("enfold::TicTacToe-v0")
    env = e.ActionDelayWrapper(game, 1, initial_action={"player_0": 0, "player_1": 8})
    state = run(e.CurrentPlayerWrapper(env), np.array([1, 7, 4, 4]))[1]
    close(state.unwrapped.board, [1, 1, 0, 0, 0, 0, 0, -1, -1])
    with pytest.raises(ValueError, match=r"CurrentPlayerWrapper\(StickyActionWrapper\(env\)\)"):
        e.StickyActionWrapper(e.CurrentPlayerWrapper(game), 0.25)


def test_actions_stick_as_often_as_asked_but_never_at_a_start_or_against_the_mask():
    env = stack(Echo(e.Discrete(9)), (e.StickyActionWrapper, 0.25), (e.VmapWrapper, 4000))
    obs = run(env, np.broadcast_to(np.array([[1], [2], [3]]), (3, 4000)))[2].obs
    assert np.all(obs[0] == 1)
    close([np.mean(obs[1] == 1), np.mean(obs[2] == 1)], [0.25, 0.25**2], 0.02)
    game = stack(e.create("enfold::TicTacToe-v0"), (e.StickyActionWrapper, 1.0))
    state = run(e.CurrentPlayerWrapper(game), np.array([0, 1, 2, 3]))[1]
    close(state.unwrapped.board[:4], [1, -1, 1, -1])


def test_bins_are_evenly_spaced_and_reach_both_bounds():
    env = e.DiscretizeActionWrapper(MIXED, [3, 5])
    assert env.action_space["turn"] == e.Discrete([3, 5])
    obs = run(env, {"gear": np.array([1, 2, 3]), "turn": np.array([[0, 1], [1, 2], [2, 4]])})[2].obs
    close(obs["turn"], [[-9, -4.5], [0, 0], [9, 9]])
    close(obs["gear"], [1, 2, 3])
    binned = e.DiscretizeActionWrapper(LINE, 3)
    assert e.FlattenActionWrapper(binned, joint=True).action_space == e.Discrete(9)


def test_one_hot_counts_from_the_least_value():
    env = e.OneHotObservationWrapper(MIXED)
    obs = run(env, {"gear": np.array([1, 3]), "turn": np.ones((2, 2), np.float32)})[2].obs
    close(obs["gear"], [[1, 0, 0], [0, 0, 1]])
    close(obs["turn"], np.ones((2, 2)))
    assert env.observation_space["gear"] == e.Continuous.from_shape(0, 1, (3,), np.float32)


def test_an_agent_without_the_kind_of_space_is_left_alone():
    env = stack(Hunt(), (e.ActionNoiseWrapper, 0.1), (e.DiscretizeActionWrapper, 3))
    env = e.OneHotObservationWrapper(env)
    assert env.action_space["wolf"] == Hunt.action_space["wolf"]
    assert env.action_space["hare"] == e.Discrete([3, 3, 3])
    assert run(env, 1)[2].obs["wolf"]["time"].shape == (1, 9)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: e.ObservationNoiseWrapper(LINE, -1), "not negative"),
        (lambda: e.ObservationNoiseWrapper(LINE, "1"), "not negative"),
        (lambda: e.ObservationNoiseWrapper(LINE, [1, 2, 3]), r"scale has shape \(3,\)"),
        (lambda: e.ActionNoiseWrapper(Counter(), 1), "no Continuous part"),
        (lambda: e.ActionDelayWrapper(LINE, -1), "from 0 up"),
        (lambda: e.ActionDelayWrapper(LINE, 1, initial_action=0.0), "initial_action does not fit"),
        (lambda: e.ObservationDelayWrapper(LINE, 10**14), "GiB"),
        (lambda: e.StickyActionWrapper(LINE, 1.5), "from 0 to 1"),
        (lambda: e.StickyActionWrapper(LINE, [0.1, 0.2]), "one number"),
        (lambda: e.DiscretizeActionWrapper(LINE, 1), "from 2"),
        (lambda: e.DiscretizeActionWrapper(e.ClipActionWrapper(LINE, True), 3), "infinite"),
        (lambda: e.OneHotObservationWrapper(LINE), "no Discrete part"),
        (lambda: e.OneHotObservationWrapper(e.ObserveHistoryWrapper(LINE)), "too many values"),
    ],
)
def test_bad_settings_are_refused_at_construction(build, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        build()
