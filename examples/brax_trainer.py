"""brax's PPO, unmodified, on gymnax's pendulum."""

import functools

from brax.training.agents.ppo import networks
from brax.training.agents.ppo import train as ppo

import enfold
from enfold.bridges.brax import to_brax, wrap_for_training


def main():
    """The mean return of the untrained and of the trained agent."""
    returns = []
    ppo.train(
        to_brax(enfold.create("gymnax::Pendulum-v1")),
        wrap_env_fn=wrap_for_training,
        episode_length=200,
        num_timesteps=500_000,
        num_evals=2,
        num_envs=64,
        num_eval_envs=64,
        unroll_length=16,
        batch_size=16,
        num_minibatches=4,
        num_updates_per_batch=4,
        learning_rate=2e-3,
        discounting=0.95,
        reward_scaling=0.1,
        normalize_observations=True,
        network_factory=functools.partial(
            networks.make_ppo_networks, value_hidden_layer_sizes=(64, 64)
        ),
        progress_fn=lambda steps, metrics: returns.append(float(metrics["eval/episode_reward"])),
    )
    print(f"Return {returns[0]:.0f} before, {returns[-1]:.0f} after")
    return returns[0], returns[-1]


if __name__ == "__main__":
    main()
