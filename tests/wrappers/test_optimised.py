"""The other files run kernels, around which XLA's optimiser is off. Users have it on."""

import os
import subprocess
import sys
from pathlib import Path

FILES = (
    "wrappers/test_episodes.py",
    "wrappers/test_normalization.py",
    "_engine/test_random_stacks.py",
)
ON_XLA = """
import sys, pytest
from enfold.core import backend
backend.DEFAULT = "xla"
sys.exit(pytest.main(["-q", "-x", "--durations=5", *sys.argv[1:]]))
"""


def test_the_wrappers_pass_on_xla_with_its_optimiser_on():
    paths = [str(Path(__file__).parents[1] / name) for name in FILES]
    settings = os.environ | {"ENFOLD_TEST_OPTIMISED": "1", "XLA_FLAGS": "", "STACK_SEEDS": "3"}
    done = subprocess.run(
        [sys.executable, "-c", ON_XLA, *paths], env=settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
