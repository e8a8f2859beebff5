import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xminigrid
from xminigrid import wrappers
from xminigrid.core.constants import TILES_REGISTRY, Colors, Tiles
from xminigrid.core.goals import AgentNearGoal
from xminigrid.core.rules import EmptyRule
from xminigrid.types import RuleSet

import enfold
from enfold.adapters.xminigrid import XMiniGridAdapter
from tests.adapters import contract

BALL = TILES_REGISTRY[Tiles.BALL, Colors.RED]
FIND_A_BALL = RuleSet(
    AgentNearGoal(BALL).encode(), EmptyRule().encode()[None], jnp.stack([BALL] * 6)
)


@pytest.mark.parametrize(
    ("name", "options", "max_steps", "flag"),
    [
        ("MiniGrid-DoorKey-5x5", {}, 12, "truncated"),
        ("XLand-MiniGrid-R1-9x9", {"ruleset": FIND_A_BALL}, 200, "terminated"),
    ],
)
def test_an_episode_equals_the_suites(name, options, max_steps, flag):
    def make():
        return enfold.create(f"xminigrid::{name}", options, max_steps)

    first, states, actions, infos = contract.check_contract(make, steps=200)
    suite, params = xminigrid.make(name, max_steps=max_steps, **options)
    step = jax.jit(suite.step)
    timestep = jax.jit(suite.reset)(params, jax.random.key(0))
    contract.assert_close(first.obs, timestep.observation)
    for t in range(contract.episode_length(infos)):
        info, timestep = contract.at(infos, t), step(params, timestep, actions[t])
        contract.assert_close(
            (info.obs, info.reward, info.done, info.terminated),
            (timestep.observation, timestep.reward, timestep.last(), timestep.discount == 0),
        )
    assert info.get(flag)
    last = jax.tree.map(lambda x: x[t], states)
    np.testing.assert_array_equal(make().render(last), suite.render(params, timestep))


def test_no_limit_is_refused():
    with pytest.raises(ValueError, match="scales every reward"):
        enfold.create("xminigrid::MiniGrid-Empty-5x5", max_steps=None)


def test_a_users_object_may_have_wrappers_that_do_not_reset():
    suite, params = xminigrid.make("MiniGrid-Empty-5x5")
    env = XMiniGridAdapter(wrappers.DirectionObservationWrapper(suite), params)
    assert env.observation_space.shape == {"img": (7, 7, 2), "direction": (4,)}
    resets = wrappers.DirectionObservationWrapper(wrappers.GymAutoResetWrapper(suite))
    with pytest.raises(ValueError, match="GymAutoResetWrapper resets"):
        XMiniGridAdapter(resets, params)
