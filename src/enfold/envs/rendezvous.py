"""Several agents that move at once, and have to meet."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import check_count
from enfold.core import Environment, Info
from enfold.core.state import BaseState
from enfold.envs._canvas import GREY, PALETTE, PAPER, Canvas
from enfold.envs._rules import check_parameters, out_of_time
from enfold.spaces import Continuous, PyTreeSpace
from enfold.struct import static_field

_MAX_AGENTS = 256  # each has its own entry in every dict


class RendezvousState(BaseState):
    """`positions` has one row for each agent; `time` counts the episode's steps."""

    positions: jax.Array
    time: jax.Array


class Rendezvous(Environment[RendezvousState]):
    """Gather in one place, anywhere in the square [-1, 1]².

    - Agents: `agent_0`, `agent_1`, ...; from 2 to 256, all active on every step.
    - Observation: the agent's own position, then the offset from it to the centre of the group.
      `global_obs` is everyone's position, flattened.
    - Action: a velocity of shape (2,), clipped to [-1, 1]. The agent moves `speed` times that.
    - Reward: minus the agent's squared distance from the centre, after the move.
    - Start: positions uniform in the square.
    - Terminated: everyone is within `radius` of the centre.
    - Truncated: after `max_steps` steps; None for no limit.

    Rewards and observations are differentiable in the actions and in `speed`.

    Args:
        num_agents: The number of agents.
        speed: The longest move along an axis.
        radius: How close to the centre all must come.
        max_steps: The time limit, or None.
    """

    num_agents: int = static_field(default=3)
    speed: float = 0.1
    radius: float = 0.1
    max_steps: int | None = 50

    id = "enfold::Rendezvous-v0"

    def __post_init__(self) -> None:
        check_count("num_agents", self.num_agents)
        if not 2 <= self.num_agents <= _MAX_AGENTS:
            raise ValueError(f"num_agents must be from 2 to {_MAX_AGENTS}, got {self.num_agents}.")
        check_parameters(self, positive=("speed", "radius"))

    @property
    def metadata(self) -> dict[str, Any]:
        return {"render_fps": 10, "action_names": ("x", "y")}

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(f"agent_{i}" for i in range(self.num_agents))

    @property
    def observation_space(self) -> PyTreeSpace:
        space = Continuous([-1, -1, -2, -2], [1, 1, 2, 2])
        return PyTreeSpace(dict.fromkeys(self.agents, space))

    @property
    def action_space(self) -> PyTreeSpace:
        return PyTreeSpace(dict.fromkeys(self.agents, Continuous.from_shape(-1, 1, (2,))))

    @property
    def extra_observation_spaces(self) -> dict[str, Continuous]:
        return {"global_obs": Continuous.from_shape(-1, 1, (2 * self.num_agents,))}

    def init(self, key: jax.Array) -> tuple[RendezvousState, Info]:
        positions = jax.random.uniform(key, (self.num_agents, 2), minval=-1, maxval=1)
        state = RendezvousState(positions, jnp.int32(0))
        return _report(self, state, jnp.zeros(self.num_agents), met=False)

    def step(self, state: RendezvousState, action: dict) -> tuple[RendezvousState, Info]:
        velocities = jnp.clip(jnp.stack([action[agent] for agent in self.agents]), -1, 1)
        positions = jnp.clip(state.positions + self.speed * velocities, -1, 1)
        costs = jnp.sum(_to_centre(positions) ** 2, axis=1)
        met = jnp.all(costs <= self.radius**2)
        return _report(self, RendezvousState(positions, state.time + 1), -costs, met)

    def render(self, state: RendezvousState) -> np.ndarray:
        positions = np.asarray(state.positions)
        canvas = Canvas(1.1)
        canvas.box((0, 0), 2.14, 2.14, GREY)
        canvas.box((0, 0), 2.12, 2.12, PAPER)
        canvas.disc(positions.mean(axis=0), float(self.radius), GREY)
        for i, position in enumerate(positions):
            canvas.disc(position, 0.055, PALETTE[i % len(PALETTE)])
        return canvas.image


def _to_centre(positions: jax.Array) -> jax.Array:
    return positions.mean(axis=0, keepdims=True) - positions


def _report(
    env: Rendezvous, state: RendezvousState, rewards: jax.Array, met: Any
) -> tuple[RendezvousState, Info]:
    views = jnp.concatenate([state.positions, _to_centre(state.positions)], axis=1)
    return state, Info(
        obs=dict(zip(env.agents, views, strict=True)),
        reward=dict(zip(env.agents, rewards, strict=True)),
        terminated=met,
        truncated=out_of_time(state.time, env.max_steps, met),
        alive=dict.fromkeys(env.agents, jnp.bool_(True)),
        active=dict.fromkeys(env.agents, jnp.bool_(True)),
        global_obs=state.positions.ravel(),
    )
