"""The Gymnasium bridges with tensors, and under TorchRL and skrl."""

import gymnasium
import jax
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
from tests.bridges.games import Fuse, assert_alike, play_at_random
from tests.docstrings import check_docstrings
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


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_tensors_hold_what_arrays_hold(mode):
    def as_array(x):
        if isinstance(x, torch.Tensor):
            return x.numpy()[()]
        assert x.dtype in (bool, object)  # Gymnasium's masks, and final_obs
        for i, row in enumerate(x if x.dtype == object else ()):
            x[i] = jax.tree.map(lambda tensor: tensor.numpy()[()], row)
        return x

    env = enfold.with_backend(Fuse(), "native")
    ours, theirs = (play_at_random(to_vector_env(env, 5, mode, x)) for x in ("torch", "numpy"))
    assert all(isinstance(x, torch.Tensor) for x in ours[1][1:4])
    assert_alike(jax.tree.map(as_array, ours), jax.tree.map(lambda x: x, theirs))


def test_an_action_may_hold_any_tensor():
    space = PyTreeSpace({"a": (Discrete(3), enfold.Continuous(0.0, 1.0))})
    envs = to_vector_env(Echo(space), 1, arrays="torch")
    envs.reset()
    push = torch.tensor([0.5], dtype=torch.bfloat16, requires_grad=True)
    assert [x.item() for x in envs.step({"a": (torch.tensor([2]), push)})[0]["a"]] == [2, 0.5]
    with pytest.raises(ValueError, match="holds 3"):
        envs.step({"a": (torch.tensor([3]), push)})


@pytest.mark.parametrize("name", ["rsl_rl", "torchrl"])
def test_the_docstrings_hold(name):
    check_docstrings(f"enfold.bridges.{name}")
