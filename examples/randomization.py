"""Domain randomisation: balance any pole, by training on a new one in every episode."""

import jax
from ppo import PPO, Config, flatten, train

import enfold


def draw(key, env):
    length_key, force_key = jax.random.split(key)
    return env.replace(
        pole_length=jax.random.uniform(length_key, minval=0.4, maxval=2.5),
        force=jax.random.uniform(force_key, minval=6.0, maxval=14.0),
    )


def main():
    cartpole = enfold.create("enfold::CartPole-v1", backend="auto")
    ppo = PPO(flatten(enfold.RandomizeWrapper(cartpole, draw)), Config(steps=150_000))
    [run], _ = train(ppo)
    drawn = enfold.find_state(run.state, enfold.RandomizeState).params
    for name, values in drawn.items():
        print(f"{name} now runs from {values.min():.2f} to {values.max():.2f} over the batch")

    # The same stack without the draws. Parameters are leaves, so one compilation serves all poles.
    env, policy = PPO(flatten(cartpole), ppo.config).trained(run)
    scores = {}
    for length in (0.5, 1.0, 1.5, 2.0):
        result = enfold.evaluate(env.replace(pole_length=length), policy, jax.random.key(1), 100)
        scores[length] = result.returns.mean()
        print(f"A pole of {length} m: return {scores[length]:.1f} over 100 episodes")
    return drawn, scores


if __name__ == "__main__":
    main()
