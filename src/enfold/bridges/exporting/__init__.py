"""Writing an environment as a wheel that needs no JAX."""

import keyword
import os
import re
import sys
from pathlib import Path

from enfold._base import needs_package
from enfold.core import Environment, check_environment

CPUS = ("x86-64-v2", "x86-64-v3", "x86-64-v4")
_VERSION = re.compile(r"(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})){0,3}")
_NEEDED = ("numpy", "gymnasium", "llvmlite", "cloudpickle", "torch", "jax", "enfold")


def export(
    env: Environment,
    name: str,
    out: str | os.PathLike[str] = "dist",
    *,
    cpu: str | None = None,
    version: str = "0.1.0",
) -> Path:
    """Write a wheel that holds the stack as machine code, and needs no JAX, suite or compiler.

    The package's `make()` gives what `to_env(env)` gives, and `make_vec(n)` what
    `to_vector_env(env, n)` gives. It needs NumPy, Gymnasium and llvmlite.

    Args:
        env: One instance with any wrappers, that `backend="native"` compiles. Several agents need
            `StackAgentsWrapper`.
        name: The name to import the package by, such as "craftax_classic".
        out: The folder for the wheel.
        cpu: "x86-64-v2", "x86-64-v3" (AVX2) or "x86-64-v4" (AVX-512). By default, the highest
            that this processor runs.
        version: The package's version.

    Returns:
        The path of the wheel.

    Example:
        >>> enfold.export(enfold.create("enfold::CartPole-v1"), "cartpole", "dist").name[:14]
        'cartpole-0.1.0'
    """
    check_environment(env, "export")
    is_word = isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name)
    if not is_word or keyword.iskeyword(name) or len(name) > 100:
        raise ValueError(
            f"{name!r} cannot name a package. Use lower-case letters and digits, with single "
            "underscores between them, as in craftax_classic."
        )
    if name in sys.stdlib_module_names or name in _NEEDED:
        raise ValueError(f"A package called {name} would clash with the one in use. Add a word.")
    if not isinstance(version, str) or not _VERSION.fullmatch(version):
        raise ValueError(f'version must be numbers with dots, such as "1.2.0", got {version!r}.')
    if cpu is not None and cpu not in CPUS:
        raise ValueError(f"cpu must be None or one of {CPUS}, got {cpu!r}.")
    with needs_package("export", extra="export"):
        from enfold.bridges.exporting._contents import compile_contents
        from enfold.bridges.exporting._wheel import write_wheel
    return write_wheel(Path(out), name, version, env, lambda: compile_contents(env, cpu))
