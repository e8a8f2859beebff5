"""Environments on the host, against Gymnasium itself."""

import collections
import pickle

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import enfold
from enfold.cli import main
from tests.toys import assert_trees_match

KEY = jax.random.key(7)


class Own(gymnasium.Env):
    """Counts from a random start. It ends when told to, and on step 3."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"
    observation_space = spaces.Dict(
        [("z", spaces.Box(0, 9, (1,))), ("a", spaces.Tuple([spaces.Discrete(4)]))]
    )
    action_space = spaces.Dict(end=spaces.Discrete(3), rest=spaces.Tuple([spaces.MultiBinary(2)]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.time = self.np_random.random(), 0
        return self.observe(), {"time": 0}

    def step(self, action):
        assert self.action_space.contains(action)
        if action["end"] == 2:
            raise RuntimeError("the motor is on fire")
        self.time += 1
        return (
            self.observe(),
            self.time,
            action["end"] == 1,
            self.time == 3,
            {"time": self.time, "note": "x"},
        )

    def observe(self):
        return {"z": np.float32([self.start + self.time]), "a": (self.time,)}

    def render(self):
        return np.full((2, 2, 3), 60 * self.time, np.uint8)

    def close(self):
        self.closed = True


def actions(ends):
    ends = jnp.array(ends)
    return {"end": ends, "rest": (jnp.zeros((*ends.shape, 2), jnp.int8),)}


def play(env, action, key=KEY):
    state, first = env.init(key)
    return first, jax.lax.scan(env.step, state, action)[1]


def test_every_reset_mode_gives_the_same_infos_and_no_dummy_step():
    ends = actions([[0, 1], [0, 0], [0, 0], [0, 1], [1, 0]])
    first, *others = (
        play(enfold.adapt(SyncVectorEnv([Own] * 2, autoreset_mode=mode)), ends)
        for mode in AutoresetMode
    )
    for other in others:
        assert_trees_match(other, first, tolerance=0)
    infos = first[1]
    assert isinstance(infos.obs, collections.OrderedDict)
    assert infos.obs["a"][0].T.tolist() == [[1, 2, 0, 1, 0], [0, 1, 2, 0, 1]]
    assert infos.next_obs["a"][0].T.tolist() == [[1, 2, 3, 1, 2], [1, 1, 2, 3, 1]]
    assert infos.suite["time"].tolist() == infos.reward.tolist() == infos.next_obs["a"][0].tolist()
    assert np.argwhere(infos.truncated).tolist() == [[2, 0]]
    assert np.argwhere(infos.terminated).tolist() == [[0, 1], [3, 1], [4, 0]]


@pytest.mark.parametrize(("name", "limit"), [("CartPole-v1", 12), ("Taxi-v4", 5)])
def test_a_seed_gives_gymnasiums_own_episodes(name, limit):
    env = enfold.create(f"gymnasium::{name}", max_steps=limit, batch_size=3)
    moves = np.random.default_rng(0).integers(2, size=(40, 3))
    first, infos = jax.device_get(play(env, moves))
    assert (env.id, env.max_steps, env.batch_shape) == (f"gymnasium::{name}", limit, (3,))
    for i in range(3):
        own = gymnasium.make(name, max_episode_steps=limit)
        np.testing.assert_array_equal(first.obs[i], own.reset(seed=7 + i)[0])
        for t, move in enumerate(moves[:, i]):
            obs, reward, terminated, truncated, info = own.step(move)
            np.testing.assert_array_equal(infos.next_obs[t, i], obs)
            assert (infos.reward[t, i], infos.terminated[t, i], infos.done[t, i]) == (
                reward,
                terminated,
                terminated or truncated,
            )
            if terminated or truncated:
                obs, info = own.reset()
            np.testing.assert_array_equal(infos.obs[t, i], obs)
            if "action_mask" in info:
                np.testing.assert_array_equal(infos.action_mask[t, i], info["action_mask"])


def fails(message, fn, *args):
    with pytest.raises(Exception, match=message):
        jax.block_until_ready(fn(*args))


def test_what_the_host_cannot_do_is_refused(tmp_path):
    env = enfold.create("gymnasium::Pendulum-v1", batch_size=2)
    state, action = env.init(KEY)[0], jnp.zeros((2, 1))
    later = jax.block_until_ready(env.step(state, action))[0]
    fails("not the latest state", env.step, state, action)
    fails("vmap cannot", jax.vmap(env.init), jax.random.split(KEY))
    fails("no derivative", jax.grad(lambda action: env.step(later, action)[1].reward.sum()), action)
    fails("cannot be pickled", pickle.dumps, env)
    enfold.save(tmp_path / "state", later)
    fails("on the host is not in the file", enfold.load, tmp_path / "state", later)
    for wrap in (enfold.AutoResetWrapper, lambda env: enfold.VmapWrapper(env, 2)):
        fails("is a batch that resets already", wrap, env)
    fails("ignores reset_mask", enfold.adapt, gymnasium.make_vec("CartPole-v1", 2))
    assert env.step(later, action)[1].reward.shape == (2,)


def test_an_exception_on_the_host_keeps_its_message_and_the_environment_starts_again():
    env = enfold.adapt(own := Own())
    fails("the motor is on fire", play, env, actions([[0], [2]]))
    assert play(env, actions([[0]]))[1].reward == 1
    env.close()
    assert own.closed


def test_wrappers_and_tools_work_on_it(tmp_path):
    env = enfold.create("gymnasium::CartPole-v1", batch_size=4)
    env = enfold.CheckWrapper(enfold.FrameStackWrapper(enfold.EpisodeStatisticsWrapper(env), 2))
    env = enfold.ObservationNormalizationWrapper(env)
    run = enfold.rollout(env, None, KEY, 50)
    assert (run.info.final.stats.length >= 8).all()
    result = enfold.evaluate(enfold.freeze(env, run.state), None, KEY, 6)
    assert (result.returns == result.lengths).all()
    assert len(set(result.lengths.tolist())) > 2
    enfold.check_env(env, num_steps=20)
    own = enfold.adapt(Own())
    assert enfold.record(own, lambda *_: actions([0]), KEY, tmp_path / "own.gif") == 3


def test_the_command_runs_it(capsys):
    assert main(["run", "gymnasium::Pendulum-v1", "--envs", "2", "--steps", "400"]) == 0
    assert "episodes          4" in capsys.readouterr().out


def test_noise_and_delay_work_outside_the_host_and_what_needs_its_state_is_refused():
    host = enfold.adapt(SyncVectorEnv([Own, Own]))
    env = enfold.ObservationDelayWrapper(enfold.ObservationNoiseWrapper(host, 0.01), 1)
    env = enfold.StickyActionWrapper(enfold.OneHotObservationWrapper(env), 0.5)
    run = enfold.rollout(env, lambda key, info: actions([0, 0]), KEY, 4)
    assert run.steps.next_obs["a"][0].argmax(-1).tolist() == [[0, 0], [1, 1], [2, 2], [0, 0]]
    assert 0 < abs(run.steps.obs["z"][2] - run.steps.obs["z"][1] - 1).max() < 0.1
    assert env.extra_observation_spaces == {}
    with pytest.raises(ValueError, match="cannot be reseeded"):
        enfold.reseed(run.state, KEY)
    with pytest.raises(ValueError, match="state, which is not in JAX"):
        enfold.ObserveStateWrapper(host, abs)


@pytest.mark.parametrize("eagerly", [False, True])
def test_an_engine_that_reuses_its_buffers_does_not_change_earlier_results(eagerly):
    def observations(copy):
        options = {"copy": copy}
        env = enfold.adapt(gymnasium.make_vec("CartPole-v1", 64, "sync", vector_kwargs=options))
        with jax.disable_jit(eagerly):
            state, first = env.init(jax.random.key(0))
            infos = jax.lax.scan(env.step, state, np.ones((12, 64), np.int32))[1]
        assert infos.done.any()
        return np.concatenate([first.obs[None], infos.obs, infos.next_obs])

    np.testing.assert_array_equal(observations(copy=False), observations(copy=True))
