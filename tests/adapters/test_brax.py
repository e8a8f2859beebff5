import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax import envs

import enfold
from enfold.adapters.brax import BraxAdapter
from tests.adapters.contract import check_contract
from tests.adapters.physics import compare_with_suite

pytestmark = pytest.mark.filterwarnings("ignore:Brax System")

KEY = jax.random.key(0)
SPRING = {"backend": "spring"}


@pytest.mark.parametrize(
    ("name", "kwargs", "truncated"),
    [
        ("inverted_pendulum", SPRING, False),
        ("fast", {"episode_length": 7, "action_repeat": 2, "obs_mode": "dict_state"}, True),
    ],
)
def test_tasks_equal_the_suite_through_an_episode_end(name, kwargs, truncated):
    played = check_contract(lambda: enfold.create(f"brax::{name}", kwargs), 60, x64=name == "fast")
    last = compare_with_suite(envs.create(name, auto_reset=False, **kwargs), played)
    assert (last.terminated, last.truncated) == (not truncated, truncated)


def test_gradients_reach_actions_and_parameters():
    env = enfold.create("brax::inverted_pendulum", SPRING)
    system = env.env_params["sys"]

    def speed(x):
        geared = system.tree_replace({"actuator.gear": system.actuator.gear * x[1]})
        varied = env.replace(env_params={"sys": geared})
        return varied.step(varied.init(KEY)[0], x[:1])[1].obs[2]

    differentiate, x = jax.jit(jax.value_and_grad(speed)), np.float32([0.3, 1.0])
    shifts = 0.01 * np.eye(2, dtype=np.float32)
    slopes = [(differentiate(x + h)[0] - differentiate(x - h)[0]) / 0.02 for h in shifts]
    assert min(slopes) > 0.01
    np.testing.assert_allclose(differentiate(x)[1], slopes, rtol=0.02)


class Tally(envs.fast.Fast):
    """Writes into its input's metrics, as most of brax's environments do."""

    def reset(self, rng):
        return super().reset(rng).replace(metrics={"total": jnp.zeros(())})

    def step(self, state, action):
        state.metrics.update(total=state.metrics["total"] + 1)
        return super().step(state, action)


def test_the_callers_state_is_not_mutated():
    env = BraxAdapter(Tally(), is_timeout=False)
    state, _ = env.init(KEY)
    assert [env.step(state, jnp.ones(1))[1].suite["total"] for _ in range(2)] == [1, 1]
    assert state.suite_state.metrics["total"] == 0


def test_limits():
    assert BraxAdapter(envs.get_environment("fast")).max_steps == 1000
    assert BraxAdapter(envs.create("fast", episode_length=9, action_repeat=2)).max_steps == 5
    assert enfold.create("brax::fast", max_steps=5000).max_steps == 5000
    endless = enfold.create("brax::fast", {"episode_length": None, "action_repeat": 3})
    assert (endless.max_steps, endless.action_repeat) == (None, 3)


def test_a_batched_environment_is_refused():
    with pytest.raises(ValueError, match=r"enfold\.VmapWrapper"):
        BraxAdapter(envs.create("fast", batch_size=4))


RENDER = """
import jax, enfold
env = enfold.create("brax::inverted_pendulum", {"backend": "spring"})
picture = env.render(env.init(jax.random.key(0))[0])
print(picture.dtype, picture.shape, picture.std() > 1)
"""


def test_render():
    # MuJoCo chooses its GL library on import, hence a new process.
    variables = {**os.environ, "MUJOCO_GL": "osmesa"}
    run = subprocess.run([sys.executable, "-c", RENDER], env=variables, capture_output=True)
    assert run.stdout.endswith(b"uint8 (240, 320, 3) True\n"), run.stderr.decode()
