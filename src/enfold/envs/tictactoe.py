"""A board game for two agents that take turns."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold.core import Environment, Info
from enfold.core.state import BaseState
from enfold.envs._canvas import BLUE, GREY, ORANGE, PAPER, Canvas
from enfold.envs._rules import check_parameters, out_of_time
from enfold.spaces import Discrete, PyTreeSpace

# Cell i is bit i, so each octal digit is a row.
_LINES = np.array([0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124], np.int32)


class TicTacToeState(BaseState):
    """`board` has nine cells: 1 for X, -1 for O and 0 for empty. `time` counts the moves."""

    board: jax.Array
    time: jax.Array


class TicTacToe(Environment[TicTacToeState]):
    """Take turns to mark a 3 by 3 board; three in a line win.

    - Agents: `player_0` plays X and moves first, `player_1` plays O. `active` says whose turn
      it is, and the other's action is ignored.
    - Observation: Booleans of shape (3, 3, 2): the agent's own marks, then the opponent's.
    - Action: a cell from 0 to 8, row by row. `action_mask` shows the empty cells, and is all
      True on a full board. Any other move loses the game.
    - Reward: 1 for the winner and -1 for the loser, on the last step; else 0.
    - Terminated: on a win, an illegal move or a full board.
    - Truncated: after `max_steps` moves; by default never.

    Args:
        max_steps: The time limit, or None.
    """

    max_steps: int | None = None

    id = "enfold::TicTacToe-v0"
    agents = ("player_0", "player_1")
    turn_based = True

    def __post_init__(self) -> None:
        check_parameters(self)

    @property
    def metadata(self) -> dict[str, Any]:
        rows, columns = ("top", "middle", "bottom"), ("left", "centre", "right")
        names = tuple(f"{row} {column}" for row in rows for column in columns)
        return {"render_fps": 2, "action_names": names}

    @property
    def observation_space(self) -> PyTreeSpace:
        space = Discrete.from_shape(2, (3, 3, 2), dtype=bool)
        return PyTreeSpace(dict.fromkeys(self.agents, space))

    @property
    def action_space(self) -> PyTreeSpace:
        return PyTreeSpace(dict.fromkeys(self.agents, Discrete(9)))

    def init(self, key: jax.Array) -> tuple[TicTacToeState, Info]:
        state = TicTacToeState(jnp.zeros(9, jnp.int8), jnp.int32(0))
        return _report(self, state, score=0, over=False)

    def step(self, state: TicTacToeState, action: dict) -> tuple[TicTacToeState, Info]:
        x_moves = state.time % 2 == 0
        mark = jnp.where(x_moves, jnp.int8(1), jnp.int8(-1))
        cells = jnp.arange(9, dtype=jnp.int32)
        move = jnp.where(x_moves, action["player_0"], action["player_1"])
        placed = (cells == move) & (state.board == 0)
        board = jnp.where(placed, mark, state.board)

        held = jnp.sum(jnp.where(board == mark, 1 << cells, 0), dtype=jnp.int32)
        won, illegal = jnp.any(held & _LINES == _LINES), ~placed.any()
        score = jnp.where(illegal, -mark, jnp.where(won, mark, 0))
        over = won | illegal | jnp.all(board != 0)
        return _report(self, TicTacToeState(board, state.time + 1), score, over)

    def render(self, state: TicTacToeState) -> np.ndarray:
        canvas = Canvas(1.6)
        for at in (-0.5, 0.5):
            canvas.line((at, -1.45), (at, 1.45), 0.05, GREY)
            canvas.line((-1.45, at), (1.45, at), 0.05, GREY)
        for cell, mark in enumerate(np.asarray(state.board)):
            x, y = cell % 3 - 1, 1 - cell // 3
            if mark == 1:
                canvas.line((x - 0.26, y - 0.26), (x + 0.26, y + 0.26), 0.12, BLUE)
                canvas.line((x - 0.26, y + 0.26), (x + 0.26, y - 0.26), 0.12, BLUE)
            elif mark == -1:
                canvas.disc((x, y), 0.35, ORANGE)
                canvas.disc((x, y), 0.23, PAPER)
        return canvas.image


def _report(
    env: TicTacToe, state: TicTacToeState, score: Any, over: Any
) -> tuple[TicTacToeState, Info]:
    """`score` is X's reward."""
    grid, empty = state.board.reshape(3, 3), state.board == 0
    marks, x_moves = jnp.stack([grid == 1, grid == -1], axis=-1), state.time % 2 == 0
    return state, Info(
        obs={"player_0": marks, "player_1": marks[..., ::-1]},
        reward={"player_0": score, "player_1": -score},
        terminated=over,
        truncated=out_of_time(state.time, env.max_steps, over),
        action_mask=dict.fromkeys(env.agents, empty | ~empty.any()),
        alive=dict.fromkeys(env.agents, jnp.bool_(True)),
        active={"player_0": x_moves, "player_1": ~x_moves},
    )
