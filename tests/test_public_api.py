"""The public names and signatures. After adding one: python -m tests.test_public_api"""

import importlib
import inspect
from pathlib import Path

LISTING = Path(__file__).parent / "data" / "public_api.txt"
MODULES = ["enfold", "enfold.envs", "enfold.bridges.gymnasium", "enfold.bridges.pettingzoo"]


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
        exported = [b for b in ours[1:] if hasattr(importlib.import_module("enfold"), b.__name__)]
        for member in sorted({m for base in ours for m in vars(base) if not m.startswith("_")}):
            if not any(hasattr(base, member) for base in exported):
                found = getattr(value, member, None)
                yield f"{name}.{member}" + (
                    signature(found) if inspect.isroutine(found) and callable(found) else ""
                )


def public_api():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))


def test_the_public_api_is_as_listed():
    assert list(public_api()) == LISTING.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    LISTING.write_text("\n".join(public_api()) + "\n", encoding="utf-8")
