"""Two processes on loopback stand for two hosts. Run as a module, this file is one of them."""

import functools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental import multihost_utils

import enfold
from enfold._base.keys import bits
from tests.toys import Walk, assert_trees_match


def stack(mesh):
    env = enfold.VmapWrapper(enfold.AutoResetWrapper(Walk()), 8, mesh=mesh)
    return enfold.ObservationNormalizationWrapper(env)


def play(env):
    return enfold.rollout(env, None, jax.random.key(0), 10)


def gathered(tree):
    return multihost_utils.process_allgather(jax.tree.map(bits, tree), tiled=True)


def host(address, index, checkpoint):
    # JAX has no setting for this: by default, collectives listen on the address of the host name.
    from jaxlib import _jax

    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        initialization_timeout=120,
        heartbeat_timeout_seconds=10,
        shutdown_timeout_seconds=3,
    )
    env = stack(jax.make_mesh((jax.device_count(),), ("envs",)))
    state, _, _, steps = play(env)
    steps = gathered(steps._asdict())
    enfold.save(checkpoint, state)
    assert_trees_match(gathered(enfold.load(checkpoint, like=state)), gathered(state))
    report = {"devices": jax.device_count(), **{k: x.tolist() for k, x in steps.items()}}
    print("result", json.dumps(report), flush=True)
    while True:
        jax.block_until_ready(play(env))


@pytest.fixture
def hosts(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    settings |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    started = []
    for index in range(2):
        with open(tmp_path / f"{index}.log", "w") as log:
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "tests.wrappers.test_distributed",
                    address,
                    str(index),
                    tmp_path / "saved",
                ],
                cwd=Path(__file__).parents[2],
                env=settings,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        started.append(process)
    yield started
    for process in started:
        with process:
            process.kill()


def test_two_processes_equal_one_and_neither_outlives_the_other(hosts, tmp_path):
    state, _, _, steps = play(stack(None))
    for index, process in enumerate(hosts):
        line = next((line for line in process.stdout if line.startswith("result ")), None)
        assert line, (tmp_path / f"{index}.log").read_text()
        report = json.loads(line.removeprefix("result "))
        assert report["devices"] == 4
        for name, expected in steps._asdict().items():
            np.testing.assert_allclose(report[name], np.float32(expected), atol=1e-4, err_msg=name)

    assert_trees_match(enfold.load(tmp_path / "saved", like=state).inner_state, state.inner_state)

    assert [process.poll() for process in hosts] == [None, None]
    hosts[1].kill()
    assert hosts[0].wait(timeout=120) != 0
    assert "error" in (tmp_path / "0.log").read_text().lower()


if __name__ == "__main__":
    host(sys.argv[1], int(sys.argv[2]), sys.argv[3])
