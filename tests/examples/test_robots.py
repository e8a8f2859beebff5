"""`make walk` and `make pick` train in full. These run each of their parts, on a few steps."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.adapters.menagerie import menagerie

pytestmark = pytest.mark.long


def run(name):
    """MuJoCo chooses its OpenGL when it is imported, so the example has a process of its own."""
    script = Path(__file__).parents[2] / "examples" / f"{name}.py"
    command = [sys.executable, script, "--steps=800", "--envs=16", f"--menagerie={menagerie()}"]
    said = subprocess.check_output(command, env={**os.environ, "MUJOCO_GL": "osmesa"}, text=True)
    folder = Path("runs", name)
    assert {x.name for x in folder.iterdir()} == {"policy.safetensors", "curve.png", f"{name}.gif"}
    with Image.open(folder / f"{name}.gif") as video:
        assert video.n_frames > 20
    return tuple(map(float, re.search(r": ([\d.]+)%?; in .*: ([\d.]+)", said).groups()))


def test_a_beginner_stands_and_tracks_alike_in_mujocos_c_engine():
    score, in_c = run("walk")
    assert 0.1 < score < 0.5
    np.testing.assert_allclose(in_c, score, atol=0.03)


def test_a_beginner_carries_no_cube():
    assert run("pick") == (0, 0)
