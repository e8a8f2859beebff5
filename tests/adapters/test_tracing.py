"""What `create` builds is traced once in a process, whatever uses it."""

import collections
import functools

import gymnax
import jax
import pytest
from brax import envs
from gymnax.environments import Catch
from mujoco_playground import dm_control_suite

import enfold
from enfold.adapters._shared import tracing

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "env_id",
    [
        "brax::fast",
        "gymnax::Acrobot-v1",
        "jaxmarl::MPE_simple_reference_v3",
        "jumanji::Game2048-v1",
        "mujoco_playground::PointMass",
        "navix::Navix-Empty-6x6-v0",
        "pgx::kuhn_poker",
        "xminigrid::MiniGrid-Empty-6x6",
    ],
)
def test_reset_and_step_are_traced_once(env_id, monkeypatch):
    traces, call = collections.Counter(), tracing._call

    def count(in_32_bits, method, *args):
        traces[method.__name__] += 1
        return call(in_32_bits, method, *args)

    monkeypatch.setattr(tracing, "_call", count)
    monkeypatch.setattr(tracing, "_FOR_EVER", tracing._new_functions())
    for backend in ("xla", "native"):
        one = enfold.create(env_id, backend=backend)
        env = enfold.VmapWrapper(enfold.AutoResetWrapper(enfold.EpisodeStatisticsWrapper(one)), 8)
        state = jax.eval_shape(env.init, KEY)[0]
        jax.eval_shape(env.reset, KEY, state)
        jax.eval_shape(lambda env, *args: env.step(*args), env, state, env.action_space.template)
        jax.eval_shape(lambda key, env=env: enfold.rollout(env, None, key, 2), KEY)
        assert env.observation_space.shape is not None
    assert traces == {"suite_reset": 1, "suite_step": 1}


def test_a_name_that_is_registered_again_gets_the_new_program(monkeypatch):
    made = []
    for hides in (True, False):
        make = functools.partial(
            envs.hopper.Hopper, backend="spring", exclude_current_positions_from_observation=hides
        )
        monkeypatch.setitem(envs._envs, "mine", make)
        made.append(enfold.create("brax::mine"))
    assert made[0] != made[1]
    first = enfold.create("mujoco_playground::PointMass")
    config = dm_control_suite.get_default_config("PointMass")
    config.ctrl_dt *= 2
    monkeypatch.setitem(dm_control_suite._cfgs, "PointMass", lambda: config)
    assert enfold.create("mujoco_playground::PointMass") != first


def test_a_users_factory_in_a_suites_registry_is_not_taken_for_the_suites_code(monkeypatch):
    rows = iter([6, 8])
    monkeypatch.setitem(gymnax.registration._registry, "Catch-bsuite", lambda: Catch(next(rows)))
    made = [enfold.create("gymnax::Catch-bsuite") for _ in range(2)]
    assert [env.observation_space.shape for env in made] == [(6, 5), (8, 5)]
