import sys

import jax
import jax.numpy as jnp
import numpy as np
import pgx
import pytest
from pgx.go import Go

import enfold
from enfold.adapters.pgx import PgxAdapter
from tests.adapters.contract import assert_close, at, check_contract, episode_length, play, step_key

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("name", "steps"), [("tic_tac_toe", 9), ("leduc_holdem", 12), ("minatar-breakout", 100)]
)
def test_games_equal_the_suite_through_an_episode_end(name, steps):
    _, states, actions, infos = check_contract(lambda: enfold.create(f"pgx::{name}"), steps)
    game = pgx.make(name)
    step, observe = jax.jit(game.step), jax.jit(game._observe)
    state = game.init(KEY)
    for t in range(episode_length(infos)):
        ours, action, info = at((states, actions, infos), t)
        if game.num_players > 1:
            action = action[f"player_{state.current_player}"]
        state = step(state, action, step_key(ours, t))
        assert_close(ours.suite_state, state)
        assert info.terminated == state.terminated
        assert_close(info.reward, list(state.rewards))
        assert_close(info.obs, [observe(state, i) for i in range(game.num_players)])
        masks = jax.tree.leaves(info.action_mask)
        assert_close(masks[int(state.current_player)], state.legal_action_mask)
    assert info.terminated
    assert not info.truncated


def test_waiting_players_learn_nothing_of_the_movers_hand():
    env = enfold.create("pgx::sparrow_mahjong")
    states, infos = jax.jit(jax.vmap(env.init))(jax.random.split(KEY, 4))
    assert env.agents == ("player_0", "player_1", "player_2")
    assert env.turn_based
    observe = jax.jit(env.suite_env._observe)
    for t in range(4):
        state, info = at((states.suite_state, infos), t)
        for i, agent in enumerate(env.agents):
            assert info.active[agent] == (state.current_player == i)
            assert_close(info.obs[agent], observe(state, i))
            if not info.active[agent]:
                assert np.flatnonzero(info.action_mask[agent]).tolist() == [0]


def test_an_illegal_move_loses():
    env = enfold.create("pgx::tic_tac_toe")
    state, info = env.init(KEY)
    opener, other = sorted(env.agents, key=lambda agent: not info.active[agent])
    for _ in range(2):
        state, info = env.step(state, dict.fromkeys(env.agents, 4))
    assert info.terminated
    assert (info.reward[opener], info.reward[other]) == (1, -1)


def test_a_limit_on_moves_truncates():
    *_, infos = play(enfold.create("pgx::tic_tac_toe", max_steps=3), 3)
    assert infos.truncated.tolist() == [False, False, True]
    assert not infos.terminated.any()


@pytest.mark.parametrize(("max_steps", "length"), [("default", 2501), (2600, 2600), (None, None)])
def test_freeways_timer_is_a_time_limit(max_steps, length):
    env = enfold.create("pgx::minatar-freeway", max_steps=max_steps)
    *_, infos = play(env, 2601)
    assert env.agents == ()
    assert not infos.terminated.any()
    assert (episode_length(infos) if infos.truncated.any() else None) == length


def test_komi_is_a_leaf_of_a_game_that_the_user_built():
    env = PgxAdapter(Go(size=3, komi=0.5))

    def black_reward(komi):
        game = env.replace(env_params={"komi": komi})
        state, first = game.init(KEY)
        for _ in range(2):
            state, info = game.step(state, dict.fromkeys(game.agents, 9))  # pass
        return sum(info.reward[agent] * first.active[agent] for agent in game.agents)

    assert env.env_params == {"komi": 0.5}
    assert jax.jit(jax.vmap(black_reward))(jnp.array([0.5, -0.5])).tolist() == [-1, 1]


def test_constructor_arguments_and_mistakes():
    assert (
        enfold.create("pgx::minatar-breakout", {"use_minimal_action_set": False}).action_space.n
        == 6
    )
    assert enfold.create("pgx::go_9x9", {"komi": 6.5}).action_space["player_0"].n == 82
    with pytest.raises(TypeError, match="it has komi"):
        PgxAdapter(Go(size=3), {"comi": 1.0})
    with pytest.raises(TypeError, match=r"pgx\.make"):
        PgxAdapter("chess")


@pytest.mark.parametrize("name", ["tic_tac_toe", "minatar-breakout"])
def test_render(name):
    env = enfold.create(f"pgx::{name}")
    state, info = env.init(KEY)
    moved, _ = env.step(state, env.action_space.sample(KEY, info.action_mask))
    picture = env.render(moved)
    assert (picture.dtype, picture.shape[2]) == (np.uint8, 3)
    assert not np.array_equal(picture, env.render(state))


def test_a_missing_rasteriser_says_what_to_install(monkeypatch):
    env = enfold.create("pgx::tic_tac_toe")
    monkeypatch.setitem(sys.modules, "resvg_py", None)
    with pytest.raises(ImportError, match="pip install resvg-py"):
        env.render(env.init(KEY)[0])
