"""Batches over a mesh. The device count is fixed at start-up, so one subprocess runs all cases."""

import functools
import json
import os
import pickle
import re
import subprocess
import sys
import traceback
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import Mesh

import enfold
from enfold import AutoResetWrapper, ObservationNormalizationWrapper, VmapWrapper
from enfold.cli._random_play import RandomPlay
from tests.toys import Counter, Walk, assert_trees_match

ACTIONS = (np.random.default_rng(0).random((12, 16)) < 0.3).astype(np.int32)
CASES = {}


def case(fn):
    CASES[fn.__name__] = fn


def mesh_of(count):
    return Mesh(np.array(jax.devices()[:count]), ("envs",))


def batch(mesh):
    return VmapWrapper(AutoResetWrapper(Walk()), 16, mesh=mesh)


def play(env):
    """As a user writes it: `init` without `jit`, then `lax.scan`."""
    state, first = env.init(jax.random.key(0))
    return first, *jax.lax.scan(env.step, state, ACTIONS)


@functools.cache
def unsharded():
    return jax.jit(lambda: play(batch(None)))()


def collectives(program):
    return re.findall(
        r"all-reduce|all-gather|all-to-all|collective-|reduce-scatter", program.as_text()
    )


@case
def trajectories_do_not_depend_on_the_number_of_devices():
    for count in (1, 2, 4):
        result = play(batch(mesh_of(count)))
        assert_trees_match(result, unsharded())
        shards = result[2].obs.addressable_shards
        assert [shard.data.shape for shard in shards] == [(12, 16 // count, 20)] * count


@case
def a_mesh_may_have_several_explicit_axes():
    assert_trees_match(play(batch(jax.make_mesh((2, 2), ("hosts", "local")))), unsharded())


@case
def the_current_mesh_must_have_automatic_axes():
    expected, mesh = unsharded(), jax.make_mesh((4,), ("envs",))
    with jax.set_mesh(mesh), pytest.raises(ValueError, match="Leave set_mesh out"):
        play(batch(mesh))
    with jax.set_mesh(Mesh(mesh.devices, mesh.axis_names)):
        result = play(batch(mesh))
    assert_trees_match(result, expected)


@case
def auto_reset_may_be_outside():
    env = AutoResetWrapper(VmapWrapper(Walk(), 16, mesh=mesh_of(4)))
    assert_trees_match(play(env)[2], unsharded()[2])


@case
def a_plain_step_has_no_collective():
    env = enfold.EpisodeStatisticsWrapper(batch(mesh_of(4)))
    state, _ = env.init(jax.random.key(0))
    assert collectives(jax.jit(env.step).lower(state, ACTIONS[0]).compile()) == []


@case
def the_command_has_no_collective_and_updates_in_place():
    loop = RandomPlay(enfold.create("enfold::TicTacToe-v0"), 16, jax.devices())
    loop.compile()
    assert collectives(loop.loop) == []
    use = loop.loop.memory_analysis()
    assert use.alias_size_in_bytes > 0.9 * use.argument_size_in_bytes


@case
def shared_statistics_are_global():
    env = ObservationNormalizationWrapper(batch(mesh_of(4)))
    _, state, _ = play(env)
    first, _, infos = unsharded()
    ended = np.asarray(infos.final.obs)[np.asarray(infos.done)]
    seen = np.concatenate([first.obs, np.asarray(infos.obs).reshape(-1, 20), ended])
    np.testing.assert_allclose(state.statistics.mean, seen.mean(0), rtol=1e-5)
    np.testing.assert_allclose(state.statistics.var, seen.var(0), rtol=1e-4)
    assert state.statistics.mean.is_fully_replicated


@case
def a_wide_batch_is_normalised_where_it_lies():
    def normalised(mesh):
        env = VmapWrapper(AutoResetWrapper(Walk()), 4096, mesh=mesh)
        env = ObservationNormalizationWrapper(env)
        state, _ = env.init(jax.random.key(0))
        actions = np.tile(ACTIONS[0], 256)
        step = jax.jit(env.step).lower(state, actions).compile()
        return step(state, actions)[0].statistics, collectives(step)

    (statistics, used), (expected, _) = normalised(mesh_of(4)), normalised(None)
    assert set(used) == {"all-reduce"}
    np.testing.assert_array_equal(statistics.count, expected.count)
    np.testing.assert_allclose(statistics.var, expected.var, rtol=1e-4)


@case
def rollout_and_gradients_work():
    def total(start):
        env = VmapWrapper(AutoResetWrapper(Counter(start=start)), 8, mesh=mesh_of(4))
        return enfold.rollout(env, None, jax.random.key(0), 4).steps.obs.sum()

    assert total(0.0) == 8 * (0 + 1 + 2 + 0)
    assert jax.jit(jax.grad(total))(0.0) == 8 * 4


@case
def environments_and_states_pickle():
    env = batch(mesh_of(4))
    state, _ = env.init(jax.random.key(0))
    copy, copied_state = pickle.loads(pickle.dumps((env, state)))
    assert copy == env
    assert_trees_match(jax.lax.scan(copy.step, copied_state, ACTIONS), unsharded()[1:])


@case
def a_batch_must_divide():
    with pytest.raises(ValueError, match=r"10 does not divide over 4 devices.*such as 12"):
        VmapWrapper(Counter(), 10, mesh=mesh_of(4))
    with pytest.raises(TypeError, match=r"jax\.sharding\.Mesh"):
        VmapWrapper(Counter(), 8, mesh=jax.devices())


@pytest.fixture(scope="module")
def failures():
    done = subprocess.run(
        [sys.executable, "-m", "tests.wrappers.test_sharding"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", CASES)
def test_on_four_devices(name, failures):
    assert not failures[name], failures[name]


def failure_of(fn):
    try:
        fn()
    except (Exception, pytest.fail.Exception):
        return traceback.format_exc()
    return ""


if __name__ == "__main__":
    print(json.dumps({name: failure_of(fn) for name, fn in CASES.items()}))


def test_the_first_state_is_sharded_like_every_later_one():
    code = """
import jax, enfold
jax.config.update("jax_num_cpu_devices", 2)
mesh = jax.sharding.Mesh(jax.devices(), "batch")
env = enfold.VmapWrapper(enfold.AutoResetWrapper(enfold.create("enfold::CartPole-v1")), 4, mesh)
state, _ = jax.jit(env.init)(jax.random.key(0))
print({leaf.sharding.is_fully_replicated for leaf in jax.tree.leaves(state)})
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "{False}"
