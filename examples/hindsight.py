"""Hindsight experience replay in flashbax: learn from the goals that were reached by chance.

A new goal comes from `next_obs`, which is the true successor on an episode's last step too.
"""

import flashbax
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import enfold

BITS = 14
BATCH, ROUNDS, UPDATES, SAMPLES = 16, 120, 20, 128


class BitFlip(enfold.Environment):
    """Flip one bit a step, or none, to match a goal. Each step away from it costs 1."""

    observation_space = enfold.PyTreeSpace(
        dict.fromkeys(["bits", "goal"], enfold.Discrete.from_shape(2, (BITS,), dtype=bool))
    )
    action_space = enfold.Discrete(BITS + 1)

    def init(self, key):
        obs = self.observation_space.sample(key)
        return obs, enfold.Info(obs, 0, False, success=False)

    def step(self, obs, action):
        obs = {**obs, "bits": obs["bits"] ^ (jnp.arange(BITS) == action)}
        return obs, enfold.Info(obs, reward_of(obs), False, success=reward_of(obs) == 0)


def reward_of(obs):
    return -(obs["bits"] != obs["goal"]).any(axis=-1).astype(float)


class Values(nn.Module):
    @nn.compact
    def __call__(self, obs):
        x = 2.0 * jnp.concatenate([obs["bits"], obs["goal"]], axis=-1) - 1
        return nn.Dense(BITS + 1)(nn.relu(nn.Dense(128)(x)))


def act(params, epsilon, key, info):
    best = Values().apply(params, info.obs).argmax(axis=-1)
    explore_key, action_key = jax.random.split(key)
    random = jax.random.randint(action_key, best.shape, 0, BITS + 1)
    return jnp.where(jax.random.bernoulli(explore_key, epsilon, best.shape), random, best)


def relabel(share, episode, key):
    """One step of an episode. In a `share` of cases, its goal becomes what a later step reached."""
    step_key, later_key, share_key = jax.random.split(key, 3)
    time = jax.random.randint(step_key, (), 0, BITS)
    later = jax.random.randint(later_key, (), time, jnp.minimum(time + 4, BITS))
    step = jax.tree.map(lambda x: x[time], episode)
    reached = episode.next_obs["bits"][later]
    goal = jnp.where(jax.random.bernoulli(share_key, share), reached, step.obs["goal"])
    obs, next_obs = {**step.obs, "goal": goal}, {**step.next_obs, "goal": goal}
    return step._replace(obs=obs, next_obs=next_obs, reward=reward_of(next_obs))


@jax.jit
def train(key, share):
    """DQN. Gives the share of new episodes that end at their goal."""
    task = enfold.TruncationWrapper(BitFlip(), BITS)
    env = enfold.VmapWrapper(enfold.AutoResetWrapper(task), BATCH)
    # Episodes last BITS steps, so each sampled sequence is a whole one.
    buffer = flashbax.make_trajectory_buffer(
        BATCH, SAMPLES, BITS, period=BITS, min_length_time_axis=BITS, max_length_time_axis=64 * BITS
    )
    optimizer = optax.adam(3e-3)

    def loss(params, target, steps):
        future = Values().apply(target, steps.next_obs).max(axis=-1)
        wanted = jnp.clip(steps.reward + 0.9 * future, -10, 0)  # Only the time limit ends episodes.
        values = Values().apply(params, steps.obs)
        return optax.l2_loss(values[jnp.arange(SAMPLES), steps.action], wanted).mean()

    def play_and_learn(carry, key):
        start, stored, params, moments = carry
        play_key, learn_key = jax.random.split(key)
        policy = jax.tree_util.Partial(act, params, 0.2)
        run = enfold.rollout(env, policy, play_key, BITS, start=start)
        stored = buffer.add(stored, jax.tree.map(lambda x: x.swapaxes(0, 1), run.steps))

        def learn(carry, key):
            sample_key, relabel_key = jax.random.split(key)
            episodes = buffer.sample(stored, sample_key).experience
            keys = jax.random.split(relabel_key, SAMPLES)
            steps = jax.vmap(relabel, (None, 0, 0))(share, episodes, keys)
            changes, moments = optimizer.update(jax.grad(loss)(carry[0], params, steps), carry[1])
            return (optax.apply_updates(carry[0], changes), moments), None

        learnt = jax.lax.scan(learn, (params, moments), jax.random.split(learn_key, UPDATES))[0]
        return ((run.state, run.info), stored, *learnt), None

    example = jax.tree.map(lambda x: x[0], enfold.rollout(task, None, key, 1).steps)
    params = Values().init(key, example.obs)
    first = env.init(key), buffer.init(example), params, optimizer.init(params)
    params = jax.lax.scan(play_and_learn, first, jax.random.split(key, ROUNDS))[0][2]

    greedy = jax.tree_util.Partial(act, params, 0.0)
    return enfold.evaluate(task, greedy, key, 256, keep=lambda info: info.success).kept.mean()


def main():
    plain, hindsight = (float(train(jax.random.key(0), share)) for share in (0.0, 0.8))
    print(f"Goals reached: {plain:.0%} from the real goals alone, {hindsight:.0%} with hindsight")
    assert hindsight > plain + 0.6
    return plain, hindsight


if __name__ == "__main__":
    main()
