"""Another checkout of enfold as a rival. It runs in a process of its own, and takes its turns."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np


class OtherRunner:
    """Takes the place of a compiled loop."""

    def __init__(self, checkout: str, slices: int) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.measure", *sys.argv[1:], "--serve"],
            env={**os.environ, "PYTHONPATH": str(Path(checkout, "src").resolve())},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.compile_seconds, self.peak_bytes = json.loads(self.process.stdout.readline())
        self.best, self.episodes = np.full(slices, np.inf), np.zeros(slices, int)

    def run_slice(self, index: int, length: int) -> None:
        print(index, length, file=self.process.stdin, flush=True)
        self.best[index], self.episodes[index] = json.loads(self.process.stdout.readline())


def serve(runner: Any) -> None:
    """The other side of an `OtherRunner`."""

    def answer(*values: Any) -> None:
        print(json.dumps(values), file=sys.__stdout__, flush=True)

    answer(runner.compile_seconds, runner.peak_bytes)
    for line in sys.stdin:
        index, length = map(int, line.split())
        runner.run_slice(index, length)
        answer(runner.best[index], int(runner.episodes[index]))
