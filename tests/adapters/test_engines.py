"""envpool and ALE, against their own loops, in which a reset takes a step."""

import envpool
import jax
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium.wrappers.vector import ClipReward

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


def test_adapt_takes_a_pool_and_names_create_for_ale():
    env = enfold.adapt(envpool.make_gymnasium("CheetahRun-v1", num_envs=2))
    first, again = (enfold.rollout(env, None, jax.random.key(1), 3).info.obs for _ in range(2))
    assert env.observation_space.contains(first)
    jax.tree.map(np.testing.assert_array_equal, first, again)
    with pytest.raises(TypeError, match=r'enfold\.create\("ale::'):
        enfold.adapt(AtariVectorEnv("pong", 2))
    with pytest.raises(ValueError, match="asynchronous"):
        enfold.adapt(envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2))


def idle(env, steps, action=0):
    moves = np.full((steps, *env.batch_shape), action)
    return jax.device_get(jax.lax.scan(env.step, env.init(jax.random.key(0))[0], moves)[1])


@pytest.mark.parametrize(
    ("option", "limit"),
    [
        ("life_loss_info", 21),
        ("life_loss_info", 30),
        ("episodic_life", 27_000),
        pytest.param("life_loss_info", 27_000, marks=pytest.mark.long),
        pytest.param("episodic_life", 21, marks=pytest.mark.long),
        pytest.param("neither", 21, marks=pytest.mark.long),
    ],
)
def test_no_step_is_spent_when_a_life_is_lost_at_the_limit_or_before(option, limit):
    options = {} if option == "neither" else {option: True}
    made = idle(enfold.create("ale::breakout", options, limit, batch_size=2), 70, action=1)
    same_step = AtariVectorEnv(
        "breakout", 2, max_num_frames_per_episode=4 * limit, autoreset_mode="SameStep", **options
    )
    same_step.reset(seed=0)
    steps = [same_step.step(np.ones(2, int)) for _ in range(70)]
    for i, values in ((0, made.obs), (2, made.terminated), (3, made.truncated)):
        np.testing.assert_array_equal(values, [step[i] for step in steps])
    assert made.suite["life_lost"][20, 0]
    assert not made.suite["game_over"].any()


@pytest.mark.parametrize("name", ["LunarLander-v3", "BipedalWalker-v3", "CheetahRun-v1"])
def test_envpools_least_positive_float_is_no_bound(name):
    env = enfold.create(f"envpool::{name}")
    obs = enfold.rollout(env, None, jax.random.key(0), 5).info.obs
    assert env.observation_space.contains(obs)
    assert min(x.min() for x in jax.tree.leaves(obs)) < 0


@pytest.mark.parametrize("name", ["CoinrunEasy-v0", "MiniGrid-DoorKey-8x8-v0", "Play2048-v1"])
def test_a_key_is_the_seed_of_each_family(name):
    own = envpool.make_gymnasium(name, num_envs=2, seed=2).reset()[0]
    obs = enfold.create(f"envpool::{name}", batch_size=2).init(jax.random.key(2))[1].obs
    for ours, theirs in zip(
        *(jax.tree.leaves(dict(x) if isinstance(x, dict) else x) for x in (obs, own)), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", ["CartPole-v1", "Catch-v0", "Highway-v0", "Play2048-v1"])
def test_max_steps_holds_in_a_family_that_ignores_it(name):
    env = enfold.create(f"envpool::{name}", max_steps=2, batch_size=2)
    infos = enfold.rollout(
        env, lambda *_: np.ones(2, int), jax.random.key(0), 6, keep=lambda *x: x[2]
    ).steps
    assert infos.done.T.tolist() == [[False, True] * 3] * 2
    assert infos.suite["elapsed_step"].T.tolist() == [[1, 2] * 3] * 2


@pytest.mark.long
def test_every_listed_id_has_a_spec_for_one_player():
    for env_id in enfold.list_envs("envpool"):
        assert envpool.make_spec(env_id.partition("::")[2]).config.max_num_players == 1


def test_only_what_can_be_made_is_listed():
    names = {x.partition("::")[2] for x in enfold.list_envs("envpool")}
    assert {"Pong-v5", "Play2048-v1"} <= names
    assert not {"TicTacToe-v1", "DmcSoccerAnt-v1", "VizdoomCustom-v1"} & names
    with pytest.raises(ValueError, match="several players"):
        enfold.create("envpool::TicTacToe-v1")
    with pytest.raises(ValueError, match="no environment 'combat'"):
        enfold.create("ale::combat")
    with pytest.raises(ValueError, match="vector wrapper ClipReward"):
        enfold.adapt(ClipReward(envpool.make_gymnasium("CartPole-v1", num_envs=2), 0, 1))
