"""Stored results, and the tables and plot that docs/performance.md makes of them."""

import json
import re
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parent.parent / "docs"

Row = dict[str, Any]


def store(group: str, row: Row) -> None:
    """Keep a row, in place of an earlier one for the same case."""
    RESULTS.mkdir(exist_ok=True)
    rows = {_case(old): old for old in stored(group)} | {_case(row): row}
    lines = (json.dumps(kept) + "\n" for kept in rows.values())
    (RESULTS / f"{group}.jsonl").write_text("".join(lines), encoding="utf-8")


def stored(group: str) -> list[Row]:
    """The rows kept for a group."""
    path = RESULTS / f"{group}.jsonl"
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [json.loads(line) for line in lines]


def _case(row: Row) -> tuple[Any, ...]:
    return row["id"], row["envs"], next(iter(row["results"]))


def _ours(row: Row) -> Row:
    return next(iter(row["results"].values()))


def _peer(row: Row) -> Row:
    """jax-envelope where it has the suite, else the suite's own auto-reset."""
    return row["results"].get("envelope") or row["results"]["suite"]


def ratio(row: Row, name: str) -> float:
    """How many times as long the named rival takes as enfold."""
    return row["results"][name]["step_seconds"] / _ours(row)["step_seconds"]


def floor_share(row: Row) -> float:
    """The floor (a step, plus the share that finish times a reset) over enfold's time."""
    results, ours = row["results"], _ours(row)
    finishing = ours["episodes"] / row["steps"] / row["envs"]
    floor = results["raw"]["step_seconds"] + finishing * results["reset"]["step_seconds"]
    return floor / ours["step_seconds"]


def _times(name: str) -> Callable[[Row], str]:
    return lambda row: f"{ratio(row, name):.2f}"


COLUMNS: dict[str, Callable[[Row], str]] = {
    "Environment": lambda row: f"`{row['id']}`",
    "Instances": lambda row: f"{row['envs']:,}",
    "Million steps/s": lambda row: f"{row['envs'] / _ours(row)['step_seconds'] / 1e6:.3g}",
    "envelope": _times("envelope"),
    "pooled": _times("envelope-pooled"),
    "suite": _times("suite"),
    "suite, with the last observation": _times("suite-last"),
    "Stoa": _times("stoa"),
    "With the wrappers": _times("enfold-wrapped"),
    "envelope, both with a normaliser": _times("envelope-normalized"),
    "gymnax's, through enfold": _times("gymnax"),
    "gymnax's own": _times("gymnax-suite"),
    "Floor": lambda row: f"{floor_share(row):.0%}",
    "Adapter": lambda row: f"{ratio(row, 'enfold-noreset') / ratio(row, 'raw') - 1:+.0%}",
    "Episodes": lambda row: f"{_ours(row)['episodes']:,} / {_peer(row)['episodes']:,}",
    "Compile, s": lambda row: (
        f"{_ours(row)['compile_seconds']:.1f} / {_peer(row)['compile_seconds']:.1f}"
    ),
    "Memory, MB": lambda row: (
        f"{_ours(row)['peak_bytes'] / 1e6:.3g} / {_peer(row)['peak_bytes'] / 1e6:.3g}"
    ),
}


GROWTH: dict[str, Callable[[Row], str]] = {
    **{name: COLUMNS[name] for name in ("Environment", "Instances")},
    "ns an instance": lambda row: f"{_ours(row)['step_seconds'] / row['envs'] * 1e9:,.0f}",
    "the raw step's": lambda row: (
        f"{row['results']['raw']['step_seconds'] / row['envs'] * 1e9:,.0f}"
    ),
    "Bytes an instance": lambda row: f"{_ours(row)['peak_bytes'] / row['envs']:,.0f}",
}


def _cell(column: Callable[[Row], str], row: Row) -> str:
    try:
        return column(row)
    except KeyError:  # The case lacks that rival.
        return ""


def table(group: str, rows: list[Row]) -> str:
    """A Markdown table, with the columns that any row fills."""
    rows = sorted(rows, key=lambda row: (row["id"], row["envs"])) if group == "sizes" else rows
    shown = GROWTH if group == "growth" else COLUMNS
    columns = [[name, "---", *(_cell(fn, row) for row in rows)] for name, fn in shown.items()]
    lines = zip(*(column for column in columns if any(column[2:])), strict=True)
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if group == "headline" and rows:
        mean = statistics.geometric_mean(ratio(row, "envelope") for row in rows)
        text += f"\n\nGeometric mean against jax-envelope's exact auto-reset: **{mean:.1f}**."
    return text


def update_docs() -> None:
    """Rewrite each table between its markers, and draw the plot."""
    page = DOCS / "performance.md"
    text = re.sub(
        r"(?s)(<!-- (\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n{table(found[2], stored(found[2]))}\n\n{found[3]}",
        page.read_text(encoding="utf-8"),
    )
    page.write_text(text, encoding="utf-8")
    _plot(list({row["id"]: row for row in stored("suites") + stored("headline")}.values()))


def _plot(rows: list[Row]) -> None:
    from matplotlib.figure import Figure

    gains = [_peer(row)["step_seconds"] / _ours(row)["step_seconds"] for row in rows]
    ranked = sorted(zip(gains, rows, strict=True), key=lambda pair: pair[0])
    figure = Figure(figsize=(8.5, 1.2 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for peer, color in (("jax-envelope", "#2a6fb0"), ("the suite's own", "#d98e2b")):
        own = [
            (place, gain)
            for place, (gain, row) in enumerate(ranked)
            if ("envelope" in row["results"]) == (peer == "jax-envelope")
        ]
        bars = axes.barh(
            [p for p, _ in own], [g - 1 for _, g in own], left=1, color=color, label=f"vs {peer}"
        )
        axes.bar_label(bars, [f"{gain:.1f}x" for _, gain in own], padding=3, fontsize=8)
    axes.set_yticks(range(len(ranked)), [row["id"] for _, row in ranked], fontsize=8)
    axes.set(xscale="log", xlim=(0.5, 2 * max(gains, default=1)))
    axes.set_xlabel("enfold's speed, as a multiple of an exact auto-reset (CPU)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=110)
