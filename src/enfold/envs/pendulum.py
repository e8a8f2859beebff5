"""Swinging a pendulum up."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold.core import Environment, Info
from enfold.core.state import BaseState
from enfold.envs._canvas import GREY, INK, ORANGE, Canvas
from enfold.envs._rules import check_parameters, out_of_time
from enfold.spaces import Continuous, namespace


class PendulumState(BaseState):
    """`angle` is anticlockwise from upright, `spin` is its rate, and `time` counts steps."""

    angle: jax.Array
    spin: jax.Array
    time: jax.Array


class Pendulum(Environment[PendulumState]):
    """Swing a rod upright with a weak motor and hold it. The task is Gymnasium's Pendulum-v1.

    - Observation: the cosine and sine of the angle, and the angular velocity.
    - Action: the torque, of shape (1,), clipped to `max_torque` either way.
    - Reward: `-(angle**2 + 0.1 * spin**2 + 0.001 * torque**2)`, from the state before the step,
      with the angle in [-pi, pi].
    - Start: any angle, and an angular velocity uniform in [-1, 1].
    - Terminated: never.
    - Truncated: after `max_steps` steps; None for no limit.

    Rewards and observations are differentiable in the actions and the parameters.

    Args:
        gravity: The acceleration of a free fall.
        mass: The rod's mass.
        length: The rod's length.
        dt: The time of a step.
        max_torque: The motor's limit.
        max_speed: The limit on the angular velocity.
        max_steps: The time limit, or None.
    """

    gravity: float = 10.0
    mass: float = 1.0
    length: float = 1.0
    dt: float = 0.05
    max_torque: float = 2.0
    max_speed: float = 8.0
    max_steps: int | None = 200

    id = "enfold::Pendulum-v1"

    def __post_init__(self) -> None:
        positive = ("mass", "length", "dt", "max_torque", "max_speed")
        check_parameters(self, positive, finite=("gravity",))

    @property
    def metadata(self) -> dict[str, Any]:
        return {"render_fps": 20, "action_names": ("torque",)}

    @property
    def observation_space(self) -> Continuous:
        bound = namespace(self.max_speed).asarray([1.0, 1.0, self.max_speed])
        return Continuous(-bound, bound, float)

    @property
    def action_space(self) -> Continuous:
        return Continuous.from_shape(-self.max_torque, self.max_torque, (1,), float)

    def init(self, key: jax.Array) -> tuple[PendulumState, Info]:
        turn, spin = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        spin = jnp.clip(spin, -self.max_speed, self.max_speed)
        return _report(self, PendulumState(math.pi * turn, spin, jnp.int32(0)), reward=0)

    def step(self, state: PendulumState, action: jax.Array) -> tuple[PendulumState, Info]:
        torque = jnp.clip(action[0], -self.max_torque, self.max_torque)
        angle = state.angle - math.tau * jnp.round(state.angle / math.tau)
        cost = angle**2 + 0.1 * state.spin**2 + 0.001 * torque**2

        inertia = self.mass * self.length**2 / 3
        weight_torque = self.mass * self.gravity * self.length / 2 * jnp.sin(angle)
        spin = state.spin + self.dt / inertia * (torque + weight_torque)
        spin = jnp.clip(spin, -self.max_speed, self.max_speed)
        return _report(self, PendulumState(angle + self.dt * spin, spin, state.time + 1), -cost)

    def render(self, state: PendulumState) -> np.ndarray:
        angle = float(state.angle)
        canvas = Canvas(1.3)
        canvas.line((0, 0), (0, 1.15), 0.015, GREY)
        canvas.line((0, 0), (-math.sin(angle), math.cos(angle)), 0.18, ORANGE)
        canvas.disc((0, 0), 0.05, INK)
        return canvas.image


def _report(env: Pendulum, state: PendulumState, reward: Any) -> tuple[PendulumState, Info]:
    obs = jnp.stack([jnp.cos(state.angle), jnp.sin(state.angle), state.spin])
    truncated = out_of_time(state.time, env.max_steps)
    return state, Info(obs=obs, reward=reward, terminated=False, truncated=truncated)
