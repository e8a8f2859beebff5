"""The native backend on the suites' own code. `make sweep` does this for every id."""

import jax
import pytest

import enfold
from tests.adapters.kernels import check_native


@pytest.mark.parametrize(
    "env_id",
    [
        "brax::hopper",
        "craftax::Craftax-Classic-Symbolic-v1",
        "gymnax::Breakout-MinAtar",
        "jaxmarl::MPE_simple_spread_v3",
        "jumanji::Maze-v0",
        "navix::Navix-DoorKey-5x5-v0",
        "pgx::connect_four",
        "xminigrid::MiniGrid-DoorKey-8x8",
    ],
)
def test_each_step_and_reset_is_that_of_xla(env_id):
    check_native(enfold.create(env_id), 24)


def with_scaled(env, name, factor):
    """`env` with the one parameter whose path ends in `name` multiplied."""

    def scale(path, x):
        return x * factor if jax.tree_util.keystr(path).endswith(name) else x

    return env.replace(env_params=jax.tree.map_with_path(scale, env.env_params))


@pytest.mark.parametrize(
    ("env_id", "name", "factor"),
    [
        ("gymnax::CartPole-v1", "force_mag", 1.0001),
        pytest.param("brax::hopper", "gravity", 1.001, marks=pytest.mark.long),
        pytest.param("mujoco_playground::WalkerStand", "gravity", 1.001, marks=pytest.mark.long),
    ],
)
def test_a_planted_error_is_caught(env_id, name, factor):
    env = enfold.create(env_id)
    with pytest.raises(AssertionError, match=r"step 0 of instance .* differs"):
        check_native(env, 3, in_kernel=with_scaled(env, name, factor))


def test_a_planted_error_in_the_reset_or_in_an_integer_is_caught():
    class Late(enfold.envs.Maze):
        def init(self, key):
            return super().init(jax.random.fold_in(key, 1))

    with pytest.raises(AssertionError, match="step 1 of instance 0 differs"):
        check_native(enfold.envs.Maze(size=7), 3, in_kernel=Late(size=7))
