"""A multi-agent environment as a `pettingzoo.AECEnv`."""

from typing import Any

from gymnasium.error import ResetNeeded
from pettingzoo import AECEnv

from enfold.bridges.pettingzoo._game import Game
from enfold.core import Environment


def to_aec(
    env: Environment, *, render_mode: str | None = None, is_parallelizable: bool | None = None
) -> AECEnv:
    """Return an `AECEnv` that takes and gives NumPy arrays.

    It asks each active agent in turn, and steps `env` when it has all their actions. So a
    turn-based game keeps its own order of play, even where an agent moves twice.

    Args:
        env: One instance, with several agents.
        render_mode: "rgb_array" or None.
        is_parallelizable: Whether every living agent acts on every step, as PettingZoo's
            `aec_to_parallel` needs. By default, True only if the Info has no `active`.

    Returns:
        The `AECEnv`.
    """
    game = EnfoldAECEnv(env, render_mode, "to_aec")
    if is_parallelizable is None:
        is_parallelizable = not env.turn_based and game._runner.program.info.get("active") is None
    game.metadata["is_parallelizable"] = is_parallelizable
    return game


class EnfoldAECEnv(Game, AECEnv):
    """What `to_aec` returns."""

    agent_selection: str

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
