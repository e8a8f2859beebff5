"""PyTorch trainers learn through each way in."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO

import enfold
from benchmarks.torch_trainers import SIZE, create, rsl_rl_ppo, torchrl_ppo
from enfold.bridges.rsl_rl import to_rsl_rl
from enfold.bridges.sb3 import to_vec_env
from enfold.bridges.torchrl import to_torchrl
from tests.pages import ROOT

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


def test_torchrls_ppo_learns_cartpole():
    assert torchrl_ppo(to_torchrl(create("CartPole-v1"), SIZE), 100_000) > 200  # 22 at random


def test_rsl_rl_learns_pendulum():
    assert rsl_rl_ppo(to_rsl_rl(create("Pendulum-v1"), SIZE, seed=0), 200_000) > -300  # -1,200


def test_maskable_ppo_learns_to_beat_random_play_at_tictactoe():
    def against_random_play(model):
        """The first player's mean result."""
        envs, rng, results = to_vec_env(game, 256), np.random.default_rng(0), np.zeros(256)
        obs, playing = envs.reset(), np.ones(256, bool)
        for turn in range(9):
            masks = np.stack(envs.env_method("action_masks"))
            moves = model.predict(obs, action_masks=masks, deterministic=True)[0]
            moves = np.argmax(masks * rng.random(masks.shape), 1) if turn % 2 else moves
            obs, rewards, dones, _ = envs.step(moves)
            results += playing * rewards * (-1) ** turn
            playing &= ~dones
        return results.mean()

    game = enfold.CurrentPlayerWrapper(create("TicTacToe-v0"))
    game = enfold.ContinuousObservationWrapper(enfold.FlattenObservationWrapper(game))
    # The next position is the opponent's, so its value must not count for the mover.
    settings = {"n_steps": 32, "batch_size": 256, "n_epochs": 4, "learning_rate": 3e-3}
    model = MaskablePPO("MlpPolicy", to_vec_env(game, 32), gamma=0, seed=0, **settings)
    before = against_random_play(model)
    after = against_random_play(model.learn(60_000))
    print(before, after)
    assert before < after > 0.8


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
