"""What differs between versions of JAX. `make test-oldest` and `make test-newest` run this too."""

import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import enfold
from enfold._compiler import versions
from enfold.envs import Maze, Pendulum
from tests.toys import assert_trees_match, play


def test_the_context_for_64_bits():
    with versions.enable_x64(True):
        assert jnp.zeros(()).dtype == np.float64
        with versions.enable_x64(False):
            assert jnp.zeros(()).dtype == np.float32


def test_a_traced_functions_results_are_shapes_that_can_be_traced_again():
    traced = jax.jit(lambda x: {"a": x[:1], "key": jax.random.key(0)}).trace(np.ones(3, bool))
    shapes = versions.result_shapes(traced)
    assert shapes["a"] == jax.ShapeDtypeStruct((1,), bool)
    assert jax.eval_shape(lambda x: jax.random.uniform(x["key"]), shapes).dtype == np.float32


def test_calls_have_the_names_that_the_compiler_looks_for():
    double = jax.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, x: (2 * x,))
    plain, custom = jax.make_jaxpr(lambda x: double(jax.jit(jnp.sin)(x)))(1.0).eqns
    assert plain.primitive.name in versions.JIT_NAMES
    assert versions.RENAMED_CALLS[custom.primitive.name] in custom.params


@pytest.mark.parametrize("backend", ["xla", "native"])
def test_a_batch_is_the_same_as_on_the_plain_path(backend, kernel_calls):
    env = enfold.VmapWrapper(
        enfold.AutoResetWrapper(Maze(size=5, max_steps=3)), 40, backend=backend
    )
    run = jax.jit(functools.partial(play, env))
    actions = np.random.default_rng(0).integers(4, size=(8, 40))
    fast = run(actions)
    assert bool(kernel_calls) == (backend == "native")
    assert "enfold_" in str(run.trace(actions).jaxpr)
    with enfold.fast_path(False):
        assert "enfold_" not in str(run.trace(actions).jaxpr)
        assert_trees_match(fast, run(actions))


@pytest.mark.parametrize(("platform", "reward"), [("cpu", 2), ("tpu", 3)])
def test_a_kernel_takes_the_branch_for_a_cpu_or_else_the_default(platform, reward):
    def choose(x):
        branches = {platform: lambda x: 0 * x + 2, "default": lambda x: 0 * x + 3}
        return jax.lax.platform_dependent(x, **branches)

    env = enfold.VmapWrapper(enfold.MapRewardWrapper(Pendulum(), choose), 2, backend="native")
    assert jax.jit(lambda: play(env, 1)[2].reward)().tolist() == [[reward, reward]]


def test_a_batch_runs_over_a_mesh_and_under_checkify():
    env = enfold.AutoResetWrapper(Pendulum(max_steps=2))
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("batch",))
    sharded = jax.jit(lambda: play(enfold.VmapWrapper(env, 4, mesh), 3)[2])()
    error, checked = jax.jit(checkify.checkify(lambda: play(enfold.VmapWrapper(env, 4), 3)[2]))()
    assert error.get() is None
    assert_trees_match(sharded, checked, 1e-5)


def test_a_check_raises_though_no_result_depends_on_it():
    env = enfold.VmapWrapper(enfold.CheckWrapper(Pendulum()), 2)
    with pytest.raises(Exception, match="outside the action space in instance 1"):
        jax.block_until_ready(jax.jit(functools.partial(play, env))(np.array([[[0.0], [9.0]]])))


def test_a_program_from_the_compilation_cache_still_resets(tmp_path):
    code = """
import jax, enfold
env = enfold.AutoResetWrapper(enfold.create("enfold::Maze-v0", max_steps=1), strategy="sparse")
env = enfold.VmapWrapper(env, 64, backend="xla")
state = jax.jit(env.init)(jax.random.key(0))[0]
for _ in range(2):
    after = jax.jit(lambda state: env.step(state, state.episodes.astype(int))[0])(state)
    print((after.unwrapped.walls != state.unwrapped.walls).any())
"""
    cache = {
        "JAX_ENABLE_COMPILATION_CACHE": "true",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-c", code]
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | cache)
    assert run.stdout.split() == ["True", "True"], run.stderr
    assert run.stderr.count("Turn the cache off") == (jax.__version_info__ < (0, 6, 2))
