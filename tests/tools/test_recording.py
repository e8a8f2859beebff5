import sys

import imageio.v3 as iio
import jax
import numpy as np
import pytest
from PIL import Image

import enfold
from enfold.tools.recording import record
from tests.toys import Counter

KEY = jax.random.key(0)


class Lamp(Counter):
    """A Counter drawn as a grey that brightens by 10 with each step, from `start`."""

    def render(self, state):
        return np.full((6, 8, 3), int(self.start) + 10 * int(state), np.uint8)


def greys(path):
    return iio.imread(path, index=None)[:, 0, 0, 0].tolist()


def test_a_gif_shows_the_start_and_every_step(tmp_path):
    path = tmp_path / "records" / "lamp.GIF"
    assert record(Lamp(), None, KEY, path, fps=4) == 4
    assert greys(path) == [0, 10, 20, 30]
    with Image.open(path) as video:
        assert (video.size, video.info["duration"], video.info["loop"]) == ((8, 6), 250, 0)
    assert record(Lamp(), None, KEY, path, max_steps=2) == 3
    assert greys(path) == [0, 10, 20]
    assert list(path.parent.iterdir()) == [path]


def test_one_instance_of_a_batch_is_filmed_to_its_own_end(tmp_path):
    lamps = Lamp(length=np.array([2, 4]), start=np.array([0.0, 100.0]))
    env = enfold.VmapEnvsWrapper(enfold.AutoResetWrapper(lamps), 2)
    record(env, None, KEY, tmp_path / "a.gif", index=1)
    assert greys(tmp_path / "a.gif") == [100, 110, 120, 130]


def test_a_recurrent_policy_plays_at_the_environments_rate(tmp_path):
    def fill_in_order(carry, key, info):
        return carry + 1, {"player_0": carry, "player_1": carry}

    env = enfold.create("enfold::TicTacToe-v0")
    assert record(env, fill_in_order, KEY, tmp_path / "a.gif", carry=0) == 8
    with Image.open(tmp_path / "a.gif") as video:
        assert (video.n_frames, video.info["duration"]) == (8, 500)


class Growing(Lamp):
    def render(self, state):
        return np.zeros((4 + int(state), 4, 3), np.uint8)


@pytest.mark.parametrize(
    ("env", "name", "options", "error", "message"),
    [
        (Growing(), "a.gif", {}, ValueError, r"uint8\[5, 4, 3\] for frame 1"),
        (Counter(), "a.gif", {}, NotImplementedError, "no renderer"),
        (Lamp(), "a.txt", {}, ValueError, r"\.gif or \.mp4"),
        (Lamp(), "a.gif", {"fps": 0}, ValueError, "fps"),
        (Lamp(), "a.gif", {"max_steps": 0}, ValueError, "max_steps"),
        (Lamp(), "a.gif", {"max_steps": 2**30}, MemoryError, "GiB.*mp4"),
        (Lamp(), "a.gif", {"index": 1}, IndexError, "no instance"),
        (enfold.VmapWrapper(Lamp(), 2), "a.gif", {"index": 2}, IndexError, r"shape \(2,\)"),
    ],
)
def test_a_failure_leaves_the_earlier_file(
    tmp_path, monkeypatch, env, name, options, error, message
):
    monkeypatch.setattr("enfold._base.memory.memory_limit", lambda *_: 2**30)
    path = tmp_path / name
    path.write_text("earlier")
    with pytest.raises(error, match=message):
        record(env, None, KEY, path, **options)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])


@pytest.mark.parametrize(("module", "name"), [("imageio.v2", "a.gif"), ("imageio_ffmpeg", "a.mp4")])
def test_a_missing_library_gives_the_install_command(tmp_path, monkeypatch, module, name):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r'pip install "\.\[video\]"'):
        record(Lamp(), None, KEY, tmp_path / name)
    assert not list(tmp_path.iterdir())
