import subprocess

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from brax.envs.wrappers.training import EpisodeWrapper
from mujoco_playground import locomotion, manipulation, registry, wrapper
from mujoco_playground._src import mjx_env

import enfold
from enfold._base import mismatch
from enfold.adapters.mujoco_playground import PlaygroundAdapter, randomize
from tests.adapters.contract import check_contract, episode_length
from tests.adapters.menagerie import menagerie
from tests.adapters.physics import compare_with_suite

KEY = jax.random.key(0)
GO1 = "mujoco_playground::Go1JoystickFlatTerrain"


def load(name):
    return registry.load(name, config_overrides={"impl": "jax"})


@pytest.mark.parametrize(
    ("name", "repeat"),
    [("PendulumSwingup", 2), pytest.param("CartpoleBalance", 1, marks=pytest.mark.long)],
)
def test_tasks_equal_the_suite_through_an_episode_end(name, repeat):
    def make():
        return enfold.create(f"mujoco_playground::{name}", {"action_repeat": repeat}, max_steps=4)

    played = check_contract(make, 5, x64=repeat == 2)
    last = compare_with_suite(EpisodeWrapper(load(name), 4 * repeat, repeat), played)
    assert last.truncated
    assert episode_length(played[-1]) == 4


def test_the_model_is_made_of_leaves():
    env = PlaygroundAdapter(load("PendulumSwingup"))
    model = env.env_params["mjx_model"]

    def swing(gravity):
        varied = env.replace(env_params={"mjx_model": model.tree_replace({"opt.gravity": gravity})})
        return varied.init(KEY)[0].suite_state.data.qacc[0]

    none, some = jax.jit(jax.vmap(swing))(jnp.array([[0, 0, 0], [0, 0, -9.81]]))
    assert env.max_steps == 1000
    assert abs(none) < 1e-6 < 1e-2 < abs(some)


def test_reacher_builds_on_a_recent_mujoco():
    env = enfold.create("mujoco_playground::ReacherHard")
    assert env.suite_env.mj_model.geom("target").size[0] == pytest.approx(0.015)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="episode_length"):
        enfold.create("mujoco_playground::PendulumSwingup", {"episode_len": 5})
    with pytest.raises(ValueError, match=r"enfold\.AutoResetWrapper"):
        PlaygroundAdapter(wrapper.wrap_for_brax_training(load("PendulumSwingup")))


def test_missing_assets_are_named(monkeypatch, tmp_path):
    def fail(*_):
        raise subprocess.CalledProcessError(128, ["git", "clone"])

    monkeypatch.setattr(mjx_env, "_clone_with_progress", fail)
    monkeypatch.setattr(mjx_env, "EXTERNAL_DEPS_PATH", tmp_path)
    monkeypatch.setattr(mjx_env, "MENAGERIE_PATH", tmp_path / "menagerie")
    with pytest.raises(FileNotFoundError, match=f"robot assets.*{tmp_path}"):
        enfold.create(GO1)
    with pytest.raises(FileNotFoundError, match="There is no folder"):
        enfold.create(GO1, menagerie=tmp_path / "elsewhere")
    with pytest.raises(FileNotFoundError, match=f"robot assets.*not in {tmp_path}"):
        enfold.create(GO1, menagerie=tmp_path)


@pytest.mark.long
def test_a_robot_plays_each_episode_with_playgrounds_own_randomisation():
    usual = mjx_env.MENAGERIE_PATH
    robot = enfold.create(GO1, max_steps=2, menagerie=menagerie())
    assert usual == mjx_env.MENAGERIE_PATH
    env = enfold.VmapWrapper(enfold.AutoResetWrapper(enfold.RandomizeWrapper(robot, randomize)), 8)
    infos = enfold.rollout(env, None, KEY, 3, keep=lambda *x: x[2]).steps
    assert infos.obs["privileged_state"].shape == (3, 8, 123)
    assert np.isfinite(infos.obs["privileged_state"]).all()
    assert len(infos.drawn_params) == 6
    friction = infos.drawn_params["mjx_model.geom_friction"][:, :, 0, 0]
    assert len(np.unique(friction)) == 16
    assert 0.4 <= friction.min() <= friction.max() <= 1
    with pytest.raises(ValueError, match=r"no domain randomisation for .*PendulumSwingup"):
        randomize(KEY, enfold.create("mujoco_playground::PendulumSwingup"))


@pytest.mark.long
def test_alohas_last_observation_shows_the_time_that_has_passed():
    env = enfold.create("mujoco_playground::AlohaHandOver", max_steps=2, menagerie=menagerie())
    steps = enfold.rollout(enfold.VmapWrapper(env, 1), None, KEY, 2).steps
    assert steps.next_obs[:, 0, -1].tolist() == [0.5, 1]
    with pytest.raises(ValueError, match="fixed at 2"):
        env.replace(max_steps=3)


def test_a_missing_gl_library_says_what_to_install(monkeypatch):
    def fail(*args, **kwargs):
        raise mujoco.FatalError("gladLoadGL error")

    env = enfold.create("mujoco_playground::PendulumSwingup")
    monkeypatch.setattr(mujoco, "Renderer", fail)
    with pytest.raises(RuntimeError, match=r"libosmesa6.*MUJOCO_GL=osmesa"):
        env.render(jax.eval_shape(env.init, KEY)[0])


def test_a_robot_whose_config_has_no_choice_of_engine_is_built():
    hand = enfold.create("mujoco_playground::AeroCubeRotateZAxis", menagerie=menagerie())
    assert hand.action_space.shape == (7,)


@pytest.mark.long
@pytest.mark.parametrize("name", [*locomotion.ALL_ENVS, *manipulation.ALL_ENVS])
def test_each_robot_is_built_and_takes_the_randomisation_that_playground_has(name):
    robot = enfold.create(f"mujoco_playground::{name}", menagerie=menagerie())
    if registry.get_domain_randomizer(name) is None:
        with pytest.raises(ValueError, match="no domain randomisation"):
            randomize(KEY, robot)
        return
    drawn = jax.eval_shape(randomize, KEY, robot)
    assert mismatch(drawn, jax.eval_shape(lambda x: x, robot), "env", ("a draw", "create")) is None
