"""An evolution strategy teaches gymnax's Acrobot to swing up.

Each candidate plays whole episodes with its own weights. `jax.vmap` over `evaluate` makes that one
kernel, in which an episode that has ended costs nothing more.
"""

import sys

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

import enfold

PAIRS, GENERATIONS, SIGMA, HIDDEN = 128, 150, 0.1, 16


def main(backend="auto"):
    env = enfold.create("gymnax::Acrobot-v1", backend=backend)
    shapes = (env.observation_space.shape[0], HIDDEN), (HIDDEN, int(env.action_space.n))
    zeros, unravel = ravel_pytree([jnp.zeros(shape) for shape in shapes])
    optimizer = optax.adam(0.03)

    def score(weights, key, episodes):
        def policy(key, info):
            inner, outer = unravel(weights)
            return jnp.argmax(jnp.tanh(info.obs @ inner) @ outer)

        return enfold.evaluate(env, policy, key, episodes).returns.mean()

    def generation(learner, key):
        weights, state = learner
        noise_key, start_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, (PAIRS, weights.size))
        noise = jnp.concatenate([noise, -noise])
        scores = jax.vmap(lambda x: score(weights + SIGMA * x, start_key, 2))(noise)
        gradient = (scores.mean() - scores) / (scores.std() + 1e-8) @ noise / len(noise)
        change, state = optimizer.update(gradient, state)
        return (weights + change, state), scores.mean()

    *keys, test_key = jax.random.split(jax.random.key(0), GENERATIONS + 1)
    (weights, _), means = jax.lax.scan(generation, (zeros, optimizer.init(zeros)), jnp.stack(keys))
    result = score(weights, test_key, 256)
    print(f"Mean return: {means[0]:.0f} in the first generation, {result:.0f} after the last")
    assert result > -100
    return means[0], result


if __name__ == "__main__":
    main(*sys.argv[1:])
