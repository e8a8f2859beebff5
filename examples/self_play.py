"""One network learns pgx's Connect Four by playing both sides, then meets a random player."""

import jax
import jax.numpy as jnp
from ppo import PPO, Config, flatten, train

import enfold


class SelfPlayPPO(PPO):
    """Values are the mover's, and in a zero-sum game of two the opponent's value is its loss."""

    @property
    def env(self):
        """Returns are counted inside the task, for each player, and rewards are not scaled."""
        env = enfold.VmapWrapper(enfold.AutoResetWrapper(self.task), self.config.num_envs)
        return enfold.ObservationNormalizationWrapper(env)

    def last_returns(self, info):
        return info.final.stats.reward["player_0"]

    def keep(self, info, action, result):
        step = super().keep(info, action, result)
        next_player = jnp.where(result.done, result.final.player, result.player)
        return step._replace(discount=jnp.where(next_player == info.player, 1, -1) * step.discount)


def main():
    game = enfold.EpisodeStatisticsWrapper(enfold.create("pgx::connect_four"))
    task = flatten(enfold.CurrentPlayerWrapper(game))
    ppo = SelfPlayPPO(task, Config(steps=150_000, entropy=0.03))
    [run], _ = train(ppo)

    env, policy = ppo.trained(run)

    def against_random(key, info):
        random = env.action_space.sample(key, info.action_mask)
        return jnp.where(info.player == 0, policy(key, info), random)

    # There is one return for each player. pgx draws which of them moves first.
    ours = enfold.evaluate(env, against_random, jax.random.key(1), 1000).returns[:, 0]
    wins, losses = (ours > 0).mean(), (ours < 0).mean()
    print(f"Of 1,000 games against random moves: {wins:.1%} won, {losses:.1%} lost")
    return wins, losses


if __name__ == "__main__":
    main()
