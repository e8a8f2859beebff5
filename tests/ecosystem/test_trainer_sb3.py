"""Stable-Baselines3 on a suite's task. `make test-long` adds it to the suites' environment."""

import pytest

import enfold


@pytest.mark.long
def test_ppo_learns_simple_spread_with_each_agent_as_a_row():
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecMonitor

    from enfold.bridges.sb3 import to_vec_env

    torch.set_num_threads(1)
    team = enfold.StackAgentsWrapper(enfold.create("jaxmarl::MPE_simple_spread_v3"))
    envs = VecMonitor(to_vec_env(team, 64))
    settings = {"n_steps": 25, "batch_size": 1200, "n_epochs": 4, "learning_rate": 3e-3}
    model = PPO("MlpPolicy", envs, gamma=0.9, seed=0, **settings)
    before, _ = evaluate_policy(model, envs, 1920, deterministic=False)
    after, _ = evaluate_policy(model.learn(600_000), envs, 1920)
    print(f"An agent's mean return went from {before:.1f} to {after:.1f}.")
    assert before < -25
    assert after > -20
