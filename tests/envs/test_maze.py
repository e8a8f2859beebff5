import jax
import numpy as np
import pytest

import enfold
from enfold.envs import Maze

MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]


def routes(obs):
    """The actions that lead from the agent to each tile that it can reach."""
    found = {tuple(np.argwhere(obs[..., 1])[0]): []}
    queue = list(found)
    for row, column in queue:
        for action, (down, right) in enumerate(MOVES):
            tile = (row + down, column + right)
            if not obs[(*tile, 0)] and tile not in found:
                found[tile] = [*found[row, column], action]
                queue.append(tile)
    return found


@pytest.mark.parametrize(("size", "distinct"), [(5, 4), (11, 100)])
def test_one_path_joins_any_two_tiles(size, distinct):
    _, info = jax.jit(enfold.VmapWrapper(Maze(size), 100).init)(jax.random.key(0))
    mazes = np.asarray(info.obs)
    for obs in mazes:
        free, found = ~obs[..., 0], routes(obs)
        joints = np.sum(free[1:] & free[:-1]) + np.sum(free[:, 1:] & free[:, :-1])
        assert len(found) == free.sum() == free[1:-1, 1:-1].sum() == joints + 1
        assert free[1::2, 1::2].all()
        assert found[tuple(np.argwhere(obs[..., 2])[0])]
    assert len(np.unique(mazes[..., 0], axis=0)) == distinct


def test_the_mask_shows_the_way_and_walls_stop_the_rest():
    env = Maze(step_cost=0.25)
    state, info = jax.jit(env.init)(jax.random.key(3))
    step, obs, outcomes = jax.jit(env.step), np.asarray(info.obs), []
    for action in routes(obs)[tuple(np.argwhere(obs[..., 2])[0])]:
        moved = [bool(step(state, a)[0].position != state.position) for a in range(-1, 5)]
        assert moved == [False, *info.action_mask.tolist(), False]
        state, info = step(state, action)
        outcomes.append((float(info.reward), bool(info.terminated)))
    assert outcomes == [(-0.25, False)] * (len(outcomes) - 1) + [(0.75, True)]
