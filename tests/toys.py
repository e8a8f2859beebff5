"""Small environments whose right answers can be worked out by hand."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np

import enfold
from enfold import Continuous, Discrete, Info


class Counter(enfold.Environment):
    """Observes its step count, pays 1 a step, and terminates after `length` steps."""

    length: int = 3
    start: float = 0.0

    observation_space = Continuous(-1000.0, 1000.0, jnp.float32)
    action_space = Discrete(2)

    def init(self, key):
        return 0, Info(obs=jnp.float32(self.start), reward=0, terminated=False)

    def step(self, state, action):
        count = state + 1
        obs = jnp.float32(self.start) + jnp.float32(count)
        return count, Info(obs=obs, reward=1, terminated=count >= self.length)


class Walk(enfold.Environment):
    """Starts at a random place, ends when told to, and counts its episodes across resets."""

    gain: float = 1.0

    observation_space = Continuous.from_shape(-jnp.inf, jnp.inf, (20,), jnp.float32)
    action_space = Discrete(2)

    def init(self, key):
        return self.reset(key, {"episodes": jnp.int32(-1)})

    def reset(self, key, state):
        place = jnp.float32(self.gain) * jax.random.uniform(key, (20,), jnp.float32)
        state = {"place": place, "key": key, "episodes": state["episodes"] + 1}
        return state, Info(obs=place, reward=0.0, terminated=False, success=False)

    def step(self, state, action):
        place = state["place"] + jnp.float32(self.gain)
        info = Info(obs=place, reward=place[0], terminated=action == 1, success=action == 1)
        return {**state, "place": place}, info


class Echo(enfold.Environment):
    """Observes the action it was given, and never ends."""

    space: enfold.Space

    @property
    def observation_space(self):
        return self.space

    @property
    def action_space(self):
        return self.space

    def init(self, key):
        return None, Info(obs=self.space.sample(key), reward=0.0, terminated=False)

    def step(self, state, action):
        return state, Info(obs=action, reward=0.0, terminated=False)


def play(env, actions, seed=0):
    """The first Info, the last state and the stacked Infos of a run.

    An integer stands for that many steps of the zero action.
    """
    if isinstance(actions, int):
        actions = jax.tree.map(
            lambda leaf: jnp.zeros((actions, *leaf.shape), leaf.dtype), env.action_space.template
        )
    state, first = env.init(jax.random.key(seed))
    state, infos = jax.lax.scan(env.step, state, actions)
    return first, state, infos


def assert_trees_match(actual, expected, tolerance=1e-6):
    """Equal structure and dtypes; keys and integers bit for bit, floats to rounding."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    pairs = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, a), b in pairs:
        name = jax.tree_util.keystr(path)
        assert (jnp.result_type(a), jnp.shape(a)) == (jnp.result_type(b), jnp.shape(b)), name
        if jax.dtypes.issubdtype(jnp.result_type(a), jax.dtypes.prng_key):
            a, b = jax.random.key_data(a), jax.random.key_data(b)
        if jnp.issubdtype(jnp.result_type(a), jnp.floating):
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(a, b, err_msg=name)


@contextlib.contextmanager
def compilations():
    """A list that gets an entry for each program that XLA compiles in the block."""
    seen, lists = [], [True]

    def listen(event, duration, **_):
        if lists and event == "/jax/core/compile/backend_compile_duration":
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    lists.clear()
