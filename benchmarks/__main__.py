"""Run groups of benchmark cases, each case in a process of its own, and print their tables.

python -m benchmarks                  the headline cases
python -m benchmarks all --save       every case; rewrites the results and the manual's tables
python -m benchmarks sizes --stored   print the stored results, and run nothing
"""

import argparse
import json
import os
import subprocess
import sys

from benchmarks import report, tables
from benchmarks.cases import GROUPS, Case


def run(case: Case, seconds: float | None = None) -> dict | None:
    """The case's results, or None if its process failed. After `seconds`, `TimeoutExpired`."""
    print(f"{case.id} with {case.envs:,} instances ...", file=sys.stderr, flush=True)
    command = [sys.executable, "-m", "benchmarks.measure", case.id, *case.flags]
    command += [f"--envs={case.envs}", f"--steps={case.steps}", f"--rivals={case.rivals}"]
    variables = {**os.environ, "JAX_NUM_CPU_DEVICES": "1"}
    variables["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    done = subprocess.run(
        command, env=variables, capture_output=True, text=True, check=False, timeout=seconds
    )
    if done.returncode:
        print(done.stderr[-1500:], file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("groups", nargs="*", choices=[*GROUPS, "all"], default="headline")
    parser.add_argument("--match", default="", help="only ids that contain this")
    parser.add_argument("--save", action="store_true", help="store the results, update the docs")
    parser.add_argument("--stored", action="store_true", help="print the stored results")
    parser.add_argument("--avx2", action="store_true", help="use no wider vectors")
    parser.add_argument("--other", help="another checkout of enfold, to time beside this one")
    options = parser.parse_args()
    flags = ("--avx2",) * options.avx2 + (f"--other={options.other}",) * bool(options.other)
    names = [options.groups] if isinstance(options.groups, str) else options.groups
    failures = 0
    for group in GROUPS if "all" in names else names:
        rows = [
            row for row in report.stored(group) if options.stored and options.match in row["id"]
        ]
        for case in (c for c in GROUPS[group] if options.match in c.id and not options.stored):
            if (row := run(case._replace(flags=case.flags + flags))) is None:
                failures += 1
                continue
            rows.append(row)
            if options.save:
                report.store(group, row)
        print(f"\n## {group}\n\n{tables.table(group, rows)}", flush=True)
    if options.save:
        report.update_docs()
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
