"""The command `export`."""

from enfold.bridges import exporting
from enfold.cli._machine import quiet_cache, use_cache
from enfold.cli._target import load
from enfold.wrappers.agents import StackAgentsWrapper


def export(env_id: str, name: str, out: str, cpu: str | None, version: str) -> str:
    """Write an environment as a wheel that needs no JAX, and print its path."""
    use_cache()
    with quiet_cache():
        env = load(env_id)
        if env.agents and not env.turn_based and not env.traits.stacks_agents:
            env = StackAgentsWrapper(env)
        return str(exporting.export(env, name, out, cpu=cpu, version=version))
