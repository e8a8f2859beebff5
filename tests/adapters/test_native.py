"""The native backend on the suites' own code. `make sweep` does this for every id."""

import pytest

import enfold
from tests._compiler.native.compare import optimised
from tests.adapters import contract

TOLERANCES = {
    "brax::inverted_pendulum": 1e-2,
    "gymnax::Breakout-MinAtar": 1e-4,
    "jaxmarl::MPE_simple_spread_v3": 1e-4,
    "jumanji::Maze-v0": 1e-4,
    "pgx::connect_four": 1e-4,
    "xminigrid::MiniGrid-DoorKey-8x8": 1e-4,
}


@pytest.mark.parametrize("env_id", TOLERANCES)
def test_each_step_is_that_of_xla(env_id):
    env = enfold.create(env_id)
    play = optimised(lambda env, seed: contract.play(env, 40, seed))
    for seed in range(4):
        contract.check_native(env, play(env, seed), seed, TOLERANCES[env_id])
