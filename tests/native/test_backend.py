"""`VmapWrapper(backend="native")` in stacks, and under JAX's transformations."""

import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import enfold
from enfold import AutoResetWrapper, VmapWrapper
from tests.native.compare import assert_alike

KEY = jax.random.key(0)
STACKS = {
    "usual": lambda env, batch: batch(AutoResetWrapper(enfold.EpisodeStatisticsWrapper(env))),
    "reset outside": lambda env, batch: AutoResetWrapper(batch(enfold.ActionRepeatWrapper(env, 2))),
    "no reset": lambda env, batch: batch(enfold.FrameStackWrapper(env, 3)),
    "select": lambda env, batch: batch(AutoResetWrapper(env, strategy="select")),
    "batch inside": lambda env, batch: batch(VmapWrapper(AutoResetWrapper(env), 3)),
    "batch outside": lambda env, batch: VmapWrapper(batch(AutoResetWrapper(env)), 3),
    "twice": lambda env, batch: batch(batch(AutoResetWrapper(env))),
    "normalised": lambda env, batch: enfold.ObservationNormalizationWrapper(
        batch(AutoResetWrapper(env))
    ),
}


def stack(backend, name="CartPole-v1", kind="usual"):
    env = enfold.create(f"enfold::{name}", max_steps=5)
    return STACKS[kind](env, lambda env: VmapWrapper(env, 4, backend=backend))


def play(env, key=KEY):
    actions = enfold.BatchedSpace(env.action_space, 12).sample(KEY)
    return jax.lax.scan(env.step, env.init(key)[0], actions)


def kernels(fn, *args, platform="cpu"):
    lowered = jax.jit(fn).trace(*args).lower(lowering_platforms=(platform,))
    return lowered.as_text().count("custom_call @enfold_")


@pytest.mark.parametrize(
    ("name", "kind"),
    [(id.partition("::")[2], "usual") for id in enfold.list_envs("enfold")]
    + [("CartPole-v1", kind) for kind in list(STACKS)[1:]],
)
def test_one_kernel_gives_what_xla_gives(name, kind):
    native, xla = (stack(backend, name, kind) for backend in ("native", "xla"))
    assert kernels(lambda: play(native)) == 1
    expected = jax.jit(lambda: play(xla))()
    assert expected[1].done.any()
    assert_alike(jax.jit(lambda: play(native))(), expected, 1e-4)


def test_under_a_vmap_over_seeds_and_parameters():
    def run(backend):
        def one(key, gravity):
            return play(stack(backend).replace(gravity=gravity), key)

        return jax.jit(jax.vmap(one))(jax.random.split(KEY), jnp.array([1.0, 30.0]))

    assert_alike(run("native"), run("xla"), 1e-4)


def test_without_jit_and_under_a_users_shard_map():
    def run(backend):
        env, mesh = stack(backend), jax.sharding.Mesh(jax.devices()[:1], ("x",))
        state, action = env.init(KEY)[0], jnp.ones(4, int)

        def steps(state):
            return jax.lax.scan(lambda s, _: (env.step(s, action)[0], None), state, length=2)[0]

        sharded = jax.shard_map(steps, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
        return env.step(state, action), jax.jit(sharded)(state)

    assert_alike(run("native"), run("xla"))


def test_gradients_come_from_the_plain_path():
    def total(backend):
        env = stack(backend, "Pendulum-v1")
        return lambda actions: jax.lax.scan(env.step, env.init(KEY)[0], actions)[1].reward.sum()

    actions = jnp.full((7, 4, 1), 0.3)
    assert kernels(jax.grad(total("native")), actions) == 0
    got, expected = (jax.jit(jax.grad(total(backend)))(actions) for backend in ("native", "xla"))
    assert np.any(expected)
    assert_alike(got, expected)


def test_an_accelerator_a_debugger_and_the_switch_get_the_plain_path():
    env = stack("native")
    exported = jax.export.export(jax.jit(lambda: play(env)[1].obs), platforms=["cuda"])()
    assert "custom_call @enfold_" not in exported.mlir_module()
    assert kernels(checkify.checkify(lambda: play(env), checkify.float_checks)) == 0
    with enfold.fast_path(False):
        assert kernels(lambda: play(env)) == 0
    with jax.debug_nans(True):
        assert kernels(lambda: play(env)) == 0


def test_the_backend_is_pickled_and_states_move_between_backends():
    native, xla = pickle.loads(pickle.dumps(stack("native"))), stack("xla")
    assert native == xla.replace(backend="native") != xla
    state, action = xla.init(KEY)[0], jnp.ones(4, int)
    assert_alike(native.step(state, action), xla.step(state, action))


def test_an_unknown_or_missing_backend_is_refused(monkeypatch):
    with pytest.raises(ValueError, match=r"backend must be one of .*'native'.* got 'c'"):
        stack("c")
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install ".\[native\]"'):
        stack("native")
