"""Show which of XLA's operations take a step's time.

python -m benchmarks.profile gymnax::CartPole-v1 --rivals enfold-xla,raw
"""

import argparse
import collections
import re
import tempfile
from pathlib import Path

import jax

import enfold
from benchmarks.measure import ACTION_ROWS, Runner, draw_actions
from benchmarks.rivals import build


def profile(runner: Runner, steps: int, rows: int) -> None:
    """Print the most expensive operations. A loop's time includes that of the operations in it."""
    runner.run_slice(0, steps)
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            runner.run_slice(1, steps)
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    source = dict(re.findall(r"^\s*(?:ROOT )?%?([\w.\-]+) = (.*)$", runner.loop.as_text(), re.M))
    spent, calls = collections.Counter(), collections.Counter()
    for event in (e for plane in data.planes for line in plane.lines for e in line.events):
        if event.name in source:
            spent[event.name] += event.duration_ns / 1000 / steps
            calls[event.name] += 1 / steps
    print(f"{runner.best[0] / steps * 1e6:.1f} us a step, {sum(calls.values()):.0f} operations")
    for name, micros in spent.most_common(rows):
        shape = re.sub(r"\{[\d,]*\}", "", source[name])[:34]
        origin = "".join(re.findall(r'op_name="([^"]*)"', source[name]))[-60:]
        print(f"{micros:9.1f} us {calls[name]:6.1f}x {name[:36]:36} {shape:34} {origin}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("id")
    parser.add_argument("--envs", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--rows", type=int, default=20)
    parser.add_argument("--rivals", "--contenders", default="enfold-xla")
    options = parser.parse_args()
    env = enfold.create(options.id)
    actions = draw_actions(env, options.envs, ACTION_ROWS)
    for name in options.rivals.split(","):
        print(name, end=": ")
        runner = Runner(build(name, env, options.envs, 1), actions)
        profile(runner, options.steps, options.rows)


if __name__ == "__main__":
    main()
