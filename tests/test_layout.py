"""Each layer imports only from those above it, and the core imports nothing but JAX."""

import ast
import subprocess
import sys
from pathlib import Path

import enfold

LAYERS = [
    "struct files extras",
    "arrays memory",
    "spaces",
    "compiling transforms",
    "core",
    "wrappers",
    "envs",
    "adapters",
    "registry",
    "policies",
    "rollout checkpoint checking",
    "evaluation recording",
    "bridges",
    "cli",
    "__main__",
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
ROOT = Path(enfold.__file__).parent


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = [alias.name for alias in getattr(node, "names", []) if isinstance(alias, ast.alias)]
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{name}" for name in names]
        yield from (name.split(".")[1] for name in names if name.startswith("enfold."))


def test_imports_go_one_way():
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for other in set(imported_layers(path)) - {own}:
            assert RANK[other] < RANK[own], f"{path} imports {other}"
            assert (own, other) != ("adapters", "wrappers"), f"{path} imports {other}"


def test_importing_enfold_loads_no_extra_and_makes_no_array():
    code = """
import sys, jax
before = set(sys.modules)
import enfold
loaded = {name.split(".")[0] for name in set(sys.modules) - before}
jax.config.update("jax_num_cpu_devices", 2)  # refused once an array exists
print(sorted(loaded - sys.stdlib_module_names - {"jax", "jaxlib", "numpy"}))
"""
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert output.stdout.strip() == "['enfold']"
