"""The public names and signatures.

After adding one, run `python -m tests.test_public_api [LISTING]` where its modules are installed.
"""

import importlib
import inspect
import sys
from pathlib import Path

import enfold
from enfold.registry import _ADAPTERS
from tests.docstrings import check_docstrings

FOLDER = Path(__file__).parent / "data"
LISTINGS = {
    "public_api": [
        "enfold",
        "enfold.envs",
        "enfold.adapters",
        "enfold.bridges.gymnasium",
        "enfold.bridges.minari",
        "enfold.bridges.pettingzoo",
    ],
    "public_adapters": [f"enfold.adapters.{x}" for x in sorted(_ADAPTERS) if "popgym" not in x],
    "public_popgym": ["enfold.adapters.popgym_arcade"],
    "public_trainers": [
        f"enfold.bridges.{x}" for x in ("brax", "gymnax", "jaxmarl", "jumanji", "mava", "stoa")
    ],
    "public_sb3": ["enfold.bridges.sb3"],
    "public_torch": ["enfold.bridges.rsl_rl", "enfold.bridges.torchrl"],
}


def signature(function):
    def bare(parameter):
        default = parameter.default
        default = default if default is parameter.empty else getattr(default, "__name__", default)
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature(list(map(bare, parameters))))


def describe(name, value):
    if inspect.isfunction(value):
        yield name + signature(value)
    elif not inspect.isclass(value) or issubclass(value, Exception):
        yield name
    else:
        yield name + signature(value)
        ours = [base for base in value.__mro__ if base.__module__.startswith("enfold.")]
        # Members of an exported base are listed under that base.
        exported = [b for b in ours[1:] if hasattr(enfold, b.__name__)]
        for member in sorted({m for base in ours for m in vars(base) if not m.startswith("_")}):
            if not any(hasattr(base, member) for base in exported):
                found = getattr(value, member, None)
                yield f"{name}.{member}" + (
                    signature(found) if inspect.isroutine(found) and callable(found) else ""
                )


def public_api(listing):
    for module in map(importlib.import_module, LISTINGS[listing]):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))


def check_listing(listing):
    listed = (FOLDER / f"{listing}.txt").read_text(encoding="utf-8")
    assert list(public_api(listing)) == listed.splitlines()
    if listing != "public_api":
        for module in LISTINGS[listing]:
            check_docstrings(module)


def test_the_public_api_is_as_listed():
    check_listing("public_api")


def test_docstrings_give_arguments_and_results_and_their_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert sum(map(check_docstrings, LISTINGS["public_api"])) > 30


if __name__ == "__main__":
    chosen = sys.argv[1] if sys.argv[1:] else "public_api"
    (FOLDER / f"{chosen}.txt").write_text("\n".join(public_api(chosen)) + "\n", encoding="utf-8")
