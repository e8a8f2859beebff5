import copy

import jax
import numpy as np
import pytest
import torch
from torchrl.collectors import Collector
from torchrl.envs import RewardSum, StepCounter, check_env_specs

import enfold
from enfold import Continuous, Discrete, PyTreeSpace
from enfold.bridges.gymnasium import to_vector_env
from enfold.bridges.torchrl import to_torchrl
from tests.bridges.games import Fuse, Pair, Siege, Turns
from tests.toys import Counter, Echo

RENDEZVOUS = enfold.create("enfold::Rendezvous-v0", max_steps=3)
PARTS = {
    "choice": Discrete(3, start=-1),
    "image": Discrete.from_shape(256, (3, 3), dtype=np.uint8),
    "switches": Discrete.from_shape(2, (3,), dtype=bool),
    "pair": Pair(Continuous(-1.0, 1.0, shape=(2,)), (Discrete([2, 5], start=1, dtype=np.uint32),)),
}


def native(env):
    return enfold.with_backend(env, "native")


def test_steps_are_the_vector_bridges_with_true_last_observations():
    env, envs = to_torchrl(native(Fuse()), 5, extras=["life"]), to_vector_env(Fuse(), 5, "Disabled")
    check_env_specs(copy.deepcopy(env))
    env.set_seed(3)
    steps, obs = env.rollout(14, break_when_any_done=False), envs.reset(seed=3)[0]
    for step in steps.unbind(1):
        np.testing.assert_allclose(step["observation", "place"], obs["place"])
        obs, reward, terminated, truncated, info = envs.step(step["action"].numpy())
        np.testing.assert_allclose(step["next", "observation", "place"], obs["place"])
        assert step["next", "life", "right"].tolist() == info["life"]["right"].tolist()
        ended = terminated | truncated
        ours = [step["next", name][:, 0] for name in ("reward", "terminated", "truncated", "done")]
        np.testing.assert_allclose(ours, [reward, terminated, truncated, ended])
        obs = envs.reset(options={"reset_mask": ended})[0]
    assert steps["next", "truncated"].any()


def test_a_transform_can_end_an_episode_early():
    counters = enfold.VmapEnvsWrapper(native(Counter(np.array([2, 9]))), 2)
    env = to_torchrl(counters).append_transform(StepCounter(3))
    steps = env.rollout(7, break_when_any_done=False)
    assert steps["observation"].tolist() == [[0, 1, 0, 1, 0, 1, 0], [0, 1, 2, 0, 1, 2, 0]]


def test_random_moves_are_legal_beneath_other_transforms_too():
    env = to_torchrl(native(Turns()), 8).append_transform(RewardSum())
    check_env_specs(env)
    steps = env.rollout(6, break_when_any_done=False)
    assert (steps["next", "reward"] == 1).all()
    assert set(steps["action"][..., 1].unique().tolist()) == {0, 1}


@pytest.mark.parametrize("view", [enfold.CurrentPlayerWrapper, enfold.StackAgentsWrapper])
def test_a_collectors_random_policy_makes_only_legal_moves(view):
    env = to_torchrl(view(enfold.create("enfold::TicTacToe-v0")), 8)
    (steps,) = Collector(env, None, frames_per_batch=160, total_frames=160)
    steps = steps.get("agents", steps)
    legal = steps["action_mask"].gather(-1, steps["action"][..., None])[..., 0]
    assert legal[steps["action_mask"].any(-1)].all()


@pytest.mark.parametrize("shares_state", [False, True])
def test_after_a_collectors_set_seed_later_episodes_repeat(shares_state):
    batch = enfold.VmapWrapper(enfold.AutoResetWrapper(Fuse()), 4)
    batch = enfold.RewardNormalizationWrapper(batch) if shares_state else batch

    def starts(seed):
        collector = Collector(to_torchrl(batch), None, frames_per_batch=80, total_frames=80)
        collector.set_seed(seed)
        seen = next(iter(collector))["observation"]
        return [row["place"][row["time"] == 0][1:5].tolist() for row in seen.unbind(0)]

    first = starts(0)
    assert first == starts(0)
    assert len({*np.ravel(first), *np.ravel(starts(9))}) == 32


def test_a_spec_holds_every_value_of_the_space_and_no_other():
    space = {
        "open": Continuous(np.array([0, -np.inf, 2, -3e38]), np.array([1, np.inf, np.inf, 3e38])),
        "byte": Discrete(256, dtype=np.uint8),
        "true": Discrete.from_bounds(True, True, bool),
    }
    env = to_torchrl(Echo(PyTreeSpace(space)), 2)
    check_env_specs(env)
    acted, seen = env.full_action_spec["action"], env.observation_spec["observation"]
    for spec in (acted["open"], seen["open"], acted["open"].clone()):
        assert spec.project(torch.tensor([[5.0, 5, -5, 5]] * 2)).tolist() == [[1, 5, 2, 5]] * 2
        assert spec.is_in(drawn := spec.rand((99,)))
        assert drawn.abs().max() < 99
    assert seen["byte"].is_in(torch.tensor([0, 255]))
    assert not seen["true"].is_in(torch.tensor([True, False]))
    assert to_torchrl(Turns(), 2).action_spec.rand((99,))[..., 1].max() == 1


def test_each_instance_has_its_own_bounds():
    make = jax.vmap(lambda most: enfold.create("enfold::Pendulum-v1").replace(max_torque=most))
    env = to_torchrl(enfold.VmapEnvsWrapper(make(np.array([1.0, 3.0])), 2))
    assert env.action_spec.project(torch.full((2, 1), 9.0)).tolist() == [[1], [3]]


def test_every_kind_of_space_has_a_spec_and_choices_count_from_zero():
    env = to_torchrl(Echo(PyTreeSpace(PARTS)), 3)
    check_env_specs(env)
    step = env.rand_step(env.reset())
    assert env.observation_spec["observation"].is_in(step["next", "observation"])
    for key, start in [("choice", -1), ("switches", 0), (("pair", "right", "0"), 1)]:
        assert torch.equal(step["next", "observation", key].long(), step["action", key] + start)


def test_each_agent_is_a_group_of_one():
    env = to_torchrl(native(Siege()), 2)
    check_env_specs(env)
    steps = env.rollout(7, break_when_any_done=False)
    assert env.group_map == {agent: [agent] for agent in Siege.agents}
    assert steps["next", "early_0", "alive"][0, :, 0].tolist() == [1, 0, 0, 1, 1, 1, 0]
    for agent in Siege.agents:
        assert steps[agent].shape == (2, 7, 1)
        assert steps[agent, "action"].min() > 0
        assert torch.equal(steps["next", agent, "reward"][..., 0].long(), steps[agent, "action"])


def test_stacked_agents_are_one_group_and_may_share_statistics():
    batch = enfold.VmapWrapper(enfold.AutoResetWrapper(RENDEZVOUS), 2)
    env = to_torchrl(enfold.StackAgentsWrapper(enfold.ObservationNormalizationWrapper(batch)))
    check_env_specs(env)
    steps = env.rollout(5, break_when_any_done=False)
    assert steps["next", "agents", "reward"].shape == (2, 5, 3, 1)
    assert steps["next", "truncated"][0, :, 0].tolist() == [0, 0, 1, 0, 0]
    assert not torch.equal(steps["next", "global_obs"][:, 2], steps["global_obs"][:, 3])
    assert torch.equal(steps["next", "global_obs"][:, 1], steps["global_obs"][:, 2])


def test_what_torchrl_cannot_take_is_refused():
    joint = enfold.MapInfoWrapper(Turns(), lambda info: info.update(action_mask=info.action_mask.T))
    with pytest.raises(ValueError, match="joint=True"):
        to_torchrl(joint, 2)
    with pytest.raises(ValueError, match=r"names from \['life'\]"):
        to_torchrl(native(Fuse()), 5, extras=["stats"])
    env = to_torchrl(native(Fuse()), 5)
    for entries, message in [
        ({"action": torch.zeros(5, 2, dtype=int)}, r"has shape \(5, 2\). Give it \(5,\)"),
        ({"action": torch.full([5], 2)}, "holds 2"),
        ({"_step": torch.arange(5) > 0}, "step together"),
    ]:
        with pytest.raises(ValueError, match=message):
            env.step(env.reset().update(entries))
