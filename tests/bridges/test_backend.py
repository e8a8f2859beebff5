"""Each NumPy bridge steps on its environment's backend, with the results of XLA."""

import jax
import numpy as np
import pytest

import enfold
from enfold.bridges import _programs
from enfold.bridges.gymnasium import to_env, to_vector_env
from enfold.bridges.pettingzoo import to_aec, to_parallel
from tests.bridges.games import Fuse, Siege


def one(env):
    env = to_env(env)
    return [env.reset(seed=1), env.step(0), env.step(1), env.reset()]


def vector(mode):
    def play(env):
        envs, ends = to_vector_env(env, 3, mode), np.array([True, False, True])
        results = [envs.reset(seed=1), envs.step(ends.astype(int))]
        if mode == "Disabled":
            results.append(envs.reset(seed=[None, None, 7], options={"reset_mask": ends}))
        results += [envs.step(np.zeros(3, int)), envs.reset()]
        return jax.tree.map(lambda x: list(x) if x.dtype == object else x, results)

    return play


def team(env):
    game = to_parallel(env)
    return [game.reset(seed=0), game.step(dict.fromkeys(game.agents, 1))]


def turns(env):
    game = to_aec(env)
    game.reset(seed=0)
    return [game.metadata["is_parallelizable"], *[game.step(1) or game.last() for _ in range(3)]]


@pytest.mark.parametrize(
    ("play", "env", "sizes"),
    [
        (one, Fuse(), [1] * 3),
        (vector("NextStep"), Fuse(), [3] * 3),
        (vector("SameStep"), Fuse(), [3] * 3),
        (vector("Disabled"), Fuse(), [3] * 4),
        (team, Siege(), [1] * 2),
        (turns, Siege(), [1] * 2),
    ],
    ids=["to_env", "next step", "same step", "disabled", "to_parallel", "to_aec"],
)
def test_every_call_is_a_kernel(play, env, sizes, kernel_calls):
    _programs._slot.cache_clear()
    jax.tree.map(np.testing.assert_allclose, play(enfold.with_backend(env, "native")), play(env))
    assert [size for _, size in kernel_calls] == sizes
