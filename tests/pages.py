"""Running the examples in the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)

PAGES = [
    page
    for page in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text(encoding="utf-8"))
]
NEED_SUITES = [
    page for page in PAGES if page.name.startswith(("suites", "trainers", "host", "README"))
]
NEED_SB3 = [ROOT / "docs" / "bridges.md"]
NEED_NOTHING = [page for page in PAGES if page not in NEED_SUITES + NEED_SB3]


def run_examples(page):
    """Run a page's Python blocks in order, in one namespace, and count them."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "manual"}
    blocks = list(BLOCK.finditer(text))
    for block in blocks:
        lines_above = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_above + block[1], page, "exec"), namespace)
    return len(blocks)
