"""gymnax 0.0.9, which trainers pin beside the oldest JAX. Its step has one flag for every end."""

import gymnax
import jax
import jax.numpy as jnp
from gymnax.wrappers.purerl import FlattenObservationWrapper, LogWrapper

import enfold
from enfold.bridges.gymnax import to_gymnax

KEY = jax.random.PRNGKey(0)
KEYS = jax.random.split(KEY, 16)


def test_a_time_limit_is_a_truncation_and_a_fall_a_termination():
    def ends(max_steps):
        env = enfold.create("gymnax::CartPole-v1", max_steps=max_steps)
        steps = enfold.rollout(enfold.AutoResetWrapper(env), lambda *_: 1, KEY, 12).steps
        return steps.terminated.sum(), steps.truncated.sum()

    assert (ends(3), ends(500)) == ((0, 4), (1, 0))


def test_its_wrappers_take_the_bridge_under_a_trainers_vmap(kernel_calls):
    env = enfold.create("enfold::Maze-v0", {"size": 5}, max_steps=1, backend="native")
    env = LogWrapper(FlattenObservationWrapper(to_gymnax(env, legacy=True)))
    keys = jax.random.split(KEY, 4)
    state = jax.jit(jax.vmap(env.reset))(keys)[1]
    obs, _, _, done, info = jax.jit(jax.vmap(env.step))(keys, state, jnp.zeros(4, int))
    assert obs.shape == (4, *env.observation_space(None).shape) == (4, 75)
    assert done.all()
    assert info["returned_episode_lengths"].tolist() == [1] * 4
    assert kernel_calls


def test_a_long_game_of_breakout_is_the_suites_own():
    def play(env, key):
        def step(carry, _):
            obs, state = carry
            paddle, ball, trail = obs[..., :3].sum(0).argmax(0)
            action = 2 * (2 * ball - trail > paddle) + (2 * ball - trail < paddle)
            obs, state, reward, done, _ = env.step(key, state, action)
            return (obs, state), (reward, done)

        rewards, ends = jax.lax.scan(step, env.reset(key), length=400)[1]
        first = jnp.cumsum(ends) - ends == 0
        return jnp.stack([(rewards * first).sum(), first.sum()])

    ours = to_gymnax(enfold.create("gymnax::Breakout-MinAtar", backend="native"), legacy=True)
    games = [
        set(map(tuple, jax.jit(jax.vmap(play, (None, 0)), static_argnums=0)(env, KEYS).tolist()))
        for env in (ours, gymnax.make("Breakout-MinAtar")[0])
    ]
    assert games[0] == games[1]
    assert max(games[0])[0] > 10
