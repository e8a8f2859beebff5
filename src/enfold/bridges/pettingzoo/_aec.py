"""A multi-agent environment as a `pettingzoo.AECEnv`."""

from typing import Any

import jax
from gymnasium.error import ResetNeeded
from pettingzoo import AECEnv

from enfold._base import Key, PyTree
from enfold._compiler.reading import halves_are_equal
from enfold._engine import stepping
from enfold.bridges._programs import Programs
from enfold.bridges.pettingzoo._game import Game
from enfold.core import Environment, Fresh, State
from enfold.core.backend import noted


def to_aec(env: Environment, *, render_mode: str | None = None) -> AECEnv:
    """Return an `AECEnv` that takes and gives NumPy arrays.

    It asks each active agent in turn, and steps `env` when it has all their actions. So a
    turn-based game keeps its own order of play, even where an agent moves twice.

    Args:
        env: One instance, with several agents.
        render_mode: "rgb_array" or None.

    Returns:
        The `AECEnv`.
    """
    return EnfoldAECEnv(env, render_mode, "to_aec")


class EnfoldAECEnv(Game, AECEnv):
    """What `to_aec` returns."""

    agent_selection: str

    def __init__(self, env: Environment, render_mode: str | None, bridge: str) -> None:
        super().__init__(env, render_mode, bridge)
        # PettingZoo's conversion expects every agent that is in the game to act in every round.
        if self.metadata["is_parallelizable"]:
            self.metadata["is_parallelizable"] = _all_alive_are_active(self._runner.programs)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self.infos = self._begin(seed)
        self.agents = list(self._playing)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self._skip_agent_selection = None
        self._open_round()

    def observe(self, agent: str) -> Any:
        return self._observe(agent)

    def step(self, action: Any) -> None:
        if not self.agents:
            raise ResetNeeded("No agent is in the game. Call reset() first.")
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        # Checked now, so that the error reaches the agent that caused it; and copied.
        self._chosen[agent] = self._runner.read_action.copy_of_part(agent, action)
        self._cumulative_rewards[agent] = 0.0
        if len(self._chosen) < len(self._round):
            self._clear_rewards()
            self.agent_selection = self._round[len(self._chosen)]
            return
        outcome = self._play({agent: self._chosen[agent] for agent in self._movers()})
        self.rewards, self.terminations, self.truncations, self.infos = outcome
        self.agents = list(self.rewards)
        for name in self.agents:
            self._cumulative_rewards.setdefault(name, 0.0)
        self._accumulate_rewards()
        self._open_round()
        self._deads_step_first()

    def _open_round(self) -> None:
        # If no agent is active, time still has to pass: all are asked, and none is heard.
        self._round = self._movers() or self._playing
        self._chosen: dict[str, Any] = {}
        if self._round:
            self.agent_selection = self._round[0]


def _all_alive_are_active(programs: Programs) -> bool:
    def flags(key: Key, state: State, action: PyTree) -> PyTree:
        infos = stepping.start(env, key, Fresh())[1], stepping.advance(env, state, action)[1]
        return [[info.get(name) for info in infos] for name in ("alive", "active")]

    env, key = noted(programs.env, "xla"), jax.eval_shape(jax.random.key, 0)
    if programs.info_shapes.get("active") is None:
        return True
    return halves_are_equal(
        jax.jit(flags).trace(key, programs.state_shapes, env.action_space.template)
    )
