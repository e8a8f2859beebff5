"""envpool and ALE, against their own loops, in which a reset takes a step."""

import envpool
import jax
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

import enfold

SEED = 3


def compare(env, own, start, moves):
    """The engine alone plays the second instance's moves, with a dummy move after each end."""
    state, first = env.init(jax.random.key(SEED))
    state, infos = jax.lax.scan(env.step, state, moves)
    seen = jax.tree.map(
        lambda x: np.asarray(x)[:, 1], (infos.obs, infos.next_obs, infos.reward, infos.done)
    )
    np.testing.assert_allclose(first.obs[1], start[0], rtol=1e-6)
    for move, obs, next_obs, reward, done in zip(moves[:, 1:], *seen, strict=True):
        shown, paid, terminated, truncated, info = own.step(move)
        np.testing.assert_allclose(next_obs, shown[0], rtol=1e-6)
        assert (reward, done) == (paid[0], terminated[0] | truncated[0])
        if done and not (isinstance(own, AtariVectorEnv) and info["lives"][0]):
            shown = own.step(move)[0]
        np.testing.assert_allclose(obs, shown[0], rtol=1e-6)
    assert infos.done[:, 1].sum() > 1
    return state, infos


def test_mujoco_in_envpool():
    env = enfold.create("envpool::Hopper-v4", batch_size=2, max_steps=24)
    own = envpool.make_gymnasium("Hopper-v4", num_envs=1, seed=SEED + 1, max_episode_steps=24)
    moves = np.random.default_rng(0).uniform(-1, 1, (200, 2, 3)).astype(np.float32)
    _, infos = compare(env, own, own.reset()[0], moves)
    assert infos.terminated.any()
    assert infos.truncated.any()
    assert infos.suite["x_velocity"].any()


@pytest.mark.parametrize("suite", ["envpool", "ale"])
def test_a_lost_life_and_the_end_of_the_game_are_told_apart(suite):
    if suite == "ale":
        env = enfold.create("ale::breakout", {"life_loss_info": True}, batch_size=2)
        own = AtariVectorEnv("breakout", 1, life_loss_info=True)
        start = own.reset(seed=SEED + 1)[0]
    else:
        env = enfold.create("envpool::Breakout-v5", {"episodic_life": True}, batch_size=2)
        own = envpool.make_gymnasium("Breakout-v5", num_envs=1, seed=SEED + 1, episodic_life=True)
        start = own.reset()[0]
    state, infos = compare(env, own, start, np.ones((160, 2), np.int32))
    ended = np.asarray(infos.terminated[:, 1])
    assert infos.suite["lives"][ended, 1].tolist()[:6] == [4, 3, 2, 1, 0, 4]
    assert infos.suite["game_over"][ended, 1].tolist()[:6] == [False] * 4 + [True, False]
    assert (infos.suite["life_lost"] == infos.terminated).all()
    assert env.render(state, 1).shape[2] == 3


@pytest.mark.parametrize(
    ("env_id", "options"),
    [("ale::space_invaders", {}), ("envpool::SpaceInvaders-v5", {"reward_clip": True})],
)
def test_raw_scores_stay_beside_clipped_rewards(env_id, options):
    env = enfold.create(env_id, options)
    infos = enfold.rollout(
        env, None, jax.random.key(0), 150, keep=lambda *x: x[2].without("final").update(obs=None)
    ).steps
    assert infos.suite["raw_reward"].max() >= 5
    np.testing.assert_array_equal(infos.reward, np.sign(infos.suite["raw_reward"]))


def test_adapt_takes_each_engines_own_object():
    for own in (
        envpool.make_gymnasium("CheetahRun-v1", num_envs=2),
        AtariVectorEnv("pong", 2, autoreset_mode="SameStep"),
    ):
        env = enfold.adapt(own)
        first, again = (enfold.rollout(env, None, jax.random.key(1), 3).info.obs for _ in range(2))
        assert env.observation_space.contains(first)
        jax.tree.map(np.testing.assert_array_equal, first, again)
    with pytest.raises(ValueError, match="asynchronous"):
        enfold.adapt(envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2))
