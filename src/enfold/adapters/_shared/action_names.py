"""What each suite calls its actions, as `action_names` and `idle_action` of `env.metadata`.

A suite that holds its names in an enum or a list is asked. The others give them only in their
documentation, and so are listed here. This file imports no suite.
"""

import importlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from enfold._base import is_traced
from enfold.adapters._shared.held import package_of
from enfold.adapters._shared.options import layers
from enfold.spaces import Discrete, Space, flatten_space

_Reader = Callable[[Any], Iterable[str]]

_COMPASS = "up right down left"
_MINATAR = ("noop", "left", "up", "right", "down", "fire")


def _enum(module: str, name: str, values: str | None = None) -> _Reader:
    """The names of an enum's members: all in order, or those whose values an attribute lists."""

    def read(env: Any) -> list[str]:
        members = getattr(importlib.import_module(module), name)
        chosen = range(len(members)) if values is None else np.asarray(getattr(env, values))
        return [members(int(value)).name for value in chosen]

    return read


def _gymnax_minatar(env: Any) -> list[str]:
    return [_MINATAR[i] for i in np.asarray(env.action_set)]


def _pgx_minatar(env: Any) -> list[str]:
    chosen = np.asarray(env.minimal_action_set) if env.use_minimal_action_set else range(6)
    return [_MINATAR[i] for i in chosen]


_GAMES = ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")
_JAXMARL = "jaxmarl.environments"

# By package and class: the names of a discrete action's values.
_VALUES: dict[str, dict[str, str | _Reader]] = {
    "ale_py": {
        "AtariEnv": lambda env: env.get_action_meanings(),
        "AtariVectorEnv": lambda env: [action.name for action in env.ale.get_action_set()],
    },
    "craftax": {
        f"Craftax{kind}{view}Env{resets}": _enum(f"craftax.{folder}.constants", "Action")
        for kind, folder in (("", "craftax"), ("Classic", "craftax_classic"))
        for view in ("Symbolic", "Pixels")
        for resets in ("", "NoAutoReset")
    },
    "gymnasium": {
        **dict.fromkeys(["CartPoleEnv", "CartPoleFunctional"], "left right"),
        **dict.fromkeys(["CliffWalkingEnv", "CliffWalkingFunctional"], _COMPASS),
        **dict.fromkeys(["BlackjackEnv", "BlackjackFunctional"], "stick hit"),
        "FrozenLakeEnv": "left down right up",
        "MountainCarEnv": "left noop right",
        "TaxiEnv": "down up right left pickup dropoff",
    },
    "gymnax": {
        **{f"Min{game}": _gymnax_minatar for game in _GAMES},
        **dict.fromkeys(["FourRooms", "MetaMaze"], _COMPASS),
        "CartPole": "left right",
        "Catch": "left stay right",
        "MountainCar": "left noop right",
        "Pong": "noop up down",
    },
    "jaxmarl": {
        "CoinGame": "right left up down stay",
        "HanabiEnv": lambda env: env.action_encoding.values(),
        "InTheGrid": _enum(f"{_JAXMARL}.storm.storm_env", "Actions"),
        "InTheGrid_2p": _enum(f"{_JAXMARL}.storm.storm_2p", "Actions"),
        "InTheMatrix": _enum(f"{_JAXMARL}.storm.storm", "Actions"),
        "Overcooked": _enum(f"{_JAXMARL}.overcooked.overcooked", "OvercookedActions", "action_set"),
        "OvercookedV2": _enum(f"{_JAXMARL}.overcooked_v2.common", "OvercookedActionsEnum"),
        "SimpleMPE": "stay left right down up",
    },
    "jaxued": {"Maze": _enum("jaxued.environments.maze.env", "Actions")},
    "jumanji": {
        **dict.fromkeys(["Cleaner", "Game2048", "Maze", "SlidingTilePuzzle", "Sokoban"], _COMPASS),
        "Connector": "noop up right down left",
        "LevelBasedForaging": "noop up down left right load",
        "PacMan": "up left down right noop",  # as it moves; its documentation swaps left and right
        "RobotWarehouse": _enum("jumanji.environments.routing.robot_warehouse.types", "Action"),
        "Snake": _enum("jumanji.environments.routing.snake.types", "Actions"),
    },
    "navix": {"Environment": lambda env: [getattr(x, "__name__", repr(x)) for x in env.action_set]},
    "octax": {
        "OctaxEnv": lambda env: [*(f"key {x:X}" for x in np.asarray(env.action_set)), "noop"]
    },
    "pgx": {
        **{f"MinAtar{game}": _pgx_minatar for game in _GAMES},
        "KuhnPoker": "bet pass",
        "LeducHoldem": "call raise fold",
        "Play2048": "left up right down",
    },
    "popgym_arcade": dict.fromkeys(
        ["BattleShip", "MineSweeper", "Navigator"], "up down left right hit"
    ),
    "xminigrid": {
        "Environment": "move_forward turn_clockwise turn_counterclockwise pick_up put_down toggle"
    },
}

# The packages whose "noop" lets a game go on in real time. Elsewhere it passes a turn.
_REAL_TIME = ("ale_py", "gymnasium", "gymnax", "octax", "pgx")


def named_actions(env: Any, space: Callable[[], Space]) -> dict[str, Any]:
    """The metadata for a suite's object. It is empty unless the names fit every agent's action."""
    classes = (
        (layer, package_of(base), base.__name__)
        for layer in layers(env)
        for base in type(layer).__mro__
    )
    if (found := next((x for x in classes if x[2] in _VALUES.get(x[1], ())), None)) is None:
        return {}
    owner, package, known = found[0], found[1], _VALUES[found[1]][found[2]]
    leaves = flatten_space(space())[0]
    if is_traced(leaves) or not all(isinstance(leaf, Discrete) for leaf in leaves):
        return {}
    names = tuple(known.split() if isinstance(known, str) else known(owner))
    if not all(np.all(leaf.n == len(names)) for leaf in leaves):
        return {}
    idle = [i for i, name in enumerate(names) if name.lower() == "noop" and package in _REAL_TIME]
    return {"action_names": names} | ({"idle_action": idle[0]} if idle else {})


def named_actuators(model: Any, size: int) -> dict[str, Any]:
    """The metadata for a MuJoCo model, if each entry of the action drives one actuator."""

    def name(motor: Any) -> str:
        drives_joint = motor.trntype[0] == 0
        return motor.name or (model.joint(motor.trnid[0]).name if drives_joint else "")

    names = () if model is None else tuple(name(model.actuator(i)) for i in range(model.nu))
    return {"action_names": names} if size == len(names) and all(names) else {}
