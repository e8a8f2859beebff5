"""A multi-agent environment as a `pettingzoo.ParallelEnv`."""

from typing import Any

from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv

from enfold.bridges.pettingzoo._game import Game
from enfold.core import Environment


def to_parallel(env: Environment, *, render_mode: str | None = None) -> ParallelEnv:
    """Return a `ParallelEnv` that takes and gives NumPy arrays.

    In a turn-based game, a step is one move. `infos[agent]["active"]` says who makes the next,
    and the other agents' actions may be left out.

    Args:
        env: One instance, with several agents.
        render_mode: "rgb_array" or None.

    Returns:
        The `ParallelEnv`.
    """
    return EnfoldParallelEnv(env, render_mode, "to_parallel")


class EnfoldParallelEnv(Game, ParallelEnv):
    """What `to_parallel` returns."""

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        infos = self._begin(seed)
        self.agents = list(self._playing)
        return {agent: self._observe(agent) for agent in infos}, infos

    def step(self, actions: dict[str, Any]) -> Any:
        if not self._playing:
            raise ResetNeeded("No agent is in the game. Call reset() first.")
        if not hasattr(actions, "keys"):
            raise TypeError(f"The actions must be a dict by agent, got {actions!r}.")
        if unknown := [agent for agent in actions if agent not in self.action_spaces]:
            raise ValueError(f"There is no agent {unknown[0]!r}; there are {self.possible_agents}.")
        movers = self._movers()
        if missing := [agent for agent in movers if actions.get(agent) is None]:
            raise ValueError(f"There is no action for {missing}. Give one for each of {movers}.")
        outcome = self._play({agent: actions[agent] for agent in movers})
        self.agents = list(self._playing)
        return {agent: self._observe(agent) for agent in outcome.infos}, *outcome
