"""rejax's PPO and SAC, unmodified, on a jumanji puzzle and a brax body."""

import jax
import rejax
from jumanji.environments.routing.maze.generator import RandomGenerator

import enfold
from enfold.bridges.gymnax import to_gymnax


def train(algorithm, env, steps, **settings):
    """The mean return of the untrained and of the trained agent."""
    trainer = algorithm.create(
        env=to_gymnax(env, legacy=True), total_timesteps=steps, eval_freq=steps, **settings
    )
    _, (_, returns) = jax.jit(trainer.train)(jax.random.PRNGKey(0))
    before, after = returns.mean(axis=1).tolist()
    print(
        f"{algorithm.__name__} on {env.unwrapped.id}: return {before:.3g} before, {after:.3g} after"
    )
    return before, after


def ppo():
    env = enfold.create("jumanji::Maze-v0", {"generator": RandomGenerator(3, 3)}, max_steps=8)
    env = enfold.ContinuousObservationWrapper(enfold.FlattenObservationWrapper(env))
    return train(
        rejax.PPO,
        env,
        65_536,
        num_envs=64,
        num_steps=16,
        num_epochs=4,
        num_minibatches=4,
        learning_rate=3e-3,
    )


def sac():
    env = enfold.create("brax::inverted_pendulum", {"backend": "spring"}, max_steps=100)
    return train(
        rejax.SAC,
        env,
        8_192,
        num_envs=8,
        num_epochs=4,
        batch_size=64,
        fill_buffer=512,
        buffer_size=8_192,
        learning_rate=3e-3,
    )


if __name__ == "__main__":
    ppo()
    sac()
