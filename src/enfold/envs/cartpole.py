"""Balancing a pole on a cart."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold.core import Environment, Info
from enfold.core.state import BaseState
from enfold.envs._canvas import BLUE, GREY, INK, ORANGE, Canvas
from enfold.envs._rules import check_parameters, out_of_time
from enfold.envs._trigonometry import sin_cos
from enfold.spaces import Continuous, Discrete, namespace


class CartPoleState(BaseState):
    """`physics` is the observation; `time` counts the episode's steps."""

    physics: jax.Array
    time: jax.Array


class CartPole(Environment[CartPoleState]):
    """Keep a pole upright by pushing its cart. The task is Gymnasium's CartPole-v1.

    - Observation: the cart's position and velocity, and the pole's angle and angular velocity.
    - Action: 0 pushes left, 1 pushes right.
    - Reward: 1 on every step, the last included.
    - Start: all four values uniform in [-0.05, 0.05].
    - Terminated: the cart is beyond `max_position`, or the pole beyond `max_angle`.
    - Truncated: after `max_steps` steps; None for no limit.

    Units are metres, kilograms, seconds and radians.

    Args:
        gravity: The acceleration of a free fall.
        cart_mass: The cart's mass.
        pole_mass: The pole's mass.
        pole_length: The pole's whole length.
        force: The strength of a push.
        dt: The time of a step.
        max_position: How far the cart may go.
        max_angle: How far the pole may lean.
        max_steps: The time limit, or None.
    """

    gravity: float = 9.8
    cart_mass: float = 1.0
    pole_mass: float = 0.1
    pole_length: float = 1.0
    force: float = 10.0
    dt: float = 0.02
    max_position: float = 2.4
    max_angle: float = math.radians(12)
    max_steps: int | None = 500

    id = "enfold::CartPole-v1"

    def __post_init__(self) -> None:
        positive = ("cart_mass", "pole_mass", "pole_length", "dt", "max_position", "max_angle")
        check_parameters(self, positive, finite=("gravity", "force"))

    @property
    def metadata(self) -> dict[str, Any]:
        return {"render_fps": 50, "action_names": ("left", "right")}

    @property
    def observation_space(self) -> Continuous:
        # Twice the limits, so that the last observation is inside too.
        high = [2 * self.max_position, math.inf, 2 * self.max_angle, math.inf]
        bound = namespace(high).asarray(high)
        return Continuous(-bound, bound, float)

    @property
    def action_space(self) -> Discrete:
        return Discrete(2)

    def init(self, key: jax.Array) -> tuple[CartPoleState, Info]:
        physics = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return CartPoleState(physics, jnp.int32(0)), Info(obs=physics, reward=0, terminated=False)

    def step(self, state: CartPoleState, action: jax.Array) -> tuple[CartPoleState, Info]:
        _, velocity, angle, spin = state.physics
        sin, cos = sin_cos(angle)
        mass, arm = self.cart_mass + self.pole_mass, self.pole_length / 2
        share = self.pole_mass / mass

        push = jnp.where(action == 1, self.force, -self.force) / mass + share * arm * spin**2 * sin
        inertia = 4 / 3 - share * cos**2
        acceleration = (4 / 3 * push - share * self.gravity * sin * cos) / inertia
        spin_rate = (self.gravity * sin - push * cos) / (arm * inertia)
        physics = state.physics + self.dt * jnp.stack([velocity, acceleration, spin, spin_rate])

        time = state.time + 1
        fell = (abs(physics[0]) > self.max_position) | (abs(physics[2]) > self.max_angle)
        truncated = out_of_time(time, self.max_steps, fell)
        info = Info(obs=physics, reward=1, terminated=fell, truncated=truncated)
        return CartPoleState(physics, time), info

    def render(self, state: CartPoleState) -> np.ndarray:
        position, _, angle, _ = np.asarray(state.physics)
        edge, length = float(self.max_position), float(self.pole_length)
        reach = max(edge + 0.4, 2 * length)
        canvas = Canvas(reach, width=448, height=192)
        hinge = np.array([position, -length / 2])
        canvas.line((-edge, hinge[1] - 0.2), (edge, hinge[1] - 0.2), 0.04, GREY)
        canvas.box(hinge - (0, 0.06), 0.5, 0.24, BLUE)
        canvas.line(hinge, hinge + length * np.array([np.sin(angle), np.cos(angle)]), 0.08, ORANGE)
        canvas.disc(hinge, 0.05, INK)
        return canvas.image
