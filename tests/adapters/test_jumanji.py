import jax
import jax.numpy as jnp
import jumanji
import matplotlib.pyplot as plt
import numpy as np
import pytest
from jumanji import environments, wrappers
from jumanji.environments.routing.mmst.generator import SplitRandomGenerator
from jumanji.environments.routing.sokoban import generator as sokoban

import enfold
from enfold.adapters.jumanji import JumanjiAdapter
from enfold.core.agents import stack_values
from tests.adapters import contract

KEY = jax.random.key(0)


def beside_the_suite(name, max_steps, steps=30):
    """Holds one episode against the suite's; returns the environment and each step's results."""

    def make():
        return enfold.create(f"jumanji::{name}", max_steps=max_steps)

    first, _, actions, infos = contract.check_contract(make, steps)
    env = make()
    suite = jumanji.make(name, **({} if max_steps == "default" else {"time_limit": max_steps}))
    step = jax.jit(suite.step)
    state, timestep = jax.jit(suite.reset)(KEY)

    def joint(value):
        return stack_values([value[agent] for agent in env.agents]) if env.agents else value

    contract.assert_close(first.get("global_obs", first.obs), timestep.observation)
    results = []
    for t in range(contract.episode_length(infos)):
        info = contract.at(infos, t)
        state, timestep = step(state, joint(contract.at(actions, t)))
        contract.assert_close(
            (info.get("global_obs", info.obs), joint(info.reward), info.done, info.suite),
            (timestep.observation, timestep.reward, timestep.last(), timestep.extras),
        )
        results.append((info, timestep))
    assert info.done
    return env, results


@pytest.mark.parametrize(
    ("name", "max_steps", "flag"),
    [
        ("Maze-v0", 3, "truncated"),
        ("Snake-v1", 10, "truncated"),
        ("TSP-v1", "default", "terminated"),
        ("Minesweeper-v0", "default", "terminated"),
    ],
)
def test_an_episode_equals_the_suites(name, max_steps, flag):
    _, results = beside_the_suite(name, max_steps)
    assert results[-1][0].get(flag)
    for info, timestep in results[:-1]:
        np.testing.assert_array_equal(info.action_mask, timestep.observation.action_mask)


def test_connectors_agents_finish_one_by_one():
    _, results = beside_the_suite("Connector-v3", 30)
    for info, timestep in results:
        alive = [info.alive[f"agent_{i}"] for i in range(10)]
        assert alive == (timestep.discount > 0).tolist()
        assert info.active == info.alive
    # A discount of 0 in mid-episode ends nothing.
    assert any(np.any(timestep.discount == 0) and not info.done for info, timestep in results)


@pytest.mark.parametrize(
    ("name", "field"),
    [("LevelBasedForaging-v0", "agents_view"), ("SearchAndRescue-v0", "searcher_views")],
)
def test_each_agent_sees_its_own_view(name, field):
    env, results = beside_the_suite(name, 3, steps=3)
    info, timestep = results[-1]
    assert env.agents == ("agent_0", "agent_1")
    assert info.truncated
    assert all(info.alive.values())
    contract.assert_close(
        getattr(info.obs["agent_1"], field), getattr(timestep.observation, field)[1]
    )


def test_reaching_the_goal_on_the_last_allowed_step_is_terminated_alone():
    length = contract.episode_length(contract.play(enfold.create("jumanji::Maze-v0"), 100)[3])
    assert length < 100
    env = enfold.create("jumanji::Maze-v0").replace(max_steps=length)
    info = contract.at(contract.play(env, 100)[3], length - 1)
    assert (info.reward, info.terminated, info.truncated) == (1, True, False)


def test_a_limit_can_be_removed_or_added():
    endless = JumanjiAdapter(jumanji.make("Snake-v1", time_limit=3), max_steps=None)
    assert not contract.play(endless, 8)[3].done.any()
    infos = contract.play(enfold.create("jumanji::Knapsack-v1", max_steps=2), 2)[3]
    assert infos.truncated.tolist() == [False, True]


@pytest.mark.parametrize("name", ["MMST-v0", "SearchAndRescue-v0"])
def test_a_limit_that_the_task_depends_on_is_fixed(name):
    env = enfold.create(f"jumanji::{name}", max_steps=90)
    assert env.suite_env.time_limit == 90
    with pytest.raises(ValueError, match="cannot run with max_steps=None"):
        env.replace(max_steps=None)
    with pytest.raises(ValueError, match="Build it with another limit"):
        env.replace(max_steps=91)


class PaysForHaste(environments.Snake):
    def step(self, state, action):
        state, timestep = super().step(state, action)
        return state, timestep.replace(reward=jnp.float32(self.time_limit - state.step_count))


def test_a_users_class_keeps_the_limit_in_its_rewards():
    infos = contract.play(JumanjiAdapter(PaysForHaste(time_limit=3)), 3)[3]
    assert infos.reward.tolist() == [2, 1, 0]
    assert infos.truncated.tolist() == [False, False, True]


def test_the_suites_wrappers():
    suite = jumanji.make("LevelBasedForaging-v0", time_limit=2)
    env = JumanjiAdapter(wrappers.MultiToSingleWrapper(suite), max_steps=3)
    assert contract.play(env, 3)[3].truncated.tolist() == [False, False, True]
    with pytest.raises(ValueError, match="AutoResetWrapper resets"):
        JumanjiAdapter(wrappers.AutoResetWrapper(suite))


def test_multi_cvrp_offers_only_nodes_that_exist():
    env = enfold.create("jumanji::MultiCVRP-v0")
    assert env.action_space.n.tolist() == [21, 21]


def test_missing_levels_are_named(monkeypatch):
    def offline(**_):
        raise FileNotFoundError("not in the cache")

    monkeypatch.setattr(sokoban, "hf_hub_download", offline)
    with pytest.raises(OSError, match=r"needs the Boxoban levels.*not in the cache"):
        enfold.create("jumanji::Sokoban-v0")
    contract.check_types(
        enfold.create("jumanji::Sokoban-v0", {"generator": sokoban.ToyGenerator()})
    )


def test_the_graph_of_mmst_is_in_the_picture():
    generator = SplitRandomGenerator(12, 18, 5, 2, 3, max_step=10)
    env = JumanjiAdapter(jumanji.make("MMST-v0", generator=generator, time_limit=10))
    assert env.render(env.init(jax.random.key(0))[0]).std() > 10


def test_render_leaves_no_figure_open():
    env = JumanjiAdapter(jumanji.make("Snake-v1", time_limit=3), max_steps=None)
    contract.check_render(env)
    assert not plt.get_fignums()
