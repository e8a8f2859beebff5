"""The command `export`."""

from enfold.bridges import exporting
from enfold.cli._machine import quiet_cache, use_cache
from enfold.cli._target import load


def export(env_id: str, name: str, out: str, cpu: str | None, version: str) -> str:
    """Write an environment as a wheel that needs no JAX, and print its path."""
    use_cache()
    with quiet_cache():
        return str(exporting.export(load(env_id), name, out, cpu=cpu, version=version))
