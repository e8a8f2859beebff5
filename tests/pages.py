"""Running the examples in the manual."""

import re
import shlex
from pathlib import Path

from enfold.cli import main

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHELL = re.compile(r"^```sh\n(.*?)^```", re.MULTILINE | re.DOTALL)

TEXTS = {
    page: page.read_text(encoding="utf-8")
    for page in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md")))
}
PAGES = [page for page, text in TEXTS.items() if BLOCK.search(text)]
NEED_SUITES = [
    page for page in PAGES if page.name.startswith(("suites", "trainers", "host", "robots"))
]
NEED_SB3 = [ROOT / "docs" / "bridges.md", ROOT / "docs" / "pytorch.md"]
NEED_NOTHING = [page for page in PAGES if page not in NEED_SUITES + NEED_SB3]

COMMANDS = sorted(
    {
        shlex.join(shlex.split(line, comments=True))
        for text in TEXTS.values()
        for block in SHELL.findall(text)
        for line in block.splitlines()
        if line.startswith("enfold ")
    }
)
SUITE_COMMANDS = [line for line in COMMANDS if "::" in line.replace("enfold::", "")]
CORE_COMMANDS = [line for line in COMMANDS if line not in SUITE_COMMANDS]


def run_command(line, monkeypatch):
    """Run a command of the manual, on a small batch, and give its exit status."""
    monkeypatch.setattr("enfold.cli._machine.use_cache", lambda: None)
    words = shlex.split(line)[1:]
    return main([*words, "--envs", "8", "--steps", "20"] if words[0] == "run" else words)


def run_examples(page):
    """Run a page's Python blocks in order, in one namespace, and count them."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "manual"}
    blocks = list(BLOCK.finditer(text))
    for block in blocks:
        lines_above = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_above + block[1], page, "exec"), namespace)
    return len(blocks)
