import jax.numpy as jnp
import numpy as np
import pytest
import torch

import enfold
from benchmarks.torch_trainers import rsl_rl_runner
from enfold.bridges.gymnasium import to_vector_env
from enfold.bridges.rsl_rl import to_rsl_rl
from enfold.envs import CartPole, Pendulum
from tests.toys import Echo

PENDULUM = enfold.with_backend(Pendulum(max_steps=3), "native")


class Fragile(Pendulum):
    """Ends in the upper half, and shows its critic more."""

    def init(self, key):
        return self._reveal(*super().init(key))

    def step(self, state, action):
        state, info = self._reveal(*super().step(state, action))
        return state, info.update(terminated=info.obs[0] > 0)

    def _reveal(self, state, info):
        return state, info.update(global_obs={"a": 2 * info.obs, "b": jnp.int32(7)})


def test_time_outs_last_observations_and_the_critics_view():
    task = Fragile(max_steps=3)
    env, envs = to_rsl_rl(task, 8, seed=5), to_vector_env(task, 8, "SameStep")
    np.testing.assert_array_equal(env.get_observations()["policy"], envs.reset(seed=5)[0])
    lengths, ends = np.zeros(8), np.zeros(2)
    for actions in torch.linspace(-2, 2, 56).reshape(7, 8, 1):
        seen, rewards, dones, extras = env.step(actions)
        obs, reward, terminated, truncated, infos = envs.step(actions.numpy())
        np.testing.assert_array_equal(seen["critic"], np.c_[2 * obs, np.full(8, 7)])
        np.testing.assert_array_equal(rewards, reward)
        np.testing.assert_array_equal(dones, terminated | truncated)
        np.testing.assert_array_equal(extras["time_outs"], truncated & ~terminated)
        for i in np.flatnonzero(dones):
            np.testing.assert_array_equal(extras["final_obs"]["policy"][i], infos["final_obs"][i])
        lengths = np.where(dones, 0, lengths + 1)
        assert env.episode_length_buf.tolist() == lengths.tolist()
        ends += terminated.sum(), extras["time_outs"].sum()
    assert ends.all()


def test_lengths_that_rsl_rl_sets_shorten_the_first_episodes():
    env = to_rsl_rl(PENDULUM, 3, seed=0)
    env.episode_length_buf = torch.tensor([0, 1, 2])
    steps = [env.step(torch.zeros(3, 1)) for _ in range(4)]
    assert [x[3]["time_outs"].tolist().index(True) for x in steps] == [2, 1, 0, 2]
    is_last = (steps[0][0]["policy"] == steps[0][3]["final_obs"]["policy"]).all(1)
    assert is_last.tolist() == [True, True, False]


def test_its_runner_updates_the_policy():
    runner = rsl_rl_runner(to_rsl_rl(PENDULUM, 3, seed=0))
    before = [x.detach().clone() for x in runner.alg.actor.parameters()]
    runner.learn(2, init_at_random_ep_len=True)
    assert not any(map(torch.equal, before, runner.alg.actor.parameters()))


def test_its_runner_trains_with_random_network_distillation():
    env = to_rsl_rl(PENDULUM, 3, seed=0)
    sizes = {"num_outputs": 2, "predictor_hidden_dims": [4], "target_hidden_dims": [4]}
    runner = rsl_rl_runner(env, rnd_cfg={"weight": 2.0, **sizes})
    before = [x.detach().clone() for x in runner.alg.rnd.predictor.parameters()]
    runner.learn(1)
    assert runner.alg.rnd.initial_weight == pytest.approx(2 * PENDULUM.dt)
    assert not any(map(torch.equal, before, runner.alg.rnd.predictor.parameters()))


def test_only_the_critic_sees_a_privileged_state():
    parts = {
        "state": PENDULUM.observation_space,
        "privileged_state": enfold.Continuous(0.0, 9.0, shape=(5,)),
    }
    robot = enfold.MapObservationWrapper(
        PENDULUM,
        lambda x: {"state": x, "privileged_state": jnp.full(5, 7.0)},
        enfold.PyTreeSpace(parts),
    )
    seen, *_, extras = to_rsl_rl(robot, 2).step(torch.zeros(2, 1))
    for groups in (seen, extras["final_obs"]):
        assert (groups["policy"].shape, groups["critic"].tolist()) == ((2, 3), [[7] * 5] * 2)


def test_without_a_seed_pytorchs_own_decides():
    def start(seed):
        torch.manual_seed(seed)
        return to_rsl_rl(PENDULUM, 3).get_observations()["policy"].tolist()

    assert start(0) == start(0) != start(1)


def test_what_rsl_rl_cannot_take_is_refused():
    with pytest.raises(ValueError, match="continuous actions"):
        to_rsl_rl(CartPole(), 2)
    with pytest.raises(ValueError, match="TruncationWrapper"):
        to_rsl_rl(Echo(enfold.Continuous(0.0, 1.0, shape=(1,))), 2)
