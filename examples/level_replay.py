"""Prioritised level replay: draw the levels on which the learner is most often surprised.

The level is a parameter that `RandomizeWrapper` draws. Its weights are arrays of the sampler, so
they change inside one compiled loop.
"""

import jax
import jax.numpy as jnp
import numpy as np

import enfold

LENGTHS = np.array([2] * 60 + [24] * 4)
DIGITS = 4
CODES = np.random.default_rng(0).integers(DIGITS, size=(len(LENGTHS), LENGTHS.max()))
BATCH, STEPS, ROUNDS = 4, 24, 100


class Lock(enfold.Environment):
    """Enter a level's code, digit by digit. A wrong one ends the episode."""

    level: int = 0

    observation_space = enfold.Discrete([len(LENGTHS), LENGTHS.max() + 1])
    action_space = enfold.Discrete(DIGITS)

    def init(self, key):
        return jnp.int32(0), enfold.Info(jnp.array([self.level, 0]), 0, False)

    def step(self, place, action):
        right = action == jnp.asarray(CODES)[self.level, place]
        opened = right & (place + 1 == jnp.asarray(LENGTHS)[self.level])
        return place + 1, enfold.Info(jnp.array([self.level, place + 1]), opened, opened | ~right)


def draw_level(weights, key, env):
    return env.replace(level=jax.random.choice(key, len(LENGTHS), p=weights))


def greedy(values, key, info):
    return jax.random.categorical(key, 1e3 * values[info.obs[..., 0], info.obs[..., 1]])


def keep(info, action, result):
    """`info.drawn_params` goes with `info.obs`, so it names the level that the action was in."""
    return info.drawn_params["level"], info.obs[:, 1], action, result


@jax.jit
def train(key, replay):
    """Q-learning from optimistic values. `replay` is the share of levels drawn by their score."""
    uniform = jnp.full(len(LENGTHS), 1 / len(LENGTHS))
    env = enfold.RandomizeWrapper(Lock(), jax.tree_util.Partial(draw_level, uniform))
    env = enfold.AutoResetWrapper(enfold.EpisodeStatisticsWrapper(env))
    env = enfold.VmapWrapper(env, BATCH)

    def update(carry, key):
        start, values, scores = carry
        weights = (1 - replay) * uniform + replay * (scores + 1e-6) / (scores + 1e-6).sum()
        weighted = env.replace(sample=jax.tree_util.Partial(draw_level, weights))
        policy = jax.tree_util.Partial(greedy, values)
        run = enfold.rollout(weighted, policy, key, STEPS, start=start, keep=keep)

        level, place, action, result = run.steps
        future = jnp.where(result.terminated, 0, values[level, place + 1].max(-1))
        target = result.reward + future
        visits = jnp.zeros_like(scores).at[level].add(1)
        errors = jnp.zeros_like(scores).at[level].max(abs(target - values[level, place, action]))
        scores = jnp.where(visits > 0, errors, scores)
        values = values.at[level, place, action].set(target)
        return ((run.state, run.info), values, scores), (visits, enfold.summarize_episodes(result))

    values = jnp.ones((len(LENGTHS), LENGTHS.max() + 1, DIGITS))
    first = env.init(key), values, jnp.ones(len(LENGTHS))
    (_, values, _), (visits, logs) = jax.lax.scan(update, first, jax.random.split(key, ROUNDS))

    # Episode i is played by instance i, which has level i.
    each = enfold.VmapEnvsWrapper(Lock(jnp.arange(len(LENGTHS))), len(LENGTHS))
    opened = enfold.evaluate(each, jax.tree_util.Partial(greedy, values), key, len(LENGTHS)).returns
    long = LENGTHS.max() == LENGTHS
    return opened[long].mean(), visits[:, long].sum() / visits.sum(), logs["count"].sum()


def main():
    results = {}
    for name, replay in (("uniform", 0.0), ("prioritised", 0.8)):
        keys = jax.random.split(jax.random.key(0), 8)
        opened, share, episodes = (x.mean() for x in jax.vmap(train, (0, None))(keys, replay))
        print(
            f"{name}: {share:.0%} of the steps of {episodes:.0f} episodes were in the long levels, "
            f"of which {opened:.0%} are solved"
        )
        results[name] = float(opened)
    assert results["prioritised"] > results["uniform"] + 0.5
    return results


if __name__ == "__main__":
    main()
