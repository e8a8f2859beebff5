"""Finding the way through a new maze in each episode."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import check_count
from enfold.core import Environment, Info
from enfold.core.state import BaseState
from enfold.envs._canvas import BLUE, GREEN, INK, PAPER
from enfold.envs._rules import check_parameters, out_of_time
from enfold.spaces import Discrete
from enfold.struct import static_field

_MAX_SIZE = 255  # generation takes time in proportion to size**4


class MazeState(BaseState):
    """`walls` is a Boolean grid; `position` and `goal` are tiles, as `row * size + column`."""

    walls: jax.Array
    position: jax.Array
    goal: jax.Array
    time: jax.Array


class Maze(Environment[MazeState]):
    """Walk to the goal of a random maze, in which exactly one path joins any two tiles.

    - Observation: Booleans of shape (size, size, 3), which mark the walls, the agent and the goal.
    - Action: 0 up, 1 right, 2 down, 3 left. `action_mask` shows the open sides; a move into a
      wall goes nowhere.
    - Reward: 1 on reaching the goal, less `step_cost` on every step.
    - Start: a new maze, with the agent and the goal on two random tiles.
    - Terminated: at the goal.
    - Truncated: after `max_steps` steps; None for no limit.

    Args:
        size: The tiles on a side, outer wall included: odd, from 5 to 255.
        step_cost: What each step costs.
        max_steps: The time limit, or None.
    """

    size: int = static_field(default=11)
    step_cost: float = 0.01
    max_steps: int | None = 200

    id = "enfold::Maze-v0"

    def __post_init__(self) -> None:
        check_count("size", self.size)
        if self.size % 2 == 0 or not 5 <= self.size <= _MAX_SIZE:
            raise ValueError(f"Maze's size must be odd, from 5 to {_MAX_SIZE}, got {self.size}.")
        check_parameters(self, finite=("step_cost",))

    @property
    def metadata(self) -> dict[str, Any]:
        return {"render_fps": 10, "action_names": ("up", "right", "down", "left")}

    @property
    def observation_space(self) -> Discrete:
        return Discrete.from_shape(2, (self.size, self.size, 3), dtype=bool)

    @property
    def action_space(self) -> Discrete:
        return Discrete(4)

    def init(self, key: jax.Array) -> tuple[MazeState, Info]:
        walls, start, goal = _generate(key, self.size)
        return _report(self, MazeState(walls, start, goal, jnp.int32(0)), reward=0, arrived=False)

    def step(self, state: MazeState, action: jax.Array) -> tuple[MazeState, Info]:
        sides, is_open = _sides(self, state)
        moves = is_open & (jnp.arange(4, dtype=jnp.int32) == action)
        position = jnp.where(moves.any(), jnp.where(moves, sides, 0).max(), state.position)
        arrived = position == state.goal
        state = state.replace(position=position, time=state.time + 1)
        return _report(self, state, arrived.astype(float) - self.step_cost, arrived)

    def render(self, state: MazeState) -> np.ndarray:
        tiles = np.where(np.asarray(state.walls)[..., None], INK, PAPER).astype(np.uint8)
        tiles[divmod(int(state.goal), self.size)] = GREEN
        tiles[divmod(int(state.position), self.size)] = BLUE
        scale = 2 * max(1, 128 // self.size)
        return tiles.repeat(scale, axis=0).repeat(scale, axis=1)


def _generate(key: jax.Array, size: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The walls, a start and a goal, by Prim's algorithm on one random weight for each tile.

    Rooms lie on odd rows and columns, and doors between them. Each round opens the lightest
    door that has an open room on just one side, and the room on its other side.
    """
    tiles = np.arange(size**2, dtype=np.int32)
    rows, columns = np.divmod(tiles, size)
    inside = (np.minimum(rows, columns) > 0) & (np.maximum(rows, columns) < size - 1)
    rooms, doors = (rows % 2 == 1) & (columns % 2 == 1), inside & ((rows + columns) % 2 == 1)
    weights = jax.random.uniform(key, tiles.shape, jnp.float32)

    def lightest(among: Any) -> jax.Array:
        return jnp.argmin(jnp.where(among, weights, jnp.inf)).astype(jnp.int32)

    def dig(_: Any, dug: jax.Array) -> jax.Array:
        up, right, down, left = (jnp.roll(dug, shift) for shift in (size, -1, -size, 1))
        door = lightest(doors & ((up != down) | (left != right)))
        gap = abs(tiles - door)
        return dug | (gap == 0) | (rooms & ((gap == 1) | (gap == size)))

    start = lightest(rooms)
    goal = lightest(rooms & (tiles != start))
    dug = jax.lax.fori_loop(1, int(rooms.sum()), dig, tiles == start)
    return ~dug.reshape(size, size), start, goal


def _sides(env: Maze, state: MazeState) -> tuple[jax.Array, jax.Array]:
    """The four tiles beside the agent, and which are open."""
    sides = state.position + np.array([-env.size, 1, env.size, -1], np.int32)
    return sides, ~state.walls.ravel()[sides]


def _report(env: Maze, state: MazeState, reward: Any, arrived: Any) -> tuple[MazeState, Info]:
    tiles = jnp.arange(env.size**2, dtype=jnp.int32).reshape(env.size, env.size)
    return state, Info(
        obs=jnp.stack([state.walls, tiles == state.position, tiles == state.goal], axis=-1),
        reward=reward,
        terminated=arrived,
        truncated=out_of_time(state.time, env.max_steps, arrived),
        action_mask=_sides(env, state)[1],
    )
