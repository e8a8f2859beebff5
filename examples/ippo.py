"""Independent PPO on JaxMARL's simple spread, where three agents must cover three landmarks.

Each agent acts and learns from its own observations and rewards. They share one network.
"""

import jax
import jax.numpy as jnp
from ppo import PPO, Config, flatten, train

import enfold


class IndependentPPO(PPO):
    """Stacked agents are one more batch axis, which only the episode's flags lack."""

    def keep(self, info, action, result):
        step = super().keep(info, action, result)
        return step._replace(
            discount=jnp.where(result.alive, step.discount[:, None], 0.0), done=step.done[:, None]
        )


def main():
    task = enfold.create("jaxmarl::MPE_simple_spread_v3")
    task = enfold.StackAgentsWrapper(flatten(task))
    ppo = IndependentPPO(task, Config(steps=100_000, gamma=0.9))
    [run], _ = train(ppo)

    env, policy = ppo.trained(run)
    key = jax.random.key(1)
    random = enfold.evaluate(env, None, key, 512).returns.mean()
    trained = enfold.evaluate(env, policy, key, 512).returns.mean()
    print(f"An agent's return over 512 episodes: {random:.1f} at random, {trained:.1f} trained")
    return random, trained


if __name__ == "__main__":
    main()
