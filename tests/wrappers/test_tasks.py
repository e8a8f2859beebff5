import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from enfold.wrappers.episodes import time_limit
from tests.toys import Counter, Echo, Walk, assert_trees_match
from tests.wrappers.helpers import KEY, close, run, stack

PENDULUM = e.create("enfold::Pendulum-v1", max_steps=2)


def vary_mass(key, env):
    return env.replace(mass=jax.random.uniform(key, minval=1, maxval=2))


RANDOMIZE, META = (e.RandomizeWrapper, vary_mass), (e.MetaEpisodeWrapper, 3)


@pytest.mark.parametrize(
    "order",
    [
        (RANDOMIZE, e.EpisodeStatisticsWrapper, META, e.AutoResetWrapper, (e.VmapWrapper, 2)),
        (META, RANDOMIZE, (e.PooledInitVmapWrapper, 2, 2), e.EpisodeStatisticsWrapper),
    ],
)
def test_a_task_lasts_for_its_episodes_and_each_has_a_fresh_start(order):
    env = stack(PENDULUM, *order)
    first, _, infos = run(env, 7)
    close(infos.done[:, 0], [0, 0, 0, 0, 0, 1, 0])
    close(infos.inner_done[:, 0], [0, 1, 0, 1, 0, 1, 0])
    close(infos.episode_index[:, 0], [0, 1, 1, 2, 2, 0, 0])
    masses = infos.drawn_params["mass"]
    assert np.all(masses[:5] == first.drawn_params["mass"])
    assert len(np.unique(masses)) == 4
    assert len(np.unique([first.obs[:, 0], *infos.obs[1::2, :, 0]])) == 8
    close(infos.stats.reward[5], infos.reward[:6].sum(0))
    assert time_limit(env) == infos.stats.length[5, 0] == 6


def test_tasks_are_drawn_by_weight_and_kept_over_a_meta_episode():
    tasks = e.MultiTaskWrapper([Counter(1), Counter(2, 50.0), Counter()], weights=[1, 3, 0])
    env = stack(tasks, (e.MetaEpisodeWrapper, 2), e.AutoResetWrapper, (e.VmapWrapper, 1000))
    first, _, infos = run(env, 4)
    close(np.bincount(first.task, minlength=3) / 1000, [0.25, 0.75, 0], 0.04)
    close(infos.next_task[:2], [first.task] * 2)
    close(infos.done[1], first.task == 0)
    close(infos.obs >= 50, infos.task == 1)
    assert np.any(infos.task[3] != infos.next_task[3])


def test_each_task_plays_as_it_does_alone():
    tasks = [e.create("enfold::Maze-v0", {"size": 5}), e.create("enfold::CartPole-v1"), PENDULUM]
    env = e.MultiTaskWrapper(tasks)
    assert env.action_space.shape == {"continuous": (1,), "discrete": ()}
    assert (env.observation_space.shape, env.max_steps) == ((75,), 500)

    @jax.jit
    def step(env):
        state = env.init(KEY)[0]
        return state, env.step(state, {"continuous": jnp.array([0.5]), "discrete": 1})[1]

    for i, (task, action) in enumerate(zip(tasks, (1, 1, np.array([0.5])), strict=True)):
        state, info = step(env.replace(task=i))
        alone = jax.jit(task.step)(state.states[i], action)[1]
        close(info.obs, np.pad(np.ravel(alone.obs).astype(float), (0, 75 - alone.obs.size)))
        assert (info.task, info.reward) == (i, alone.reward)
        mask = [alone.get("action_mask"), [1, 1, 0, 0], [1, 0, 0, 0]][i]
        close(info.action_mask["discrete"], np.int32(mask))
        assert info.action_used["continuous"] == (i == 2) != info.action_used["discrete"]
        assert env.render(state).shape == task.render(state.states[i]).shape
    assert pickle.loads(pickle.dumps(env)) == env


def test_like_trees_are_padded_leaf_by_leaf():
    small = Echo(e.PyTreeSpace({"a": e.Discrete([2], start=5), "b": e.Continuous([1.0], [2.0])}))
    large = Echo(e.PyTreeSpace({"a": e.Discrete([3, 2]), "b": e.Continuous([0.0, 3], [1.0, 4])}))
    env = e.MultiTaskWrapper([small, large], task=0)
    assert env.action_space["b"] == e.Continuous([0.0, 3], [2.0, 4])
    assert env.observation_space["b"] == e.Continuous([0.0, 0], [2.0, 4])
    action = {"a": np.array([1, 1]), "b": np.array([0.5, 3.5])}
    info = jax.jit(lambda env: env.step(env.init(KEY)[0], action)[1])(env)  # with traced bounds
    assert_trees_match(info.obs, {"a": np.int32([6, 0]), "b": np.float32([1, 0])})
    close(info.action_mask["a"], [[1, 1, 0], [1, 0, 0]])
    close(info.action_used["b"], [1, 0])


def test_an_agent_that_a_task_lacks_is_not_alive():
    groups = [e.create("enfold::Rendezvous-v0", {"num_agents": n}, 3) for n in (2, 3)]
    env = stack(e.MultiTaskWrapper(groups), e.StackAgentsWrapper, e.AutoResetWrapper)
    infos = run(e.VmapWrapper(env, 8), 4)[2]
    close(infos.alive[..., 2], infos.task == 1)
    close(infos.reward[..., 2] != 0, infos.next_task == 1)
    close(infos.global_obs[..., -1] != 0, infos.task == 1)
    assert 0 < infos.task.mean() < 1


def test_each_task_keeps_its_own_lasting_state_and_extras():
    tasks = [e.ObservationNormalizationWrapper(Counter(1)), Walk()]
    env = e.AutoResetWrapper(e.MultiTaskWrapper(tasks))
    first, state, infos = run(env, np.ones(12, int))
    close(infos.success, infos.next_task == 1)
    assert state.unwrapped.states[1]["episodes"] == infos.task.sum()
    assert first.get("unnormalized_obs") is None
    assert e.freeze(env, state).unwrapped.envs[0].frozen.count > 1
    with pytest.raises(ValueError, match="keeps state"):
        e.PooledInitVmapWrapper(env.env, 2, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"envs": Counter()}, "takes a list"),
        ({"envs": [e.VmapWrapper(Counter(), 2)]}, "Put those wrappers outside"),
        ({"envs": [Counter(), e.create("enfold::TicTacToe-v0")]}, "all have one agent"),
        ({"envs": [Counter()], "weights": [1, 2]}, "one for each task"),
        ({"envs": [Counter()], "weights": [0]}, "not all zero"),
        ({"envs": [Counter()], "task": 1}, "from 0 to 0"),
    ],
)
def test_bad_tasks_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        e.MultiTaskWrapper(**arguments)


starts = []


class Costly(Counter):
    """Records every start that really runs, and ends when told to."""

    def init(self, key):
        jax.debug.callback(starts.append, jax.random.uniform(key, (4096,)).max())
        return super().init(key)

    def step(self, state, action):
        return state, e.Info(obs=jnp.float32(0), reward=0, terminated=action == 1)


def test_resets_stay_sparse_through_the_wrappers():
    inner = (e.ObservationNoiseWrapper, 0.1), (e.ActionDelayWrapper, 0), (e.MetaEpisodeWrapper, 2)
    outer = (e.StickyActionWrapper, 0.0), (e.ObservationDelayWrapper, 1)
    env = stack(e.MultiTaskWrapper([Costly(), Counter()], task=0), *inner)
    env = stack(e.AutoResetWrapper(env, chunk_size=1), (e.VmapWrapper, 256), *outer)
    env = e.ObserveStateWrapper(env, lambda state: state.task)
    state, step, counts = jax.jit(env.init)(KEY)[0], jax.jit(env.step), []
    for ends in (0, 1, 1):
        jax.effects_barrier()
        starts.clear()
        state, info = jax.block_until_ready(step(state, np.int32(np.arange(256) < ends)))
        jax.effects_barrier()
        counts.append(len(starts))
    assert info.done.sum() == 1
    assert counts[0] == 0
    assert 0 < counts[1] <= 32
    assert counts[2] == 1


def test_two_padded_choices_have_a_mask_of_rows():
    tasks = [Echo(e.Discrete([2, n], joint_mask=False)) for n in (3, 5)]
    env = e.MultiTaskWrapper(tasks, task=0)
    actions = e.rollout(env, None, jax.random.key(0), 50).steps.action
    assert actions.max(0).tolist() == [1, 2]


def test_evaluate_refuses_to_add_up_the_rewards_of_different_players():
    game = e.CurrentPlayerWrapper(e.envs.TicTacToe())
    env = e.MultiTaskWrapper([game, e.envs.Maze(size=5)])
    with pytest.raises(ValueError, match="Evaluate each task by itself"):
        e.evaluate(env, None, jax.random.key(0), 2)
