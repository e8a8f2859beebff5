"""Running a stack as one compiled loop, and environments that only the wrapper tests need."""

import jax
import jax.numpy as jnp
import numpy as np

import enfold
from enfold import Continuous, Discrete, Info, PyTreeSpace
from tests.toys import play

KEY = jax.random.key(0)


def run(env, actions, seed=0):
    """`play`, compiled as a whole, with Infos of NumPy arrays."""
    first, state, infos = jax.jit(lambda: play(env, actions, seed))()
    return jax.device_get(first), state, jax.device_get(infos)


def stack(env, *wrappers):
    """Wrap from the inside out. A wrapper is a class, or a tuple of one and its arguments."""
    for wrapper in wrappers:
        cls, *args = wrapper if isinstance(wrapper, tuple) else (wrapper,)
        env = cls(env, *args)
    return env


def close(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


class Script(enfold.Environment):
    """Observes, pays and ends as its action says. Every episode starts at `first`."""

    first: jax.Array = 0.0

    @property
    def observation_space(self):
        return Continuous.from_shape(-np.inf, np.inf, jnp.shape(self.first), np.float32)

    @property
    def action_space(self):
        reward = Continuous(-np.inf, np.inf, np.float32)
        end = Discrete(2, dtype=bool)
        return PyTreeSpace({"obs": self.observation_space, "reward": reward, "end": end})

    def init(self, key):
        return None, Info(obs=jnp.asarray(self.first, jnp.float32), reward=0, terminated=False)

    def step(self, state, action):
        return None, Info(obs=action["obs"], reward=action["reward"], terminated=action["end"])


def script(shape, obs=0.0, reward=0.0, end=False):
    """Actions for `Script`; `shape` is the number of steps, then the batch shape."""
    return {
        "obs": np.broadcast_to(np.float32(obs), shape + np.shape(obs)[len(shape) :]),
        "reward": np.broadcast_to(np.float32(reward), shape),
        "end": np.broadcast_to(np.bool_(end), shape),
    }


class Hunt(enfold.Environment):
    """Two unlike agents. The hare is out from step 2, and the episode ends on step 3."""

    agents = ("wolf", "hare")
    observation_space = PyTreeSpace(
        {
            "wolf": {"scent": Continuous.from_shape(-9, 9, (2,), np.float32), "time": Discrete(9)},
            "hare": Continuous.from_shape(-9, 9, (3,), np.float32),
        }
    )
    action_space = PyTreeSpace(
        {
            "wolf": Discrete([2, 3], joint_mask=False),
            "hare": Continuous.from_shape(-1, 1, (3,), np.float32),
        }
    )

    def init(self, key):
        return self.report(jnp.int32(0), jnp.zeros(2, jnp.int32), jnp.zeros(3, jnp.float32))

    def step(self, state, action):
        return self.report(state + 1, action["wolf"], action["hare"])

    def report(self, time, wolf, hare):
        alive = {"wolf": jnp.bool_(True), "hare": time < 2}
        return time, Info(
            obs={"wolf": {"scent": wolf.astype(jnp.float32), "time": time}, "hare": hare},
            reward={"wolf": 10 * time, "hare": time == 1},
            terminated=time >= 3,
            action_mask={"wolf": jnp.array([[1, 1, 0], [0, 1, 1]], bool), "hare": None},
            alive=alive,
            active=alive,
            global_obs=time,
        )
