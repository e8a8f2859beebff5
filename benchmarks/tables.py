"""Results as Markdown tables. Each ratio is computed from the times as they are printed."""

from collections.abc import Callable
from typing import Any, TypeAlias

Row: TypeAlias = dict[str, Any]
Columns: TypeAlias = dict[str, Callable[[Row], str]]

# Those that start every episode afresh. A pool of starts, or no reset at all, is not exact.
EXACT = {
    "envelope": "jax-envelope",
    "envelope-normalized": "jax-envelope",
    "suite": "the suite's own",
    "suite-last": "the suite's own, with last observations",
    "gymnax-suite": "gymnax's own",
    "stoa": "Stoa",
    "envpool": "envpool",
    "mujoco": "MuJoCo's C engine",
}


def time_of(row: Row, name: str | None = None) -> float:
    """Nanoseconds for one instance's step, to three digits; by default of the first rival."""
    result = row["results"][name or next(iter(row["results"]))]
    return float(f"{result['step_seconds'] / row['envs'] * 1e9:.3g}")


def fastest_rival(row: Row) -> str:
    """The fastest exact rival. A suite that can give last observations, as enfold does, must."""
    names = EXACT.keys() & row["results"].keys()
    if "suite-last" in names:
        names.discard("suite")
    if not names:
        raise KeyError("no exact rival")
    return min(sorted(names), key=lambda name: time_of(row, name))


def speedup(row: Row, name: str | None = None) -> float:
    """How many times as long the fastest exact rival takes."""
    return time_of(row, fastest_rival(row)) / time_of(row, name)


def _printed(time: float) -> str:
    return f"{time:,g}" if time < 1000 else f"{time:,.0f}"


def rounded(ratio: float) -> str:
    """Two digits, since times vary by a fifth."""
    return f"{float(f'{ratio:.2g}'):.{2 if ratio < 0.995 else int(ratio < 9.95)}f}"


def _time(name: str | None) -> Callable[[Row], str]:
    return lambda row: _printed(time_of(row, name))


def _ratio(slower: str, faster: str) -> Callable[[Row], str]:
    return lambda row: rounded(time_of(row, slower) / time_of(row, faster))


def _micros(name: str) -> Callable[[Row], str]:
    return lambda row: _printed(time_of(row, name) / 1000)


def _compiling(row: Row) -> str:
    return f"{row['results']['enfold']['compile_seconds']:.0f}"


def _ends(row: Row) -> str:
    episodes = next(iter(row["results"].values()))["episodes"]
    return f"{episodes / row['steps'] / row['envs']:.1%}"


TASK: Columns = {
    "Environment": lambda row: f"`{row['id']}`",
    "Instances": lambda row: f"{row['envs']:,}",
}
RACE: Columns = {
    "Fastest exact rival": lambda row: EXACT[fastest_rival(row)],
    "Rival, ns": lambda row: _printed(time_of(row, fastest_rival(row))),
    "enfold, ns": _time(None),
    "Ratio": lambda row: rounded(speedup(row)),
}
BACKENDS: Columns = {
    "Gain over XLA": _ratio("enfold-xla", "enfold"),
    "Gain over the other checkout": _ratio("other", "enfold"),
    "Wait, s": _compiling,
}
ENDS: Columns = {"Ends a step": _ends}

_LAYOUTS: dict[str, Columns] = {
    "headline": RACE | BACKENDS,
    "suites": RACE | BACKENDS,
    "robots": {
        "Vectors": lambda row: "AVX2" if row["avx2"] else "widest",
        "enfold, µs": _micros("enfold"),
        "envpool, µs": _micros("envpool"),
        "Ratio": _ratio("envpool", "enfold"),
        "`mujoco.rollout`, µs": _micros("mujoco"),
        "Ratio to it": _ratio("mujoco", "enfold"),
    }
    | BACKENDS,
    "gain": {
        "Select, ns": _time("enfold-select"),
        "Sparse, ns": _time("enfold-xla"),
        "Ratio": _ratio("enfold-select", "enfold-xla"),
    },
    "wrappers": RACE
    | {"Wrapped, ns": _time("enfold-wrapped"), "Cost": _ratio("enfold-wrapped", "enfold")},
    "growth": {
        "enfold, ns": _time(None),
        "With no reset, ns": _time("raw"),
        "Bytes an instance": lambda row: (
            f"{row['results']['enfold']['peak_bytes'] / row['envs']:,.0f}"
        ),
    },
    "strategies": {
        "Select, ns": _time("enfold-select"),
        "Sparse, ns": _time("enfold-sparse"),
        "Default, ns": _time("enfold-xla"),
        "Sparse over select": _ratio("enfold-select", "enfold-sparse"),
        "Default over select": _ratio("enfold-select", "enfold-xla"),
    },
}


def _cell(column: Callable[[Row], str], row: Row) -> str:
    try:
        return column(row)
    except KeyError:  # The case lacks that rival.
        return ""


def table(group: str, rows: list[Row]) -> str:
    """A group's table."""
    return markdown(TASK | _LAYOUTS.get(group, ENDS | RACE), rows)


def markdown(shown: Columns, rows: list[Row]) -> str:
    """A table of the columns that any row fills."""
    columns = [[name, "---", *(_cell(fn, row) for row in rows)] for name, fn in shown.items()]
    lines = zip(*(column for column in columns if any(column[2:])), strict=True)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
