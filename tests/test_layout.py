"""What may import what, and which names a user's subclass is free to use."""

import ast
import collections
import graphlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import enfold
from tests import extras

ROWS = [
    "_runtime",
    "_base",
    "struct",
    "spaces",
    "transforms",
    "_compiler",
    "core",
    "_engine",
    "wrappers envs",
    "adapters",
    "registry",
    "tools",
    "bridges",
    "cli _stored",
    "__main__",
]
RANK = {name: rank for rank, names in enumerate(ROWS) for name in names.split()}
ROOT = Path(enfold.__file__).parent
FILES = sorted(set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"})
INTERNALS = re.compile(
    r"jaxpr|jax\.(_src|extend|interpreters|custom_batching|core\.(?!Tracer))|jaxlib|\.eqns",
    re.IGNORECASE,
)


def package(path):
    return path.relative_to(ROOT).parts[0].removesuffix(".py")


def found(path, kind):
    return [x for x in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(x, kind)]


def imported_names(path):
    for node in found(path, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from (prefix + alias.name for alias in node.names)


def dotted_names(path):
    """All that a file imports, and every chain of attributes in it."""
    return [*imported_names(path), *map(ast.unparse, found(path, ast.Attribute))]


def test_imports_go_one_way():
    for path in FILES:
        imported = {name.split(".")[1] for name in dotted_names(path) if name.startswith("enfold.")}
        for other in imported - {package(path)}:
            assert RANK[other] < RANK[package(path)], f"{path} imports {other}"


def test_no_files_import_one_another_in_a_circle():
    modules = {
        ".".join(("enfold", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(
            ".__init__"
        ): path
        for path in FILES
    }

    def source(name):
        return name if name in modules else name.rpartition(".")[0]

    imports = {
        name: set(map(source, imported_names(path))) & modules.keys()
        for name, path in modules.items()
    }
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(FILES)


def test_no_folder_has_many_files():
    counts = collections.Counter(path.parent for path in FILES if path.name != "__init__.py")
    assert {folder: n for folder, n in counts.items() if n > 20} == {}


def test_only_the_compiler_package_touches_jaxprs_and_jaxs_internals():
    users = {package(path) for path in FILES if any(map(INTERNALS.search, dotted_names(path)))}
    assert users == {"_compiler"}


def test_the_map_for_contributors_names_every_package():
    text = (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text(encoding="utf-8")
    assert [name for name in RANK if not re.search(rf"`{name}(/|\.py)`", text)] == []


@pytest.mark.parametrize("module", [enfold, enfold.envs, enfold.adapters])
def test_no_class_that_users_subclass_has_a_private_name(module):
    classes = [getattr(module, name) for name in module.__all__]
    nodes = [c for c in classes if inspect.isclass(c) and issubclass(c, enfold.FrozenPyTreeNode)]
    assert nodes
    for cls in nodes:
        ours = [base for base in cls.__mro__ if base.__module__.startswith("enfold.")]
        private = [name for base in ours for name in vars(base) if re.match("_(?!_.*__$)", name)]
        assert private == [], cls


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


def test_every_extra_has_a_use_that_is_tried_alone():
    assert extras.extras() == extras.USES.keys()
