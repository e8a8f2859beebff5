"""The bridges to PyTorch's trainers. `python -m tests.stored.torch_cases FOLDER` writes them."""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch

from enfold import envs
from enfold.bridges import rsl_rl, sb3, torchrl
from tests.stored import cases


def step(name, bridge):
    """The rewards of a few steps."""
    action, rewards = np.ones((2, 1), np.float32), []
    for _ in range(cases.STEPS):
        if name == "torchrl":
            given = bridge.full_action_spec.zero().set("action", torch.tensor(action))
            reward = bridge.step(given)["next", "reward"]
        else:
            reward = bridge.step(action if name == "sb3" else torch.tensor(action))[1]
        rewards.append(np.asarray(reward).tolist())
    return rewards


if __name__ == "__main__":
    made = {
        "sb3": sb3.to_vec_env(envs.Pendulum(), 2),
        "rsl_rl": rsl_rl.to_rsl_rl(envs.Pendulum(), 2, seed=0),
        "torchrl": torchrl.to_torchrl(envs.Pendulum(), 2),
    }
    made["sb3"].reset()
    made["torchrl"].reset()
    stored = {name: (pickle.dumps(bridge), step(name, bridge)) for name, bridge in made.items()}
    cases.dump(Path(sys.argv[1]), "torch_bridges", stored)
