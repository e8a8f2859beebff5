"""Stacked agents as rows."""

import copy

import jax
import numpy as np
import pytest

import enfold
from enfold import Continuous, PyTreeSpace
from enfold.bridges.gymnasium import to_env, to_vector_env
from enfold.bridges.pettingzoo import to_aec, to_parallel
from enfold.envs import Rendezvous, TicTacToe
from tests.bridges.games import Siege, assert_alike, play_at_random
from tests.wrappers.helpers import Hunt

TEAM = enfold.EpisodeStatisticsWrapper(Rendezvous(max_steps=3))


def rows(env, games, *options, backend="native"):
    return to_vector_env(
        enfold.StackAgentsWrapper(enfold.with_backend(env, backend)), games, *options
    )


@pytest.mark.parametrize("backend", ["xla", "native"])
def test_each_row_is_one_agent_of_the_game_with_the_seed_s_plus_i(backend):
    envs, game = rows(TEAM, 5, "SameStep", backend=backend), to_parallel(TEAM)
    assert (envs.num_envs, envs.single_action_space) == (15, game.action_space("agent_0"))
    actions = np.random.default_rng(0).uniform(-1, 1, (3, 15, 2))
    first, steps = envs.reset(seed=7)[0], [envs.step(x) for x in actions]
    assert first in envs.observation_space
    for i in range(5):
        own = slice(3 * i, 3 * i + 3)
        np.testing.assert_allclose(first[own], list(game.reset(seed=7 + i)[0].values()), atol=1e-6)
        for action, (obs, rewards, _, truncated, infos) in zip(actions, steps, strict=True):
            seen, paid, _, cut, told = game.step(dict(zip(game.agents, action[own], strict=True)))
            if truncated.any():
                starts, obs, infos = obs, np.stack(infos["final_obs"]), infos["final_info"]
            np.testing.assert_allclose(obs[own], list(seen.values()), atol=1e-5)
            np.testing.assert_allclose(rewards[own], list(paid.values()), atol=1e-5)
            np.testing.assert_allclose(infos["global_obs"][own], [game.state()] * 3, atol=1e-5)
            returns = [x["stats"]["reward"] for x in told.values()]
            np.testing.assert_allclose(infos["stats"]["reward"][own], returns, atol=1e-5)
            assert truncated[own].tolist() == list(cut.values())
        np.testing.assert_allclose(starts[own], list(game.reset()[0].values()), atol=1e-6)


def test_a_dead_agents_row_is_marked_and_ends_with_its_game():
    envs = rows(Siege(), 2)
    alive = [envs.reset(seed=0)[1]["alive"][3:].tolist()]
    for time in range(1, 7):
        _, rewards, terminated, truncated, infos = envs.step(np.array([1, 1, 1, 1, 2, 1]))
        assert rewards[3:].tolist() == ([1, 2, 1] if time < 6 else [0, 0, 0])
        assert (terminated | truncated).tolist() == [time == 5] * 6
        alive.append(infos["alive"][3:].tolist())
    assert alive == [[1, 1, 0], [1, 1, 1], [1, 0, 1], [1, 0, 1], [1, 1, 1], [1, 1, 1], [1, 1, 0]]
    assert infos["action_mask"].tolist() == [[0, 1, 1]] * 6


def test_each_player_has_its_own_mask_and_all_are_alive_if_nothing_says_otherwise():
    envs = rows(enfold.MapInfoWrapper(TicTacToe(), lambda info: info.without("alive")), 2)
    envs.reset(seed=0)
    infos = envs.step(np.array([4, 0, 8, 0]))[4]
    assert infos["alive"].tolist() == [True] * 4
    assert infos["active"].tolist() == [False, True] * 2
    assert [np.flatnonzero(x == 0).tolist() for x in infos["action_mask"][1::2]] == [[4], [8]]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_kernels_and_xla_agree_in_every_mode(mode):
    assert_alike(
        *(play_at_random(rows(TEAM, 5, mode, backend=x), agents=3) for x in ("native", "xla"))
    )


def test_games_may_share_statistics_and_rows_may_stay_in_jax():
    batch = enfold.VmapWrapper(enfold.AutoResetWrapper(enfold.StackAgentsWrapper(TEAM)), 2)
    envs = to_vector_env(enfold.ObservationNormalizationWrapper(batch), None, "SameStep", "jax")
    envs.reset(seed=0)
    obs, rewards, *_, infos = [envs.step(np.zeros((6, 2))) for _ in range(3)][-1]
    assert isinstance(obs, jax.Array)
    assert (obs.shape[0], rewards.shape, infos["final_obs"][5].shape) == (6, (6,), obs.shape[1:])


def test_a_game_resets_whole_and_each_row_shows_its_games_frame():
    envs = to_vector_env(enfold.StackAgentsWrapper(TEAM), 2, render_mode="rgb_array")
    before = envs.reset(seed=[3, 4])[0]
    frames = copy.deepcopy(envs).render()
    assert [np.array_equal(x, frames[0]) for x in frames] == [True] * 3 + [False] * 3
    with pytest.raises(ValueError, match="reset together"):
        envs.reset(options={"reset_mask": np.arange(6) > 3})
    after = envs.reset(options={"reset_mask": np.arange(6) > 2})[0]
    assert (after == before).all(1).tolist() == [True] * 3 + [False] * 3


class Uneven(Rendezvous):
    @property
    def action_space(self):
        return PyTreeSpace(
            {a: Continuous(-1.0, i + 1.0, shape=(2,)) for i, a in enumerate(self.agents)}
        )


@pytest.mark.parametrize(
    ("refused", "line"),
    [
        (lambda: to_vector_env(TEAM, 2), "to_vector_env(enfold.StackAgentsWrapper(env), num_envs)"),
        (lambda: enfold.export(TEAM, "team"), "export(enfold.StackAgentsWrapper(env), name)"),
        (lambda: to_env(TEAM), "to_parallel(env)"),
        (lambda: to_env(enfold.StackAgentsWrapper(TEAM)), "to_vector_env(env, num_envs)"),
        (lambda: to_aec(enfold.StackAgentsWrapper(TEAM)), "to_vector_env(env, num_envs)"),
        (
            lambda: to_parallel(enfold.VmapWrapper(TEAM, 2)),
            "to_vector_env(enfold.StackAgentsWrapper(env))",
        ),
        (lambda: to_vector_env(TicTacToe(), 2), "enfold.CurrentPlayerWrapper(env)"),
        (lambda: to_vector_env(Hunt(), 2), "to_parallel(env)"),
        (lambda: rows(Uneven(), 2), "RescaleActionWrapper(env, -1, 1)"),
    ],
)
def test_a_refusal_names_the_line_that_works(refused, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError) as error:
        refused()
    assert line in str(error.value)


def test_those_lines_work():
    assert rows(enfold.RescaleActionWrapper(Uneven(), -1, 1), 2).num_envs == 6
    assert to_vector_env(enfold.StackAgentsWrapper(enfold.VmapWrapper(TEAM, 2))).num_envs == 6
    assert to_vector_env(enfold.CurrentPlayerWrapper(TicTacToe()), 2).num_envs == 2
