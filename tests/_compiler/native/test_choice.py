"""Where XLA is faster than a kernel, "auto" takes it."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from benchmarks import cliffs
from enfold._compiler.choices import recorded_choices
from enfold._compiler.native.cpu.kernel import start_kernel

TAKEN = {
    "shared sort 1000": "native",
    "shared sort 1000, in a loop": "xla",
    "layer 256, batch 1": "native",
    "layer 256, batch 4": "xla",
    "layer 16, batch 256": "native",
    "layer 128, for each seed": "xla",
    "layer 8192x32": "xla",
    "own product 128": "native",
    "4096x32 by 32x32, batch 1": "native",
}


@pytest.mark.parametrize(
    "case", [x for x in cliffs.cases() if x.name in TAKEN], ids=lambda x: x.name
)
def test_on_the_benchmarks_programs(case):
    assert cliffs.measure(case, "auto")[2] == TAKEN[case.name]


@pytest.mark.parametrize(("axis", "taken"), [(None, ["xla", "native"]), (0, ["native"])])
def test_xla_runs_a_shared_network_and_the_step_keeps_its_kernel(axis, taken):
    env = enfold.create("enfold::CartPole-v1")

    def act(weights, state, hidden):
        return env.step(state, (jnp.tanh(hidden @ weights).sum() > 0).astype(int))[1].obs

    states = jax.eval_shape(jax.vmap(env.init), jax.random.split(jax.random.key(0), 16))[0]
    weights = np.ones((24, 24) if axis is None else (16, 24, 24))
    with recorded_choices() as made:
        jax.jit(enfold.vmap(act, (axis, 0, 0))).lower(weights, states, np.ones((16, 24)))
    assert [backend for backend, _ in made] == taken


def test_one_instance_with_large_arrays_has_no_idle_lanes():
    jaxpr = jax.make_jaxpr(cliffs.own_cholesky)(*np.ones((2, 64), np.float32))
    alone, many = (start_kernel(jaxpr, [1, 1], {}, size=size)().lanes for size in (1, 64))
    assert alone == 1 < many


SHARDED = """
import jax, enfold
jax.config.update("jax_num_cpu_devices", 2)
halves = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.sharding.PartitionSpec("x"))
print(enfold.vmap(jax.numpy.sin)(jax.device_put(jax.numpy.ones(4), halves)).sharding == halves)
"""


def test_a_batch_that_xla_divides_among_devices_stays_divided():
    assert subprocess.check_output([sys.executable, "-c", SHARDED], text=True) == "True\n"
