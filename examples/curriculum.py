"""A curriculum by state injection: start beside a maze's goal, and further off with each success.

A level is a state of the environment. Injecting new ones changes no shape, so nothing recompiles.
"""

import jax
import jax.numpy as jnp
from ppo import PPO, Config, flatten

import enfold

MAZE = enfold.create("enfold::Maze-v0", max_steps=60, backend="auto")
HARDEST = 1023
UPDATES_PER_ROUND = 3


def make_level(key, moves):
    """One fixed maze, with the agent `moves` random moves from the goal. Odd numbers miss it."""

    def wander(i, level):
        state, info = level
        action = MAZE.action_space.sample(jax.random.fold_in(key, i), info.action_mask)
        return MAZE.step(state, action)

    state, _ = MAZE.init(jax.random.key(3))
    # A step of -1 goes nowhere, and shows the mask at the goal.
    state, info = jax.lax.fori_loop(
        0, moves, wander, MAZE.step(state.replace(position=state.goal), -1)
    )
    return state.replace(time=jnp.int32(0)), info


def main():
    ppo = PPO(flatten(enfold.StateInjectionWrapper(MAZE)), Config(steps=70_000, entropy=0.02))
    env, advance = ppo.env, jax.jit(ppo.advance)

    @jax.jit
    def inject(run, key, moves):
        """Give each instance its own level, which all its episodes start from until the next."""
        keys = jax.random.split(key, ppo.config.num_envs)
        levels, first = jax.vmap(make_level, (0, None))(keys, moves)
        state = env.set_reset_state(run.state, levels, first.obs, action_mask=first.action_mask)
        state, info = env.reset(key, state)
        return run._replace(state=state, info=info)

    run, moves = jax.jit(ppo.init)(0), 3
    *keys, test_key = jax.random.split(
        jax.random.key(1), ppo.config.updates // UPDATES_PER_ROUND + 1
    )
    for key in keys:
        run = advance(inject(run, key, moves), UPDATES_PER_ROUND)
        solved = run.info.final.terminated.mean()
        print(f"{moves:4} random moves from the goal: {solved:.0%} of the latest episodes solved")
        if solved >= 0.9:
            moves = min(2 * moves + 1, HARDEST)

    state = inject(run, test_key, HARDEST).state
    policy = jax.tree_util.Partial(ppo.act, run.params)
    result = enfold.evaluate(enfold.freeze(env, state), policy, test_key, 128, state=state)
    solved = 1 - result.truncated.mean()
    print(
        f"New levels of the hardest kind: {solved:.0%} solved, in {result.lengths.mean():.1f} steps"
    )
    return moves, solved, result.lengths.mean()


if __name__ == "__main__":
    main()
