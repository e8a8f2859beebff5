"""Unmodified trainers learn through the bridges."""

import brax_trainer
import pytest
import rejax_trainers


def test_rejax_ppo_solves_a_jumanji_maze():
    before, after = rejax_trainers.ppo()
    assert before < 0.5
    assert after > 0.8


@pytest.mark.long
def test_rejax_sac_balances_a_brax_pendulum_for_longer():
    before, after = rejax_trainers.sac()
    assert after > 1.5 * before


@pytest.mark.long
def test_brax_ppo_swings_up_a_gymnax_pendulum():
    before, after = brax_trainer.main()
    assert before < -1000
    assert after > -600
