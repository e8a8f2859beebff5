"""Write an environment, check it against the contract, train on it and record it."""

import jax
import jax.numpy as jnp
import numpy as np
from ppo import PPO, Config, flatten, train

import enfold


class ForageState(enfold.FrozenPyTreeNode):
    position: jax.Array
    berry: jax.Array
    key: jax.Array  # `step` takes no key, so a random environment keeps one in its state


class Forage(enfold.Environment):
    """Walk a grid and eat berries. A new one grows at a random place whenever one is eaten.

    An action is two choices: a move of -1, 0 or 1 along each axis.
    """

    size: int = enfold.static_field(default=8)  # sets shapes, so a new value recompiles
    prize: float = 1.0  # a leaf, so it can be batched or randomised

    @property
    def metadata(self):
        return {"render_fps": 8}

    @property
    def observation_space(self):
        position = enfold.Discrete.from_shape(self.size, (2,))
        direction = enfold.Continuous.from_shape(-1.0, 1.0, (2,))
        return enfold.PyTreeSpace({"position": position, "to_berry": direction})

    @property
    def action_space(self):
        return enfold.Discrete.from_shape(3, (2,), start=-1)

    def init(self, key):
        key, place_key = jax.random.split(key)
        position, berry = jax.random.randint(place_key, (2, 2), 0, self.size, jnp.int32)
        return self._report(ForageState(position, berry, key), reward=0)

    def step(self, state, action):
        key, place_key = jax.random.split(state.key)
        position = jnp.clip(state.position + action, 0, self.size - 1)
        ate = (position == state.berry).all()
        grown = jax.random.randint(place_key, (2,), 0, self.size, jnp.int32)
        state = ForageState(position, jnp.where(ate, grown, state.berry), key)
        return self._report(state, reward=self.prize * ate)

    def _report(self, state, reward):
        obs = {"position": state.position, "to_berry": (state.berry - state.position) / self.size}
        after = state.position[:, None] + jnp.array([-1, 0, 1])
        mask = (after >= 0) & (after < self.size)  # one row for each choice
        return state, enfold.Info(obs=obs, reward=reward, terminated=False, action_mask=mask)

    def render(self, state):
        tiles = np.full((self.size, self.size, 3), 240, np.uint8)
        tiles[tuple(np.asarray(state.berry))] = 200, 30, 80
        tiles[tuple(np.asarray(state.position))] = 0, 114, 178
        return tiles.repeat(32, axis=0).repeat(32, axis=1)


def main():
    env = enfold.TruncationWrapper(Forage(), max_steps=50)
    enfold.check_env(env)

    ppo = PPO(flatten(env), Config(steps=60_000, gamma=0.9))
    [run], _ = train(ppo)
    key = jax.random.key(1)
    berries = enfold.evaluate(*ppo.trained(run), key, 100).returns.mean()
    enfold.record(*ppo.trained(run), key, "runs/forage.gif")
    print(f"{berries:.1f} berries an episode, over 100 episodes. Wrote runs/forage.gif")
    return berries


if __name__ == "__main__":
    main()
