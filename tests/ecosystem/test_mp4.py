import resource

import imageio.v2 as imageio
import jax
import numpy as np
import pytest

import enfold
from enfold.tools.recording import record


def test_an_mp4_has_every_frame_at_the_environments_size_and_rate(tmp_path):
    env, path = enfold.create("enfold::Pendulum-v1", max_steps=20), tmp_path / "a.mp4"
    assert record(env, None, jax.random.key(0), path) == 21
    with imageio.get_reader(path) as video:
        assert video.get_meta_data()["fps"] == 20
        frames = np.stack(list(video.iter_data()))
    assert frames.shape == (21, 256, 256, 3)
    assert abs(frames[0].astype(int) - frames[-1]).max() > 100


def test_a_full_disk_leaves_the_earlier_film(tmp_path):
    env, path = enfold.create("enfold::Pendulum-v1", max_steps=20), tmp_path / "a.mp4"
    record(env, None, jax.random.key(0), path)
    earlier, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="ffmpeg|FFMPEG"):  # noqa: RUF043
            record(env, None, jax.random.key(1), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (earlier, [path])
