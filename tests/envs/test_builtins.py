"""What holds for every built-in environment."""

import pickle

import jax
import numpy as np
import pytest

import enfold
from enfold import envs
from enfold.tools.checking import check_env
from enfold.tools.checking._types import check_types

IDS = enfold.list_envs("enfold")


@pytest.mark.parametrize("env_id", IDS)
def test_the_contract_holds(env_id):
    env = enfold.create(env_id)
    check_env(env, num_steps=210)
    with jax.enable_x64(), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        check_types(env, jax.random.key(0))
    assert env.id == env_id
    assert pickle.loads(pickle.dumps(env)) == env
    assert not env.traits.keeps_state


@pytest.mark.parametrize("env_id", IDS)
def test_a_time_limit_truncates_and_pictures_follow_the_state(env_id):
    env = enfold.create(env_id, max_steps=3)
    run = enfold.rollout(env, None, jax.random.key(1), 3, keep=lambda *seen: seen[2].truncated)
    assert run.steps.tolist() == [False, False, True]
    assert not run.info.terminated

    picture = env.render(run.state)
    assert (type(picture), picture.dtype, picture.shape[2:]) == (np.ndarray, np.uint8, (3,))
    other = jax.tree.map(np.zeros_like, jax.device_get(run.state))
    assert np.any(picture != env.render(other))
    assert env.metadata["render_fps"] > 0


def test_limits_are_kept_changed_or_removed():
    assert [enfold.create(env_id).max_steps for env_id in IDS] == [500, 200, 200, 50, None]
    env = enfold.create("enfold::Pendulum-v1", {"gravity": 2.0}, max_steps=None)
    assert env == envs.Pendulum(gravity=2.0, max_steps=None)
    late = envs.pendulum.PendulumState(np.float32(0), np.float32(0), np.int32(10**9))
    assert not jax.jit(env.step)(late, np.zeros(1, np.float32))[1].done


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("CartPole-v1", {"pole_mass": 0}, "pole_mass must be a positive finite number"),
        ("CartPole-v1", {"gravity": float("nan")}, "gravity must be a finite number"),
        ("CartPole-v1", {"gravity": "9.8"}, "gravity"),
        ("CartPole-v1", {"gravty": 1}, "no field 'gravty'; its fields are gravity"),
        ("Pendulum-v1", {"mass": np.array([1.0, -1.0])}, "mass"),
        ("Pendulum-v1", {"max_steps": 0}, "max_steps"),
        ("Maze-v0", {"size": 8}, "odd"),
        ("Maze-v0", {"size": 100_001}, "from 5 to 255"),
        ("Rendezvous-v0", {"num_agents": 1}, "from 2"),
        ("TicTacToe-v0", {"max_steps": 2.5}, "max_steps"),
        ("Chess", {}, "there are CartPole-v1"),
    ],
)
def test_bad_parameters_are_refused(name, fields, message):
    with pytest.raises((ValueError, TypeError), match=message):
        envs.create(name, fields)


def test_a_limit_given_twice_is_refused():
    with pytest.raises(ValueError, match="given twice"):
        enfold.create("enfold::Maze-v0", {"max_steps": 5}, max_steps=6)
