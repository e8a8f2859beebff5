import shutil

import jax
import numpy as np
import pytest
from kinetix.environment import ActionType, ObservationType, make_kinetix_env
from kinetix.util import saving

import enfold
from enfold.adapters.kinetix import KinetixAdapter
from tests.adapters.contract import assert_close, check_identity, check_types

KEY = jax.random.key(0)
THRUST, BALL = "s/h0_weak_thrust", "s/h1_thrust_over_ball"


@pytest.fixture(scope="module")
def env():
    return enfold.create(f"kinetix::{THRUST}")


def test_levels_equal_the_suite_through_an_episode_end(env):
    """The physics compiles once for each side: levels and limits are leaves."""
    _, sizes, _ = saving.load_from_json_file(THRUST)
    suite = make_kinetix_env(
        ActionType.CONTINUOUS, ObservationType.SYMBOLIC_FLAT, None, None, sizes, auto_reset=False
    )
    action = np.ones(6, np.float32)

    def episode(name, limit):
        level, _, params = saving.load_from_json_file(name)
        params = params.replace(max_timesteps=limit)
        ours = env.replace(level=enfold.create(f"kinetix::{name}").level, env_params=params)
        state, info = ours.init(KEY)
        obs, theirs = suite.reset(KEY, params, level)
        assert_close(info.obs, obs)
        while not info.done:
            # Contacts amplify rounding, so both start each step from one state.
            obs, theirs, reward, done, extras = suite.step(KEY, state.suite_state, action, params)
            state, info = ours.step(state, action)
            assert_close((info.obs, info.reward, info.suite), (obs, reward, extras), 1e-3)
            assert_close(state.suite_state.last_distance, theirs.last_distance, 1e-3)
            assert info.done == done
        return int(state.suite_state.timestep), bool(info.terminated), bool(info.truncated)

    assert episode(BALL, 3) == (3, False, True)
    length, *flags = episode(THRUST, 256)
    assert flags == [True, False]
    assert episode(THRUST, length) == (length, True, False)


def test_contract(env):
    assert env.max_steps == 256
    check_types(env)
    check_identity(lambda: enfold.create(f"kinetix::{THRUST}"))


@pytest.mark.long
def test_the_generator_with_entities_and_several_choices():
    kwargs = {"size": "s", "action_type": "multi_discrete", "observation_type": "symbolic_entity"}
    env = enfold.create("kinetix::random", kwargs, max_steps=None)
    check_types(env)
    assert env.max_steps is None
    assert env.action_space.n.tolist() == [3, 3, 3, 3, 2, 2]
    assert env.observation_space.dtype.circle_mask == np.bool_


def test_a_level_file(env, tmp_path, monkeypatch):
    shutil.copy(saving.get_correct_path_of_json_level(THRUST), tmp_path / "mine.json")
    (tmp_path / "other.json").write_text("{}")
    monkeypatch.chdir(tmp_path)
    assert_close(enfold.create("kinetix::mine.json").level, env.level)
    with pytest.raises(ValueError, match=r"other\.json is not a Kinetix level"):
        enfold.create("kinetix::other.json")
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        enfold.create("kinetix::absent.json")


def test_mistakes_are_named(env):
    with pytest.raises(ValueError, match="pass level="):
        KinetixAdapter(env.suite_env)
    with pytest.raises(ValueError, match="symbolic_flat"):
        enfold.create("kinetix::random", {"observation_type": "flat"})
    with pytest.raises(ValueError, match="own static_env_params"):
        enfold.create("kinetix::random", {"size": "m"}).replace(level=env.level)


def test_render(env):
    picture = env.render(env.init(KEY)[0])
    assert (picture.dtype, picture.shape) == (np.uint8, (500, 500, 3))
    assert picture[-5].mean() < picture[100].mean()  # The dark floor is at the bottom.
