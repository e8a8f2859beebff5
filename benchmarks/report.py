"""Stored results, and the tables and plot that the manual makes of them."""

import json
import re
from pathlib import Path
from typing import Any

from benchmarks import tables
from benchmarks.tables import Row

RESULTS = Path(__file__).parent / "results"
ROOT = Path(__file__).parent.parent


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
    return row["id"], row["envs"], next(iter(row["results"])), row["end_share"], row["avx2"]


def _section(name: str) -> str:
    if name == "summary":
        columns = {"Environment": tables.TASK["Environment"]} | tables.RACE
        return tables.markdown(columns, stored("headline"))
    if name == "headline":
        return tables.table(name, stored("headline") + stored("suites"))
    if name == "extremes":
        return tables.table(name, stored("sizes") + stored("endings"))
    return tables.table(name, stored(name))


def with_tables(text: str) -> str:
    """A page, with the stored results between its markers."""
    return re.sub(
        r"(?s)(<!-- (\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n{_section(found[2])}\n\n{found[3]}",
        text,
    )


def update_docs() -> None:
    """Rewrite the tables, and draw the plot."""
    for page in (ROOT / "README.md", ROOT / "docs" / "performance.md"):
        page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
    _plot(sorted(stored("headline") + stored("suites"), key=tables.speedup))


def _plot(rows: list[Row]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.2 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    gains = list(map(tables.speedup, rows))
    bars = axes.barh(range(len(rows)), [gain - 1 for gain in gains], 0.7, left=1, color="#2a6fb0")
    axes.bar_label(bars, list(map(tables.rounded, gains)), padding=3, fontsize=7)
    names = [f"{row['id']}\nvs {tables.EXACT[tables.fastest_rival(row)]}" for row in rows]
    axes.set_yticks(range(len(rows)), names, fontsize=7)
    axes.set_xscale("log")
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel("enfold's speed, as a multiple of the fastest exact rival's (one core)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs" / "images" / "speed.png", dpi=110)
