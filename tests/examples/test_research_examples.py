import evolution
import hindsight
import identification
import level_replay
import pytest
import rl2_bandit
import search


def test_prioritised_replay_solves_the_long_levels_that_uniform_draws_do_not():
    solved = level_replay.main()
    assert solved["prioritised"] > 0.8
    assert solved["uniform"] < 0.3


def test_the_second_episode_of_a_bandit_beats_the_first():
    first, second = rl2_bandit.main()
    assert first < 2.6  # Trying the arms in turn gives 2.5, and no policy does better.
    assert second > 3.6


def test_search_wins_games_and_cannot_foresee_a_reseeded_coin():
    wins, losses, foreseen, fair = search.main()
    assert wins > 0.9
    assert losses < 0.05
    assert fair < 0.55 < foreseen


def test_hindsight_reaches_goals_that_plain_replay_does_not():
    plain, relabelled = hindsight.main()
    assert plain < 0.2
    assert relabelled > 0.8


def test_an_evolution_strategy_learns_to_swing_up():
    first, last = evolution.main()
    assert first < -200
    assert last > -100


def test_gradients_recover_a_mass_and_a_friction():
    assert identification.main() == pytest.approx(identification.TRUE, rel=0.01)
