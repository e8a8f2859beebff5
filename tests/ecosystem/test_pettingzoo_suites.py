import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test

import enfold
from enfold.bridges.gymnasium import register
from enfold.bridges.pettingzoo import to_aec, to_parallel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(pettingzoo|gymnasium)")

SMAX = "jaxmarl::HeuristicEnemySMAX", {"num_allies": 2, "num_enemies": 3}


@pytest.mark.parametrize(
    ("env_id", "env_kwargs"),
    [("jaxmarl::MPE_simple_speaker_listener_v4", None), SMAX, ("pgx::kuhn_poker", None)],
)
def test_pettingzoos_own_checks(env_id, env_kwargs):
    env = enfold.create(env_id, env_kwargs)
    api_test(to_aec(env), 110)
    parallel_api_test(to_parallel(env), 110)
    seed_test(lambda: to_aec(env), 30)
    parallel_seed_test(lambda: to_parallel(env), 30)


def test_a_unit_that_dies_leaves_while_the_battle_goes_on():
    env = to_parallel(enfold.create(*SMAX))
    sizes = set()
    for seed in range(5):
        obs, _ = env.reset(seed=seed)
        while env.agents:
            sizes.add(len(env.agents))
            actions = {a: np.flatnonzero(obs[a]["action_mask"])[-1] for a in env.agents}
            obs, _, terminations, truncations, _ = env.step(actions)
            assert env.agents == [a for a in actions if not (terminations[a] or truncations[a])]
    assert sizes == {1, 2}


def test_poker_is_zero_sum_whoever_starts():
    env, starters = to_aec(enfold.create("pgx::kuhn_poker")), set()
    for seed in range(10):
        env.reset(seed=seed)
        starters.add(env.agent_selection)
        winnings = []
        for _ in env.agent_iter():
            obs, reward, terminated, _, _ = env.last()
            winnings += [reward] * terminated
            env.step(None if terminated else np.flatnonzero(obs["action_mask"])[0])
        assert sorted(winnings) in ([-1, 1], [-2, 2])
    assert starters == set(env.possible_agents)


def test_a_suite_is_made_by_id_and_passes_gymnasiums_checker():
    assert "enfold-pgx/2048" in register("pgx")
    check_env(gymnasium.make("enfold-pgx/2048").unwrapped, skip_render_check=True)
