"""Tree search with mctx, with the environment itself as the model.

A state holds the keys of its future, so a search must `reseed` it, or it plans with foresight.
"""

import functools

import jax
import jax.numpy as jnp
import mctx

import enfold


def search(env, state, info, key, *, simulations, discount, reseed=True):
    """Search from each instance of a batch. Values beyond the tree count as 0."""

    def prior(info):
        legal = info.get("action_mask", jnp.ones((*env.batch_shape, env.action_space.unbatched.n)))
        return jnp.where(legal, 0.0, -1e9)

    def expand(_, key, action, node):
        state, over = node
        state, info = env.step(enfold.reseed(state, key) if reseed else state, action)
        reward, over = jnp.where(over, 0, info.reward), over | info.done
        discounts, value = jnp.where(over, 0.0, discount), jnp.zeros_like(reward)
        output = mctx.RecurrentFnOutput(
            reward=reward, discount=discounts, prior_logits=prior(info), value=value
        )
        return output, (state, over)

    root = mctx.RootFnOutput(
        prior_logits=prior(info), value=jnp.zeros(env.batch_shape), embedding=(state, info.done)
    )
    return mctx.gumbel_muzero_policy(
        None, key, root, expand, simulations, prior(info) < 0, gumbel_scale=0.0
    )


@jax.jit
def play_tic_tac_toe(key, games=64):
    """The search moves first, against random moves. Gives its result in each game."""
    env = enfold.CurrentPlayerWrapper(enfold.create("enfold::TicTacToe-v0"))
    env = enfold.VmapWrapper(env, games)

    def move(carry, key):
        state, info, over, result = carry
        # The next value is the opponent's, so it counts against the mover.
        planned = search(env, state, info, key, simulations=128, discount=-1.0).action
        action = jnp.where(
            info.player == 0, planned, env.action_space.sample(key, info.action_mask)
        )
        state, info = env.step(state, action)
        return (state, info, over | info.done, jnp.where(over, result, info.rewards[:, 0])), None

    first = *env.init(key), jnp.zeros(games, bool), jnp.zeros(games)
    return jax.lax.scan(move, first, jax.random.split(key, 9))[0][3]


class Coin(enfold.Environment):
    """Call a fair coin, and win 1 if the call is right."""

    observation_space = enfold.Discrete(1)
    action_space = enfold.Discrete(2)

    def init(self, key):
        return key, enfold.Info(jnp.int32(0), 0, False)

    def step(self, key, action):
        key, toss = jax.random.split(key)
        return key, enfold.Info(jnp.int32(0), jax.random.bernoulli(toss) == action, True)


@functools.partial(jax.jit, static_argnames="reseed")
def call_coins(key, reseed):
    """The share of 1,000 coins that the search calls right."""
    env = enfold.VmapWrapper(Coin(), 1000)
    start_key, search_key = jax.random.split(key)
    state, info = env.init(start_key)
    plan = search(env, state, info, search_key, simulations=4, discount=1.0, reseed=reseed)
    return env.step(state, plan.action)[1].reward.mean()


def main():
    results = play_tic_tac_toe(jax.random.key(0))
    wins, losses = float((results > 0).mean()), float((results < 0).mean())
    print(f"Tic-tac-toe against random moves: {wins:.0%} won, {losses:.0%} lost")
    foreseen, fair = (float(call_coins(jax.random.key(0), reseed)) for reseed in (False, True))
    print(f"Coins called right: {foreseen:.0%} from the state as it is, {fair:.0%} with reseed")
    assert wins > 0.9
    assert foreseen == 1
    assert abs(fair - 0.5) < 0.05
    return wins, losses, foreseen, fair


if __name__ == "__main__":
    main()
