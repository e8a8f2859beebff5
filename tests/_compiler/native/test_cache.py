"""Kernels on disk: found again for any batch size, and never in place of another."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfold._compiler.native.cpu import cache, kernel
from enfold._compiler.native.options import compiling
from tests._compiler.native.compare import natively, normal

DEFAULTS = {
    "jax_compilation_cache_dir": None,
    "jax_enable_compilation_cache": True,
    "jax_compilation_cache_max_size": -1,
}


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The texts that LLVM gets, for a user who has set nothing and whose home is `tmp_path`."""
    texts, start = [], kernel.start_compiling
    monkeypatch.setattr(cache, "_memory", {})
    monkeypatch.setattr(kernel, "start_compiling", lambda *xs: texts.append(xs[0]) or start(*xs))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before = {name: jax.config.values[name] for name in DEFAULTS}
    for name, value in DEFAULTS.items():
        jax.config.update(name, value)
    yield texts
    for name, value in before.items():
        jax.config.update(name, value)


def compile_scaled(scale=2.0, repeats=1, reused=None):
    """As a new process does."""
    cache._memory.clear()
    table = np.append(np.ones(99, np.float32), np.float32(scale))
    jaxpr = jax.make_jaxpr(lambda x: jnp.sin(x) * table)(table)
    return kernel.start_kernel(jaxpr, [repeats], reused or {})()


def files(folder):
    return sorted(folder.rglob("enfold_*"))


def test_one_kernel_serves_every_batch_size(compiled):
    for size in (1, 5, 70):
        x = normal(size, size, 3)
        np.testing.assert_allclose(natively(lambda x: x.sum() + 7, x), x.sum(1) + 7, 1e-6)
    assert len(compiled) == 1


def test_whatever_changes_a_kernel_changes_its_name(compiled, monkeypatch):
    first = compile_scaled()
    assert compile_scaled() == first
    names = [first.name, compile_scaled(3.0).name, compile_scaled(repeats=0).name]
    names.append(compile_scaled(reused={0: 0}).name)
    for chosen in ({"lanes": 4}, {"without": ["fold"]}):
        with compiling(**chosen):
            names.append(compile_scaled().name)
    with jax.threefry_partitionable(False):
        names.append(compile_scaled().name)
    other = kernel.host()._replace(cpu="generic")
    monkeypatch.setattr(kernel, "host", lambda: other)
    names.append(compile_scaled().name)
    monkeypatch.setattr(cache, "_compiler", lambda: "a later version")
    names.append(compile_scaled().name)
    assert len(set(names)) == len(compiled) == 9


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:40] + b"?" + x[41:]]
)
def test_a_damaged_entry_is_made_again(damage, compiled, tmp_path):
    first = compile_scaled()
    (path,) = files(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    assert compile_scaled() == compile_scaled() == first
    assert len(compiled) == 2


def test_a_folder_that_cannot_be_written_only_costs_time(compiled, tmp_path):
    (tmp_path / "enfold").write_text("a file")
    assert compile_scaled() == compile_scaled()
    assert len(compiled) == 2


def test_the_default_folder_is_private_and_is_not_used_if_others_can_write(compiled, tmp_path):
    compile_scaled()
    folder = files(tmp_path)[0].parent
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    compile_scaled()
    assert len(compiled) == 2


@pytest.mark.parametrize("given", ["~/a b", "a b", "file://{}/a b"])
def test_jaxs_folder_is_used_however_it_is_written(given, compiled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jax.config.update("jax_compilation_cache_dir", given.format(tmp_path))
    assert compile_scaled() == compile_scaled()
    assert len(compiled) == 1
    assert [x.parent for x in files(tmp_path)] == [tmp_path / "a b" / "kernels"]


@pytest.mark.parametrize(
    "setting", [("jax_enable_compilation_cache", False), ("jax_compilation_cache_max_size", 0)]
)
def test_jaxs_settings_turn_it_off(setting, compiled, tmp_path):
    jax.config.update(*setting)
    compile_scaled()
    assert not list(tmp_path.iterdir())


def test_beyond_the_limit_those_that_were_used_longest_ago_go(compiled, tmp_path):
    old = [compile_scaled(scale).name for scale in (2.0, 3.0)]
    folder = files(tmp_path)[0].parent
    for age, name in enumerate(old):
        os.utime(folder / name, (age, age))
    (folder / "notes").write_text("a user's")
    jax.config.update("jax_compilation_cache_max_size", (folder / old[0]).stat().st_size * 5 // 2)
    used = [compile_scaled(scale).name for scale in (2.0, 4.0)]
    assert {x.name for x in folder.iterdir()} == {*used, "notes"}


RUN = """
import sys, jax, enfold
from enfold._compiler.native import estimates
from enfold._compiler.native.cpu import kernel
if sys.argv[1] == "9":
    kernel.flatten = estimates.flatten = None
env = enfold.AutoResetWrapper(enfold.create("enfold::Maze-v0", backend="native"))
run = enfold.rollout(enfold.VmapWrapper(env, int(sys.argv[1])), None, jax.random.key(0), 3)
print(run.info.reward.shape)
"""


def test_processes_share_the_folder_and_a_later_one_only_traces(tmp_path):
    settings = {name: x for name, x in os.environ.items() if "COMPILATION_CACHE" not in name}
    settings |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}

    def start(size):
        command = [sys.executable, "-c", RUN, str(size)]
        return subprocess.Popen(command, stdout=-1, stderr=-1, text=True, env=settings)

    assert [x.communicate() for x in [start(4), start(4)]] == [("(4,)\n", "")] * 2
    before = files(tmp_path)
    assert start(9).communicate() == ("(9,)\n", "")
    assert files(tmp_path) == before
