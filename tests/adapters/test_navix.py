import jax
import navix
import numpy as np
import pytest

import enfold
from enfold.adapters.navix import NavixAdapter
from tests.adapters import contract

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("name", "options", "max_steps", "flag"),
    [
        ("Navix-Dynamic-Obstacles-5x5-v0", {"penalty_coeff": 0.5}, 80, "terminated"),
        ("Navix-DoorKey-5x5-v0", {}, 12, "truncated"),
    ],
)
def test_an_episode_equals_the_suites(name, options, max_steps, flag):
    def make():
        return enfold.create(f"navix::{name}", options, max_steps)

    first, states, actions, infos = contract.check_contract(make, steps=80)
    suite = navix.make(name, max_steps=max_steps, **options)
    step = jax.jit(suite._step)
    timestep = jax.jit(suite.reset)(KEY)
    contract.assert_close(first.obs, timestep.observation)
    for t in range(contract.episode_length(infos)):
        info, timestep = contract.at(infos, t), step(timestep, actions[t])
        contract.assert_close(
            (info.obs, info.reward, info.truncated + 2 * info.terminated, info.suite),
            (timestep.observation, timestep.reward, timestep.step_type, timestep.info),
        )
    assert info.get(flag)
    last = jax.tree.map(lambda x: x[t], states)
    np.testing.assert_array_equal(
        make().render(last), jax.jit(navix.observations.rgb)(timestep.state)
    )


@pytest.mark.parametrize(
    ("name", "largest"), [("categorical", 10), ("categorical_first_person", 100)]
)
def test_the_space_holds_walls_and_cells_off_the_grid(name, largest):
    options = {"observation_fn": getattr(navix.observations, name)}
    env = enfold.create("navix::Navix-Empty-5x5-v0", options)
    obs = jax.jit(env.init)(KEY)[1].obs
    assert (obs.min(), obs.max()) == (-1, largest)
    assert env.observation_space.contains(obs)
    assert np.max(env.observation_space.high) == largest


def test_the_horizon_is_the_suites():
    assert enfold.create("navix::Navix-DoorKey-16x16-v0").max_steps == 1024


def test_no_limit():
    env = enfold.create("navix::Navix-Empty-5x5-v0", max_steps=None)
    infos = jax.jit(lambda: jax.lax.scan(env.step, env.init(KEY)[0], np.zeros(150, int))[1])()
    assert env.max_steps is None
    assert not infos.done.any()
    with pytest.raises(ValueError, match="scales the penalty"):
        enfold.create("navix::Navix-Empty-5x5-v0", {"penalty_coeff": 0.5}, max_steps=None)


def test_a_users_object_with_pixel_observations():
    suite = navix.make("Navix-Empty-5x5-v0", observation_fn=navix.observations.rgb)
    env = NavixAdapter(suite)
    contract.check_types(env)
    assert env.suite_env is suite
    assert env.observation_space == enfold.Discrete.from_shape(256, (40, 40, 3), dtype=np.uint8)
    assert jax.tree.leaves(env) == [100, 0.0]
