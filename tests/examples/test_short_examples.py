import ippo
import own_environment
import pytest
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


def test_an_own_environment_is_checked_learnt_and_recorded():
    # The shortest paths, 3.7 steps on average, give about 13 berries.
    assert own_environment.main() > 10
    with Image.open("runs/forage.gif") as video:
        assert video.n_frames > 40
