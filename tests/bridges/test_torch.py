"""The Gymnasium bridges under TorchRL and skrl."""

import gymnasium
import pytest
import torch
from skrl.agents.torch.ppo import PPO
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.trainers.torch import SequentialTrainer
from skrl.utils.model_instantiators.torch import categorical_model, deterministic_model
from torchrl.envs import GymWrapper

import enfold
from enfold import Discrete, PyTreeSpace
from enfold.bridges.gymnasium import to_env, to_vector_env
from tests.toys import Echo

TASKS = {
    "board": enfold.create("enfold::Maze-v0", max_steps=5),
    "tuple of starts": enfold.TruncationWrapper(
        Echo(PyTreeSpace((Discrete(3, start=10), Discrete([2, 2])))), 5
    ),
}


def flat(env):
    env = enfold.ContinuousObservationWrapper(enfold.FlattenObservationWrapper(env))
    return enfold.FlattenActionWrapper(env, joint=True)


@pytest.mark.parametrize("task", TASKS)
def test_torchrl_plays_any_space_once_it_is_flat(task):
    env = GymWrapper(to_env(flat(TASKS[task])), categorical_action_encoding=True)
    steps = env.rollout(12, break_when_any_done=False)
    assert steps["observation"].shape == (12, *flat(TASKS[task]).observation_space.shape)
    assert steps["next", "done"].sum() >= 2


@pytest.mark.filterwarnings("ignore:Nothing is drawn")
def test_skrls_default_trainer_updates_its_policy():
    env = wrap_env(to_vector_env(flat(TASKS["board"]), 4, gymnasium.vector.AutoresetMode.SAME_STEP))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    network = [{"name": "net", "input": "OBSERVATIONS", "layers": [8], "activations": "tanh"}]
    models = {
        "policy": categorical_model(**spaces, network=network, output="ACTIONS"),
        "value": deterministic_model(**spaces, network=network, output="ONE"),
    }
    settings = {"rollouts": 8, "experiment": {"write_interval": 0, "checkpoint_interval": 0}}
    memory = RandomMemory(memory_size=8, num_envs=4)
    agent = PPO(models=models, memory=memory, cfg=settings, **spaces)
    run = {"timesteps": 8, "close_environment_at_exit": False}
    trainer = SequentialTrainer(env=env, agents=agent, cfg=run)
    models["policy"].init_state_dict(role="policy")
    before = [x.detach().clone() for x in models["policy"].parameters()]
    trainer.train()
    assert not any(map(torch.equal, before, models["policy"].parameters()))
