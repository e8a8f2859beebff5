"""RL²: a recurrent policy finds a bandit's best arm in one episode, and pulls it in the next.

`MetaEpisodeWrapper` keeps the drawn arm for both episodes, and the policy's carry spans them.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import enfold

ARMS, PULLS, EPISODES = 4, 4, 2
BATCH, WIDTH, UPDATES = 128, 32, 600


class Bandit(enfold.Environment):
    """One arm pays 1, and the others nothing."""

    best: int = 0

    observation_space = enfold.Discrete(1)
    action_space = enfold.Discrete(ARMS)

    def init(self, key):
        return None, enfold.Info(jnp.int32(0), 0, False)

    def step(self, state, action):
        return None, enfold.Info(jnp.int32(0), action == self.best, False)


def draw_arm(key, env):
    return env.replace(best=jax.random.randint(key, (), 0, ARMS))


class Agent(nn.Module):
    @nn.compact
    def __call__(self, memory, info):
        seen = [info.obs["prev_reward"], info.inner_done]
        inputs = jnp.column_stack([jax.nn.one_hot(info.obs["prev_action"], ARMS), *seen])
        memory, features = nn.GRUCell(WIDTH)(memory, inputs)
        return memory, nn.Dense(ARMS)(features)


def policy(params, memory, key, info):
    """The third result is the extras, which `rollout` stores."""
    memory, logits = Agent().apply(params, memory, info)
    action = jax.random.categorical(key, logits)
    return memory, action, -optax.softmax_cross_entropy_with_integer_labels(logits, action)


def main():
    env = enfold.RandomizeWrapper(enfold.TruncationWrapper(Bandit(), PULLS), draw_arm)
    env = enfold.ObserveHistoryWrapper(enfold.MetaEpisodeWrapper(env, EPISODES))
    env = enfold.VmapWrapper(env, BATCH)
    blank, optimizer = jnp.zeros((BATCH, WIDTH)), optax.adam(1e-2)

    def loss(params, key):
        """REINFORCE on the return of both episodes together."""
        bound = jax.tree_util.Partial(policy, params)
        steps = enfold.rollout(env, bound, key, EPISODES * PULLS, carry=blank).steps
        to_go = jnp.cumsum(steps.reward[::-1], axis=0)[::-1]
        advantage = to_go - to_go.mean(axis=1, keepdims=True)
        returns = steps.reward.reshape(EPISODES, PULLS, BATCH).sum(axis=1).mean(axis=1)
        return -(steps.extras * advantage).mean(), returns

    def update(carry, key):
        params, moments = carry
        gradient, returns = jax.grad(loss, has_aux=True)(params, key)
        changes, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(params, changes), moments), returns

    @jax.jit
    def train(key):
        params = Agent().init(key, blank, env.init(key)[1])
        keys = jax.random.split(key, UPDATES)
        return jax.lax.scan(update, (params, optimizer.init(params)), keys)[1]

    first, second = train(jax.random.key(0))[-20:].mean(axis=0).tolist()
    print(f"Mean return, out of {PULLS}: {first:.2f} in episode 1, and {second:.2f} in episode 2")
    assert second > first + 1
    return first, second


if __name__ == "__main__":
    main()
