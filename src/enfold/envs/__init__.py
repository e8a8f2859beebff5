"""The built-in environments, which need nothing but JAX: the suite `enfold`."""

from collections.abc import Mapping
from typing import Any, Literal

from enfold._base import is_default
from enfold.core import Environment
from enfold.envs.cartpole import CartPole
from enfold.envs.maze import Maze
from enfold.envs.pendulum import Pendulum
from enfold.envs.rendezvous import Rendezvous
from enfold.envs.tictactoe import TicTacToe

__all__ = ["CartPole", "Maze", "Pendulum", "Rendezvous", "TicTacToe", "create", "list_envs"]

_BY_NAME: dict[str, type[Environment]] = {
    "CartPole-v1": CartPole,
    "Maze-v0": Maze,
    "Pendulum-v1": Pendulum,
    "Rendezvous-v0": Rendezvous,
    "TicTacToe-v0": TicTacToe,
}


def list_envs() -> list[str]:
    """The names of the built-in environments, without the prefix `enfold::`.

    Returns:
        Names for `create`.
    """
    return list(_BY_NAME)


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: int | Literal["default"] | None = "default",
    env_params: Mapping[str, Any] | None = None,
) -> Environment:
    """Build a built-in environment. `env_kwargs` and `env_params` are fields of its class.

    Args:
        name: One of `list_envs()`.
        env_kwargs: Arguments for the environment's constructor.
        max_steps: The time limit, or None. By default it is the environment's own.
        env_params: The parameters to change, by name.

    Returns:
        The environment.
    """
    if name not in _BY_NAME:
        raise ValueError(f"There is no built-in {name!r}; there are {', '.join(_BY_NAME)}.")
    if not isinstance(env_params, Mapping | None):
        raise TypeError(f"env_params is a dict of {name}'s parameters, got {env_params!r}.")
    fields, params = dict(env_kwargs or {}), dict(env_params or {})
    if twice := sorted(fields.keys() & params.keys()):
        raise ValueError(f"{twice[0]} is given twice; remove it from env_kwargs.")
    fields |= params
    if not is_default(max_steps):
        if "max_steps" in fields:
            raise ValueError("max_steps is given twice; remove it from env_kwargs or env_params.")
        fields["max_steps"] = max_steps
    return _BY_NAME[name]().replace(**fields)
