"""What `create` builds is traced once in a process, whatever uses it."""

import collections

import jax
import pytest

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
