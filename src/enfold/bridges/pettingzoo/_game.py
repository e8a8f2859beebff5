"""What the parallel and the turn-by-turn interface share: who is in, and what each is told."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from enfold._runtime.spaces import join, to_space
from enfold._runtime.trees import map_tree
from enfold.bridges._stateful.runner import HasOneInstance, StackRunner
from enfold.bridges._stateful.spaces import numpy_dtype
from enfold.bridges._trees import plain
from enfold.core import Environment, check_environment
from enfold.core.agents import is_per_agent
from enfold.spaces import flatten_space


class Outcome(NamedTuple):
    """A step's results, for the agents that were in or have just joined."""

    rewards: dict[str, float]
    terminations: dict[str, bool]
    truncations: dict[str, bool]
    infos: dict[str, dict[str, Any]]


class Game(HasOneInstance):
    """A multi-agent environment whose agents leave for good when they stop being `alive`."""

    def __init__(self, env: Environment, render_mode: str | None, bridge: str) -> None:
        check_environment(env, bridge)
        if not env.agents:
            raise ValueError(
                f"{bridge} is for several agents, but {env!r} has one. "
                "Use enfold.bridges.gymnasium.to_env."
            )
        if env.traits.stacks_agents:
            raise ValueError(
                f"{bridge} needs values by agent. Leave out StackAgentsWrapper, or write "
                "to_vector_env(env, num_envs), which shows each agent as a row."
            )
        self._runner = StackRunner(env, render_mode)
        self.render_mode, self.possible_agents = render_mode, list(env.agents)
        self.metadata = {
            "name": env.id or type(env.unwrapped).__name__,
            "is_parallelizable": not env.turn_based,
            **self._runner.metadata,
        }
        self.agents: list[str] = []
        self._describe(self._runner.program)
        self._playing: list[str] = []
        self._seen: dict[str, Any] | None = None

    def _describe(self, program: Any) -> None:
        agents, shapes = self.possible_agents, program.info
        observed, acted = program.bounds["observation"], program.bounds["action"]
        self.action_spaces = {agent: to_space(acted[agent], "action") for agent in agents}
        # What stands in for an agent that does not act: zero, or the nearest value in the space.
        self._idle = map_tree(lambda x: np.clip(np.zeros_like(x.low), x.low, x.high), acted)
        self.observation_spaces: dict[str, spaces.Space] = {}
        self._masked = set()
        for agent, action_space in self.action_spaces.items():
            space = to_space(observed[agent], "observation")
            has_mask = (shapes.get("action_mask") or {}).get(agent) is not None
            if has_mask and isinstance(action_space, spaces.Discrete):
                self._masked.add(agent)
                mask = spaces.Box(0, 1, (int(action_space.n),), np.int8)
                space = spaces.Dict({"observation": space, "action_mask": mask})
            self.observation_spaces[agent] = space
        if shapes.get("global_obs") is not None:
            leaves, structure = flatten_space(program.one.extra_observation_spaces["global_obs"])
            self.state_space = join(plain(structure.unflatten(map(_box, leaves)), tuples=False))

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def state(self) -> Any:
        """`info.global_obs`, for a centralised critic."""
        if not hasattr(self, "state_space"):
            raise NotImplementedError(f"{self} has no global_obs, so it has no state().")
        return jax.tree.map(np.array, self._latest()["info"]["global_obs"])

    def _latest(self) -> dict[str, Any]:
        if self._seen is None:
            raise ResetNeeded("No episode has started. Call reset() first.")
        return self._seen

    def _flag(self, name: str, agent: str) -> bool:
        flags = self._latest()["info"].get(name)
        return flags is None or bool(flags[agent])

    def _movers(self) -> list[str]:
        """The agents whose actions the next step uses."""
        return [agent for agent in self._playing if self._flag("active", agent)]

    def _begin(self, seed: int | None) -> dict[str, dict[str, Any]]:
        self._seen = self._runner.reset([seed], np.random.default_rng())
        self._playing = [agent for agent in self.possible_agents if self._flag("alive", agent)]
        self._entered = set(self._playing)
        return {agent: self._info(agent) for agent in self._playing}

    def _play(self, actions: Mapping[str, Any]) -> Outcome:
        self._seen = seen = self._runner.step({**self._idle, **actions})
        alive = {agent: self._flag("alive", agent) for agent in self.possible_agents}
        joined = {agent for agent in alive if alive[agent] and agent not in self._entered}
        self._entered |= joined
        told = [agent for agent in alive if agent in joined or agent in self._playing]
        terminated = {agent: bool(seen["terminated"]) or not alive[agent] for agent in told}
        truncated = {agent: bool(seen["truncated"]) and not terminated[agent] for agent in told}
        self._playing = [agent for agent in told if not (terminated[agent] or truncated[agent])]
        rewards = {agent: float(seen["reward"][agent]) for agent in told}
        return Outcome(rewards, terminated, truncated, {agent: self._info(agent) for agent in told})

    def _observe(self, agent: str) -> Any:
        seen = self._latest()
        obs = seen["obs"][agent]
        if agent in self._masked:
            obs = {"observation": obs, "action_mask": seen["info"]["action_mask"][agent]}
        return map_tree(copy.copy, obs)

    def _info(self, agent: str) -> dict[str, Any]:
        def share(value: Any) -> Any:
            if is_per_agent(value, tuple(self.possible_agents)):
                return share(value[agent])
            if isinstance(value, dict):
                return {name: share(part) for name, part in value.items()}
            return copy.copy(value)

        extras = dict(self._latest()["info"])
        masks = extras.pop("action_mask", {})
        info = {name: share(x) for name, x in extras.items() if name not in ("alive", "global_obs")}
        if agent in masks and agent not in self._masked:
            # PettingZoo hands whatever is named action_mask to `sample`, which cannot read this.
            info["legal_actions"] = masks[agent]
        return info


def _box(space: Any) -> spaces.Box:
    low, high = (np.array(x, numpy_dtype(space.dtype)) for x in (space.low, space.high))
    return spaces.Box(low, high, space.shape, low.dtype.type)
