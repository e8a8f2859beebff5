"""On this machine's accelerator: the tests of sameness, then the headline cases by strategy.

python -m benchmarks.gpu
"""

import argparse
import subprocess
import sys
import time

from benchmarks import tables
from benchmarks.__main__ import run
from benchmarks.cases import HEADLINE

SAMENESS = [
    "tests/_compiler/xla/test_sparse.py::test_sparse_reset_equals_the_select",
    "tests/_compiler/xla/test_sparse.py::test_every_strategy_gives_the_same_episodes",
    "tests/_compiler/xla/test_sparse.py::test_inside_outside_and_a_users_vmap_agree",
    "tests/_compiler/xla/test_sparse.py::test_outer_axes_with_their_own_parameters",
    "tests/_compiler/xla/test_sparse.py::test_a_flattened_leaf_keeps_its_values_and_gradients",
]
STRATEGIES = "enfold-xla,enfold-select,enfold-sparse"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--match", default="", help="only ids that contain this")
    parser.add_argument("--envs", type=int, help="default: four times the headline's")
    parser.add_argument("--minutes", type=float, default=9.5, help="leave out what takes longer")
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    deadline = time.monotonic() + 60 * options.minutes
    tests = [sys.executable, "-m", "pytest", "-q", *SAMENESS]
    failed = not options.no_tests and subprocess.run(tests, check=False).returncode != 0
    rows, remarks = [], ["The tests of sameness failed."] if failed else []
    for case in (case for case in HEADLINE if options.match in case.id):
        envs, steps = options.envs or 4 * case.envs, min(case.steps, 256)
        try:
            row = run(
                case._replace(envs=envs, steps=steps, rivals=STRATEGIES, flags=("--seconds=1",)),
                deadline - time.monotonic(),
            )
        except subprocess.TimeoutExpired:
            remarks.append(f"No time was left for {case.id}. Use --match or --minutes.")
            continue
        if row is None:
            failed = True
            remarks.append(f"{case.id} failed.")
        else:
            rows.append(row)
    if rows:
        print(f"\n## {rows[0]['devices']}, JAX {rows[0]['jax']}\n")
        print(tables.table("strategies", rows), end="\n\n")
    print(*remarks, sep="\n")
    return int(failed or not rows)


if __name__ == "__main__":
    sys.exit(main())
