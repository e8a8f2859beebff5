"""Environments on the host, against Gymnasium itself."""

import collections
import pickle
import re

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import vector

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


class Reuses(gymnasium.Env):
    """Writes each observation, info and picture into one array. An episode has three steps."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"
    observation_space = spaces.Dict(x=spaces.Box(0, 9, (1,)))
    action_space = spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.obs, self.picture = {"x": np.zeros(1, np.float32)}, np.zeros((1, 1, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.obs["x"][:] = 0
        return self.obs, {"seen": self.obs}

    def step(self, action):
        self.obs["x"] += 1
        return self.obs, 1.0, self.obs["x"][0] == 3 or action == 1, False, {"seen": self.obs}

    def render(self):
        self.picture[:] = self.obs["x"]
        return self.picture


@pytest.mark.parametrize("mode", [None, "create", *AutoresetMode])
def test_nothing_of_an_engine_is_kept_by_reference(mode, monkeypatch):
    if mode == "create":
        spec = gymnasium.envs.registration.EnvSpec("Reuses-v0", Reuses, disable_env_checker=True)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        env = enfold.create("gymnasium::Reuses-v0")
    else:
        env = enfold.adapt(
            SyncVectorEnv([Reuses], copy=False, autoreset_mode=mode) if mode else Reuses()
        )
    state = env.init(KEY)[0]
    picture = env.render(state)
    state, infos = jax.lax.scan(env.step, state, np.zeros((4, 1), int))
    assert infos.obs["x"].ravel().tolist() == [1, 2, 0, 1]
    for last in (infos.next_obs, infos.suite["seen"]):
        assert last["x"].ravel().tolist() == [1, 2, 3, 1]
    assert (picture.max(), env.render(state).max()) == (0, 1)


def test_a_worker_that_would_lose_the_last_observation_is_refused():
    batch = AsyncVectorEnv([Reuses], context="spawn", autoreset_mode=AutoresetMode.SAME_STEP)
    fails("writes into the observation", enfold.adapt, batch)
    batch.close()


class Reports(Reuses):
    """Reports `first` at a start and for action 0, and `later` for action 1, which ends it."""

    def __init__(self, first, later):
        super().__init__()
        self.infos = [{"x": x, "deep": {"x": x}} for x in (first, later)]

    def reset(self, *, seed=None, options=None):
        return self.obs, self.infos[0]

    def step(self, action):
        return self.obs, 0, action == 1, False, self.infos[action]


def reported(first, later, mode=AutoresetMode.SAME_STEP):
    env = enfold.adapt(SyncVectorEnv([lambda: Reports(first, later)] * 2, autoreset_mode=mode))
    return jax.block_until_ready(play(env, np.array([[0, 1], [1, 1], [1, 0]]))[1].suite)


@pytest.mark.filterwarnings("error:The environment gave")
@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        (0, 0.5),
        (np.int64(0), -0.5),
        (np.zeros(2, int), np.full(2, 0.5)),
        (np.int32(0), np.int32(2**24 + 1)),
        (2**30, 2**30 + 1),
        (False, True),
    ],
)
def test_an_info_entry_keeps_a_value_of_another_type_than_its_first(first, later, mode):
    suite = reported(first, later, mode)
    for entry in (suite["x"], suite["deep"]["x"]):
        assert entry.tolist() == np.array([[first, later], [later] * 2, [later, first]]).tolist()


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (np.int32(0), 2.5),
        (False, 0.5),
        (np.int8(0), 300),
        (0, 2**24 + 1),
        (2**30, 2**40),
        (0.0, 1e300),
    ],
)
def test_no_value_is_changed_to_fit_its_entry(first, later):
    with pytest.raises(Exception, match=re.escape(f"gave {later} as suite.deep.x,")):
        reported(first, later)


def test_frozen_lakes_last_step_keeps_its_probability():
    infos = play(enfold.create("gymnasium::FrozenLake-v1"), np.ones((30, 1), int))[1]
    assert infos.done.any()
    np.testing.assert_allclose(infos.suite["prob"], 1 / 3, rtol=1e-6)


class Tallies(VectorWrapper):
    def reset(self, *, seed=None, options=None):
        self.tallies = {"steps": np.zeros(self.num_envs)}
        return super().reset(seed=seed, options=options)

    def step(self, actions):
        self.tallies["steps"] += 1
        return super().step(actions)


@pytest.mark.parametrize(
    "wrap", [vector.NormalizeReward, vector.NormalizeObservation, vector.DictInfoToList, Tallies]
)
def test_a_vector_wrapper_that_cannot_reset_one_instance_is_refused(wrap):
    batch = vector.ClipReward(wrap(gymnasium.make_vec("CartPole-v1", 2, "sync")), 0, 9)
    moves = np.array([[1, 0], [1, 1]] * 8)
    fails(wrap.__name__, lambda: play(enfold.adapt(batch), moves))


def test_other_vector_wrappers_leave_the_other_instance_untouched():
    batch = vector.RecordEpisodeStatistics(vector.FlattenObservation(SyncVectorEnv([Reuses] * 2)))
    infos = play(enfold.adapt(batch), np.array([[1, 0], [0, 0]]))[1]
    assert infos.obs[..., 0].tolist() == [[0, 1], [1, 2]]
    assert batch.episode_returns.tolist() == [1, 2]


def test_eager_starts_share_one_compilation(caplog):
    env = enfold.EpisodeStatisticsWrapper(enfold.adapt(Reuses()))
    for is_later in (False, True):
        with jax.log_compiles(is_later):
            state = env.step(env.init(KEY)[0], np.zeros(1, int))[0]
            env.reset(KEY, state)
    assert not caplog.records


def test_ctrl_c_arrives_as_the_manual_says():
    class Interrupted(Reuses):
        def step(self, action):
            if action:
                raise KeyboardInterrupt
            return super().step(action)

    env = enfold.adapt(Interrupted())
    with pytest.raises(KeyboardInterrupt):
        enfold.rollout(env, lambda *_: jnp.ones(1, int), KEY, 500)
    with pytest.raises(KeyboardInterrupt):
        env.step(env.init(KEY)[0], np.ones(1, int))
    with pytest.raises(jax.errors.JaxRuntimeError, match="KeyboardInterrupt"):
        jax.block_until_ready(play(env, np.ones((2, 1), int)))
    assert play(env, np.zeros((1, 1), int))[1].reward == 1


def test_withdrawn_ids_are_not_listed():
    listed = enfold.list_envs("gymnasium")
    assert "gymnasium::Hopper-v5" in listed
    assert not {"gymnasium::Hopper-v2", "gymnasium::GymV26Environment-v0"} & set(listed)
