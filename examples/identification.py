"""Recover a puck's mass and friction from noisy recordings, by gradients through `rollout`."""

import sys

import jax
import jax.numpy as jnp
import optax

import enfold

TRUE = {"mass": 1.7, "friction": 0.25}
RECORDINGS, STEPS, SUBSTEPS, UPDATES = 64, 50, 20, 300


class Puck(enfold.Environment):
    """A force pushes a puck over a table, whose friction brakes it. Only its place is seen."""

    mass: float = 1.0
    friction: float = 0.1

    observation_space = enfold.Continuous.from_shape(-jnp.inf, jnp.inf, (2,))
    action_space = enfold.Continuous.from_shape(-10.0, 10.0, (2,))

    def init(self, key):
        place, velocity = jnp.zeros(2), 2 * jax.random.normal(key, (2,))
        return (place, velocity), enfold.Info(place, 0, False)

    def step(self, state, force):
        def substep(_, state, dt=0.1 / SUBSTEPS):
            place, velocity = state
            direction = velocity / jnp.sqrt(velocity @ velocity + 0.01)
            velocity += dt * (force / self.mass - 9.81 * self.friction * direction)
            return place + dt * velocity, velocity

        state = jax.lax.fori_loop(0, SUBSTEPS, substep, state)
        return state, enfold.Info(state[0], 0, False)


def main(backend="auto"):
    env = enfold.VmapWrapper(Puck(), RECORDINGS, backend=backend)
    key, noise_key = jax.random.split(jax.random.key(0))

    def places(params):
        """One key gives the same starts and the same random forces, whatever the parameters."""
        return enfold.rollout(env.replace(**params), None, key, STEPS).steps.next_obs

    recorded = places(TRUE) + 0.05 * jax.random.normal(noise_key, (STEPS, RECORDINGS, 2))

    def error(logs):
        return jnp.mean((places(jax.tree.map(jnp.exp, logs)) - recorded) ** 2)

    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, UPDATES), b2=0.9)

    def update(_, learner):
        logs, state = learner
        change, state = optimizer.update(jax.grad(error)(logs), state)
        return optax.apply_updates(logs, change), state

    guess = {name: jnp.log(jnp.float32(getattr(env, name))) for name in TRUE}
    logs, _ = jax.lax.fori_loop(0, UPDATES, update, (guess, optimizer.init(guess)))
    found = {name: float(jnp.exp(x)) for name, x in logs.items()}
    for name, value in found.items():
        print(f"{name}: {value:.3f}, and the true value is {TRUE[name]}")
        assert abs(value / TRUE[name] - 1) < 0.01
    return found


if __name__ == "__main__":
    main(*sys.argv[1:])
