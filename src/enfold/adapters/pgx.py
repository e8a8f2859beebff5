"""pgx: board, card and MinAtar games."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pgx
from pgx.backgammon import Backgammon, _flip_board
from pgx.minatar.utils import get_cmap

from enfold._base import Key, PyTree, needs_package
from enfold._compiler.versions import enable_x64
from enfold.adapters._shared.attributes import AttributeAdapter, bind
from enfold.adapters._shared.base import NO_LIMIT, AdapterState, created
from enfold.adapters._shared.options import check_suite_env
from enfold.core import Info
from enfold.core.reseeding import KEYLESS
from enfold.spaces import Discrete, PyTreeSpace, Space
from enfold.struct import assign, static_field

__all__ = ["PgxAdapter", "create", "list_envs"]

_FREEWAY_STEPS = 2501
_MINATAR_CELL = 24  # pixels

KEYLESS.add(pgx.State)  # The hashes of Go and chess look like keys.


class PgxAdapter(AttributeAdapter):
    """A `pgx.Env`: a plain environment for one player, and a turn-based one for several.

    Agent `player_i` is pgx's player id `i`. Every player sees the game from their own side. Only
    the active player's action is used; the others' masks allow action 0 alone.

    Args:
        env_params: `komi` for Go, and `sticky_action_prob` for MinAtar.
        max_steps: A limit on moves, by all players together. Only Freeway has one by default.
    """

    _num_actions: int = static_field(default=0, init=False)

    def __post_init__(self) -> None:
        check_suite_env(self.suite_env, pgx.Env, 'PgxAdapter(pgx.make("chess"))')
        super().__post_init__()
        if not self._num_actions:  # pgx's own `num_actions` runs the game, op by op.
            with enable_x64(False):
                start = jax.eval_shape(lambda: self.suite_env.init(jax.random.key(0)))
            assign(self, _num_actions=start.legal_action_mask.shape[0])

    @property
    def agents(self) -> tuple[str, ...]:
        players = self.suite_env.num_players
        return tuple(f"player_{i}" for i in range(players)) if players > 1 else ()

    @property
    def turn_based(self) -> bool:
        return bool(self.agents)

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {
            **super().metadata,
            "render_fps": 10 if self.suite_env.id.startswith("minatar") else 2,
        }

    @property
    def action_space(self) -> Space:
        moves = Discrete(self._num_actions)
        return PyTreeSpace(dict.fromkeys(self.agents, moves)) if self.agents else moves

    def _param_names(self) -> Iterable[str]:
        return ("komi", "sticky_action_prob")

    @property
    def _is_freeway(self) -> bool:
        """Freeway ends only by a timer that the player cannot see, which is a time limit."""
        return bool(self.suite_env.id == "minatar-freeway")

    def _own_limit(self) -> int | None:
        return _FREEWAY_STEPS if self._is_freeway else None

    def step_count(self, state: pgx.State) -> jax.Array:
        return state._step_count

    def suite_reset(self, key: Key) -> tuple[pgx.State, Info]:
        game = bind(self.suite_env, self.env_params)
        with enable_x64(False):  # pgx's rules are written for 32 bits.
            state = game.init(key)
        if self._is_freeway:
            limit = NO_LIMIT if self.max_steps is None else self.max_steps
            state = state.replace(_terminate_timer=jnp.asarray(limit - 1, jnp.int32))
        return state, self._report(game, state)

    def suite_step(self, key: Key, state: pgx.State, action: PyTree) -> tuple[pgx.State, Info]:
        game = bind(self.suite_env, self.env_params)
        if self.agents:
            action = jax.lax.select_n(state.current_player, *(action[a] for a in self.agents))
        with enable_x64(False):
            state = game.step(state, action, key)
        return state, self._report(game, state)

    def _report(self, game: pgx.Env, state: pgx.State) -> Info:
        terminated, truncated = state.terminated, state.truncated
        if self._is_freeway:
            terminated, truncated = False, terminated
        mask, mover, agents = state.legal_action_mask, state.current_player, self.agents
        if not agents:
            return Info(
                state.observation, state.rewards[0], terminated, truncated, action_mask=mask
            )
        # pgx has already observed for the mover. These views go by turns after the mover's.
        count = len(agents)
        views = [state.observation]
        with enable_x64(False):
            # Backgammon keeps its board from the mover's side, and does not turn it to observe.
            seen = (
                state.replace(_board=_flip_board(state._board))
                if isinstance(game, Backgammon)
                else state
            )
            views += [game._observe(seen, (mover + turns) % count) for turns in range(1, count)]
        active = {agent: mover == i for i, agent in enumerate(agents)}
        waiting = np.arange(self._num_actions) == 0
        return Info(
            {a: jax.lax.select_n((i - mover) % count, *views) for i, a in enumerate(agents)},
            {agent: state.rewards[i] for i, agent in enumerate(agents)},
            terminated,
            truncated,
            action_mask={agent: jnp.where(active[agent], mask, waiting) for agent in agents},
            alive=dict.fromkeys(agents, True),
            active=active,
        )

    def render(self, state: AdapterState) -> np.ndarray:
        game = state.suite_state
        if self.suite_env.id.startswith("minatar"):
            return _draw_minatar(np.asarray(game.observation))
        with needs_package("Rendering pgx", "resvg-py pillow"):
            import resvg_py
            from PIL import Image
        png = resvg_py.svg_to_bytes(svg_string=game.to_svg(), background="white")
        return np.array(Image.open(io.BytesIO(bytes(png))).convert("RGB"))


def _draw_minatar(planes: np.ndarray) -> np.ndarray:
    """Colour each cell by the last plane that is set there."""
    count = planes.shape[-1]
    palette = np.round(255 * np.array([(0, 0, 0), *get_cmap(count)])).astype(np.uint8)
    cells = palette[(planes * np.arange(1, count + 1)).max(axis=-1)]
    return cells.repeat(_MINATAR_CELL, axis=0).repeat(_MINATAR_CELL, axis=1)


def list_envs() -> list[str]:
    """The names of pgx's games."""
    return list(pgx.available_envs())


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: Mapping[str, Any] | None = None,
) -> PgxAdapter:
    """Build a game. `env_kwargs` go to its class, such as `komi` for Go or MinAtar's options."""
    game = pgx.make(name)
    if env_kwargs:
        size = {"size": game._game.size} if name.startswith("go_") else {}
        game = type(game)(**{**size, **env_kwargs})
    return created(PgxAdapter(game, env_params, max_steps, id=f"pgx::{name}"), name, env_kwargs)
