import curriculum
import ippo
import numpy as np
import own_environment
import pytest
import randomization
import self_play
from PIL import Image

pytestmark = pytest.mark.long


def test_independent_ppo_improves_on_random_play():
    random, trained = ippo.main()
    assert trained > random + 4


def test_self_play_beats_random_play():
    wins, losses = self_play.main()
    assert wins > 0.75
    assert losses < 0.25


def test_training_on_drawn_poles_balances_each():
    drawn, scores = randomization.main()
    assert set(drawn) == {"force", "pole_length"}
    assert all(len(np.unique(values)) == len(values) for values in drawn.values())
    assert min(scores.values()) > 400


def test_the_curriculum_reaches_and_solves_its_hardest_levels():
    moves, solved, steps = curriculum.main()
    assert moves == curriculum.HARDEST
    assert solved > 0.9
    assert steps < 15


def test_an_own_environment_is_checked_learnt_and_recorded():
    # The shortest paths, 3.7 steps on average, give about 13 berries.
    assert own_environment.main() > 10
    with Image.open("runs/forage.gif") as video:
        assert video.n_frames > 40
