import jax
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

import enfold
from enfold import Discrete, PyTreeSpace
from enfold.bridges._stateful.xla import XlaBatch
from enfold.bridges.gymnasium import to_env, to_vector_env
from enfold.bridges.sb3 import to_vec_env
from tests.bridges.games import Fuse, Siege, Turns, assert_alike
from tests.docstrings import check_docstrings
from tests.toys import Counter, Echo

CARTPOLE = enfold.create("enfold::CartPole-v1")


def test_ppo_learns_cartpole():
    torch.set_num_threads(1)
    envs = VecMonitor(to_vec_env(CARTPOLE, 16))
    model = PPO(
        "MlpPolicy", envs, n_steps=64, batch_size=256, n_epochs=8, learning_rate=2e-3, seed=0
    )
    before, _ = evaluate_policy(model, envs, 16, deterministic=False)
    after, _ = evaluate_policy(model.learn(20_000), envs, 16, deterministic=False)
    assert before < 40
    assert after > 200


def test_random_play_equals_sb3s_own_vec_env():
    ours, theirs = to_vec_env(Fuse(), 5), DummyVecEnv([lambda: to_env(Fuse())] * 5)
    assert ours.seed(3) == theirs.seed(3)
    for _ in range(2):
        jax.tree.map(np.testing.assert_array_equal, ours.reset(), dict(theirs.reset()))
        for actions in (np.random.default_rng(0).random((20, 5)) < 0.25).astype(int):
            (*values, infos), (obs, *expected, expected_infos) = (
                envs.step(actions) for envs in (ours, theirs)
            )
            jax.tree.map(np.testing.assert_array_equal, values, [dict(obs), *expected])
            assert (infos, ours.reset_infos) == (expected_infos, theirs.reset_infos)


@pytest.mark.parametrize(("limit", "truncated"), [(2, True), (3, False)])
def test_an_episode_end_is_reported_and_rewards_are_writable(limit, truncated):
    envs = to_vec_env(enfold.TruncationWrapper(Counter(), limit), 2)
    envs.reset()
    obs, rewards, dones, infos = [envs.step(np.zeros(2, int)) for _ in range(limit)][-1]
    rewards[0] += 1
    assert (obs.tolist(), rewards.tolist(), dones.tolist()) == ([0, 0], [2, 1], [True, True])
    assert infos[1] == {
        "terminal_observation": limit,
        "TimeLimit.truncated": truncated,
        "elapsed_steps": limit,
    }


def test_sb3s_checker_wrappers_and_rendering():
    check_env(to_env(CARTPOLE))
    envs = VecNormalize(to_vec_env(CARTPOLE, 16, render_mode="rgb_array"))
    envs.reset()
    assert envs.step(np.zeros(16, int))[0].shape == (16, 4)
    assert envs.render().shape == (4 * 192, 4 * 448, 3)


def test_binary_actions_come_as_floats():
    envs = to_vec_env(Echo(enfold.Discrete.from_shape(2, (2,), dtype=bool)), 1)
    envs.reset()
    assert envs.step(np.float32([[1, 0]]))[0].tolist() == [[1, 0]]
    with pytest.raises(ValueError, match=r"holds 0\.5"):
        envs.step(np.float32([[0.5, 0]]))


@pytest.mark.parametrize(
    "space",
    [
        Discrete(3, start=-1),
        Discrete([2, 3], start=[0, 10]),
        Discrete.from_shape(3, (2, 2)),
        Discrete.from_shape(2, (2, 3), dtype=bool),
    ],
    ids=str,
)
def test_ppo_trains_on_choices_of_any_start_and_shape(space):
    env = enfold.MapInfoWrapper(Echo(space), lambda info: info.update(played=info.obs))
    model = PPO("MlpPolicy", to_vec_env(env, 2), n_steps=32, batch_size=64, n_epochs=1, seed=0)
    played = []
    model.learn(64, lambda seen, _: played.extend(x["played"] for x in seen["infos"]) or True)
    assert np.array_equal(np.min(played, 0), space.low)
    assert np.array_equal(np.max(played, 0), space.high)


def test_an_observed_choice_counts_from_zero_in_a_last_observation_too():
    env = enfold.MapObservationWrapper(
        Echo(Discrete(3, start=10)), lambda x: {"x": x}, PyTreeSpace({"x": Discrete(3, start=10)})
    )
    envs = to_vec_env(enfold.TruncationWrapper(env, 1), 2)
    assert envs.observation_space.contains({"x": envs.reset()["x"][0]})
    obs, _, _, infos = envs.step(np.array([0, 2]))
    assert set(obs["x"]) <= {0, 1, 2}
    assert [info["terminal_observation"]["x"] for info in infos] == [0, 2]


def test_action_masks_are_for_the_next_action_and_infos_have_the_steps_own():
    envs = to_vec_env(Turns(), 2)
    envs.reset()
    for time in (1, 2):
        infos = envs.step(np.array([[time - 1, 0]] * 2))[3]
        assert infos[0]["action_mask"][0].tolist() == np.eye(3)[time].tolist()
        assert envs.env_method("action_masks")[1].tolist() == [*np.eye(3)[time % 2], 1, 1]
    assert not to_vec_env(CARTPOLE, 2).has_attr("action_masks")


def test_maskable_ppo_makes_only_legal_moves():
    model = MaskablePPO("MlpPolicy", to_vec_env(Turns(), 2), n_steps=16, batch_size=32, n_epochs=1)
    assert (model.learn(32).rollout_buffer.rewards == 1).all()


def test_it_steps_on_the_environments_backend(monkeypatch):
    def play(env):
        envs = to_vec_env(env, 3)
        envs.seed(0)
        return envs.reset(), envs.step(np.array([1, 0, 1]))

    expected = play(enfold.with_backend(Fuse(), "xla"))
    monkeypatch.delattr(XlaBatch, "_compile")
    assert_alike(play(enfold.with_backend(Fuse(), "native")), expected)


def test_stacked_agents_are_the_vector_bridges_rows():
    team = enfold.StackAgentsWrapper(enfold.create("enfold::Rendezvous-v0", max_steps=2))
    ours, theirs = to_vec_env(team, 2), to_vector_env(team, 2, "SameStep")
    assert ours.seed(4) == [4, 4, 4, 5, 5, 5]
    np.testing.assert_array_equal(ours.reset(), theirs.reset(seed=4)[0])
    for actions in np.linspace(-1, 1, 24).reshape(2, 6, 2):
        (*values, infos), (obs, rewards, _, cut, told) = ours.step(actions), theirs.step(actions)
        jax.tree.map(np.testing.assert_array_equal, values, [obs, rewards, cut])
    for info, last in zip(infos, told["final_obs"], strict=True):
        np.testing.assert_array_equal(info["terminal_observation"], last)
        assert (info["TimeLimit.truncated"], info["alive"], len(info["global_obs"])) == (1, 1, 6)
    with pytest.raises(ValueError, match=r"to_vec_env\(enfold.StackAgentsWrapper\(env\)"):
        to_vec_env(team.env, 2)


def test_maskable_ppo_reads_each_agents_mask():
    envs = to_vec_env(enfold.StackAgentsWrapper(Siege()), 2)
    model = MaskablePPO("MlpPolicy", envs, n_steps=8, batch_size=48, n_epochs=1)
    assert model.learn(48).rollout_buffer.rewards.min() > 0


def test_parameters_are_attributes():
    envs = to_vec_env(Counter(), 2)
    envs.reset()
    envs.step(np.zeros(2, int))
    assert envs.get_attr("length") == [3, 3]
    assert not envs.has_attr("width")
    envs.set_attr("length", 2)
    assert envs.step(np.zeros(2, int))[2].all()
    envs.set_attr("start", 5.0)
    assert [envs.step(np.zeros(2, int))[0][0] for _ in range(2)] == [6, 5]
    assert envs.env_method("replace", start=1.0, indices=1) == [Counter(2, 1.0)]
    with pytest.raises(ValueError, match="VmapEnvsWrapper"):
        envs.set_attr("length", 1, indices=0)


def test_the_docstrings_hold():
    check_docstrings("enfold.bridges.sb3")
