"""PyTorch trainers learn through each way in."""

import os
import subprocess
import sys

import jax
import pytest
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecMonitor

import enfold
from benchmarks.torch_trainers import SIZE, create, rsl_rl_ppo, torchrl_ppo
from enfold.bridges.rsl_rl import to_rsl_rl
from enfold.bridges.sb3 import to_vec_env
from enfold.bridges.torchrl import to_torchrl
from tests.pages import ROOT

pytestmark = pytest.mark.long

GAME = enfold.CurrentPlayerWrapper(enfold.create("enfold::TicTacToe-v0"))
GAME = enfold.ContinuousObservationWrapper(enfold.FlattenObservationWrapper(GAME))


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


def test_torchrls_ppo_learns_cartpole():
    assert torchrl_ppo(to_torchrl(create("CartPole-v1"), SIZE), 100_000) > 200


def test_rsl_rl_learns_pendulum():
    assert rsl_rl_ppo(to_rsl_rl(create("Pendulum-v1"), SIZE, seed=0), 200_000) > -300


class AgainstRandomPlay(enfold.Environment):
    """Tic-tac-toe for the first player."""

    observation_space, action_space = GAME.observation_space, GAME.action_space

    def init(self, key):
        state, info = GAME.init(key)
        return (state, key), info

    def step(self, state, action):
        key, draw = jax.random.split(state[1])
        board, info = ours = GAME.step(state[0], action)
        reply = self.action_space.sample(draw, info.action_mask)
        board, info = jax.lax.cond(info.done, lambda: ours, lambda: GAME.step(board, reply))
        return (board, key), info.update(reward=info.rewards[0])


def test_maskable_ppo_learns_tictactoe():
    envs = VecMonitor(to_vec_env(enfold.with_backend(AgainstRandomPlay(), "native"), 32))
    settings = {"n_steps": 32, "batch_size": 256, "n_epochs": 4, "learning_rate": 3e-3}
    model = MaskablePPO("MlpPolicy", envs, seed=0, **settings)
    before, _ = evaluate_policy(model, envs, 512, deterministic=False)
    after, _ = evaluate_policy(model.learn(60_000), envs, 512)
    assert before < 0.45
    assert after > 0.85


def test_the_example_learns_from_a_wheel_where_jax_is_not_installed(tmp_path):
    def run(*words):
        environ = {name: x for name, x in os.environ.items() if name != "PYTHONPATH"}
        command = [tmp_path / "venv/bin/python", *words]
        return subprocess.check_output(command, cwd=tmp_path, env=environ, text=True)

    wheel = enfold.export(create("CartPole-v1"), "cartpole", tmp_path)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    version = torch.__version__.partition("+")[0]
    run("-m", "pip", "install", "-q", "--no-compile", f"torch=={version}", wheel)
    installed = run("-m", "pip", "freeze").lower()
    assert "jax" not in installed
    assert "enfold" not in installed.replace(str(tmp_path).lower(), "")
    assert float(run(ROOT / "examples/torch_ppo.py", "cartpole").split()[2]) > 300
