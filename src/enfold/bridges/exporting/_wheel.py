"""The files of a wheel: the runtime, the kernels, and metadata that says what they came from."""

import base64
import hashlib
import importlib.metadata
import importlib.resources
import re
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
from packaging import tags

from enfold._base.files import replacing
from enfold._runtime.package import FILE
from enfold.core import Environment

_REQUIRES = ("numpy>=2", "gymnasium>=1.3", "llvmlite>=0.46")
_INIT = '''"""An environment from enfold: `make()` gives one instance, and `make_vec(n)` a batch."""

from ._runtime.package import Package

__all__ = ["make", "make_vec"]

_package = Package(__name__)
make, make_vec = _package.make, _package.make_vec
'''
_TRIAL = "import sys; sys.path.insert(0, sys.argv[1]); __import__(sys.argv[2])._package.try_out()"


def write_wheel(
    out: Path, name: str, version: str, env: Environment, compile: Callable[[], tuple[bytes, str]]
) -> Path:
    """Write the wheel whole or not at all. A bad folder is refused before `compile` runs."""
    # The code needs no particular C library, so it does not claim this machine's.
    tag = "py3-none-" + next(x for x in tags.platform_tags() if not re.match("(many|musl)linux", x))
    path, info = out.expanduser() / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    sources = _sources(env)
    if name in sources or name in map(_normal, sources.values()):
        raise ValueError(f"A package called {name} would replace its own suite. Add a word.")
    with replacing(path) as draft:
        contents, cpu = compile()
        files = {f"{name}/{file}": data for file, data in _code().items()}
        files[f"{name}/{FILE}"] = contents
        origins = [importlib.metadata.distribution(x) for x in sorted({*sources.values()})]
        files |= {f"{info}/licenses/{file}": data for x in origins for file, data in _licences(x)}
        files[f"{info}/METADATA"] = _metadata(name, version, env, cpu, origins).encode()
        files[f"{info}/WHEEL"] = (
            f"Wheel-Version: 1.0\nGenerator: enfold\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
        )
        rows = [f'"{file}",sha256={_digest(data)},{len(data)}\n' for file, data in files.items()]
        files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
        with zipfile.ZipFile(draft, "w") as wheel:
            for file, data in files.items():
                entry = zipfile.ZipInfo(file)  # It has no date, so equal stacks give equal wheels.
                entry.external_attr = 0o100644 << 16
                wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
        _try_out(draft, name, cpu)
    return path


def _try_out(wheel: Path, name: str, cpu: str) -> None:
    """Load and step the package in a process that, like its user's, has not loaded JAX."""
    command = [sys.executable, "-P", "-c", _TRIAL, str(wheel), name]
    if (trial := subprocess.run(command, capture_output=True, text=True)).returncode:
        lines = re.findall(r"^(?!Traceback)\S.*", trial.stderr, re.MULTILINE)
        cause = "; ".join(lines) or f"exit status {trial.returncode}"
        raise RuntimeError(
            f"The machine code for {cpu} does not run by itself, so no wheel was written: {cause}. "
            "Export for a higher cpu, or leave out the dtype that it lacks, such as float16."
        )


def _code() -> dict[str, bytes]:
    runtime = sorted(importlib.resources.files("enfold._runtime").iterdir(), key=str)
    machine = importlib.resources.files("enfold._compiler.native.cpu").joinpath("machine.py")
    files = {f"_runtime/{x.name}": x.read_bytes() for x in runtime if x.name.endswith(".py")}
    return {"__init__.py": _INIT.encode(), "_machine.py": machine.read_bytes(), **files}


def _sources(env: Environment) -> dict[str, str]:
    """By module, each installed package that defines a layer of the stack or a suite's object."""
    installed = {**importlib.metadata.packages_distributions(), "enfold": ["enfold"]}
    nodes: list[Any] = []
    jax.tree.leaves(env, is_leaf=lambda node: bool(nodes.append(node)))  # type: ignore[func-returns-value]
    layers: list[Any] = [node for node in nodes if isinstance(node, Environment)]
    objects = [*layers, *(x.suite_env for x in layers if "suite_env" in vars(x))]
    modules = {base.__module__.partition(".")[0] for x in objects for base in type(x).__mro__}
    return {module: installed[module][0] for module in sorted(modules & installed.keys())}


def _licences(origin: importlib.metadata.Distribution) -> Iterator[tuple[str, bytes]]:
    for file in origin.files or ():
        is_licence = re.fullmatch(r"(LICEN[CS]E|COPYING|NOTICE)[\w.-]*", file.name, re.IGNORECASE)
        if is_licence and file.parts[0].endswith(".dist-info"):
            yield f"{_normal(origin.name)}/{file.name}", file.read_binary()


def _metadata(name: str, version: str, env: Environment, cpu: str, origins: list[Any]) -> str:
    summary = _one_line(f"{env.id or type(env.unwrapped).__name__}, as machine code for {cpu}")
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        f"Summary: {summary}",
        "Requires-Python: >=3.11",
        *(f"Requires-Dist: {package}" for package in _REQUIRES),
        "Description-Content-Type: text/plain",
        "",
        f"The stack: {_one_line(repr(env))}",
        "",
        "The machine code was made from these packages. Their licences apply to it:",
        *(f"- {x.name} {x.version}: {_licence_name(x.metadata)}" for x in origins),
    ]
    return "\n".join(lines) + "\n"


def _licence_name(metadata: Any) -> str:
    classes = [x for x in metadata.get_all("Classifier", []) if x.startswith("License ::")]
    stated = metadata.get("License-Expression") or " or ".join(x.split(":: ")[-1] for x in classes)
    return stated or metadata.get("License", "").strip().partition("\n")[0] or "see its own files"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
