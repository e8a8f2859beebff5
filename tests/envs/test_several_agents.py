import jax
import numpy as np
import pytest

from enfold.envs import Rendezvous, TicTacToe
from enfold.envs.rendezvous import RendezvousState
from enfold.envs.tictactoe import TicTacToeState

STEP = jax.jit(TicTacToe().step)


@pytest.mark.parametrize(
    ("moves", "score"),
    [
        ([0, 3, 1, 4, 2], 1),
        ([0, 2, 1, 4, 8, 6], -1),
        ([0, 1, 2, 4, 3, 5, 7, 6, 8], 0),
        ([0, 1, 2, 3, 4, 5, 7, 6, 8], 1),
        ([4, 4], 1),
        ([4, 0, 4], -1),
        ([9], -1),
        ([0, -1], 1),
    ],
)
def test_tictactoe_scores_wins_draws_and_illegal_moves(moves, score):
    state = TicTacToeState(np.zeros(9, np.int8), np.int32(0))
    for turn, move in enumerate(moves):
        mover, other = TicTacToe.agents[:: 1 if turn % 2 == 0 else -1]
        state, info = jax.device_get(STEP(state, {mover: move, other: 4}))
        last = turn == len(moves) - 1
        assert info.terminated == last
        assert info.reward == {"player_0": score * last, "player_1": -score * last}
        assert info.active == {mover: False, other: True}
        assert info.action_mask[other].any()
        if not last:
            assert np.flatnonzero(~info.action_mask[other]).tolist() == sorted(moves[: turn + 1])
            assert info.obs[mover][divmod(move, 3)].tolist() == [True, False]
            assert info.obs[other][divmod(move, 3)].tolist() == [False, True]


def test_tictactoe_has_its_known_number_of_positions():
    """5,478 can be reached; in 626 X has won, in 316 O has won, and 16 are draws."""
    step = jax.jit(jax.vmap(TicTacToe().step))
    boards, total, scores = np.zeros((1, 9), np.int8), 1, []
    for time in range(9):
        rows, moves = (np.resize(x, 6000) for x in np.nonzero(boards == 0))
        before = TicTacToeState(boards[rows], np.full(6000, time, np.int32))
        state, info = jax.device_get(step(before, dict.fromkeys(TicTacToe.agents, moves)))
        boards, kept = np.unique(state.board, axis=0, return_index=True)
        total += len(boards)
        scores += info.reward["player_0"][kept][info.terminated[kept]].tolist()
        boards = boards[~info.terminated[kept]]
    assert (total, scores.count(1), scores.count(-1), scores.count(0)) == (5478, 626, 316, 16)


def test_rendezvous_clips_moves_and_ends_when_all_have_met():
    step = jax.jit(Rendezvous(num_agents=2, speed=0.5).step)
    state = RendezvousState(np.float32([[-1, 1], [1, 1]]), np.int32(0))
    inward = {"agent_0": np.float32([9, 1]), "agent_1": np.float32([-1, 0])}
    state, info = step(state, inward)
    assert info.obs["agent_0"].tolist() == [-0.5, 1, 0.5, 0]
    assert info.global_obs.tolist() == [-0.5, 1, 0.5, 1]
    assert (info.reward, info.done) == ({"agent_0": -0.25, "agent_1": -0.25}, False)
    assert step(state, inward)[1].terminated


@pytest.mark.parametrize(("gap", "slope"), [(0.8, 0.04), (0, 0)])
def test_rendezvous_is_differentiable_even_where_agents_coincide(gap, slope):
    def reward(velocity):
        state = RendezvousState(np.float32([[0, 0], [gap, 0]]), np.int32(0))
        action = {"agent_0": velocity, "agent_1": np.zeros(2, np.float32)}
        return Rendezvous(num_agents=2).step(state, action)[1].reward["agent_0"]

    gradient = jax.jit(jax.grad(reward))(np.zeros(2, np.float32))
    np.testing.assert_allclose(gradient, [slope, 0], atol=1e-7)
