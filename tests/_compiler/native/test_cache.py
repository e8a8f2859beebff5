"""Kernels on disk: found again for any batch size, and never in place of another."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfold._compiler.native.cpu import kernel
from enfold._compiler.native.options import compiling
from tests._compiler.native.compare import natively, normal


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The texts that LLVM gets, in a process that forgets each kernel and keeps it in a folder."""
    texts, compile_text = [], kernel.compile_text

    class Forgetful(dict):
        def get(self, name):
            return None

    monkeypatch.setattr(kernel, "_kernels", Forgetful())
    monkeypatch.setattr(
        kernel, "compile_text", lambda *xs: texts.append(xs[0]) or compile_text(*xs)
    )
    settings = {"jax_compilation_cache_dir": str(tmp_path), "jax_enable_compilation_cache": True}
    before = {name: jax.config.values[name] for name in settings}
    for name, value in settings.items():
        jax.config.update(name, value)
    yield texts
    for name, value in before.items():
        jax.config.update(name, value)


def compile_scaled(scale=2.0, repeats=1, reused=None):
    table = np.append(np.ones(99, np.float32), np.float32(scale))
    jaxpr = jax.make_jaxpr(lambda x: jnp.sin(x) * table)(table)
    return kernel.compile_kernel(jaxpr, [repeats], reused or {})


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
    other = kernel.host()._replace(cpu="generic")
    monkeypatch.setattr(kernel, "host", lambda: other)
    names.append(compile_scaled().name)
    monkeypatch.setattr(kernel, "_compiler", lambda: "a later version")
    names.append(compile_scaled().name)
    assert len(set(names)) == len(compiled) == 8


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:40] + b"?" + x[41:]]
)
def test_a_damaged_entry_is_made_again(damage, compiled, tmp_path):
    first = compile_scaled()
    (path,) = (tmp_path / "kernels").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert compile_scaled() == compile_scaled() == first
    assert len(compiled) == 2


def test_a_folder_that_cannot_be_written_only_costs_time(compiled, tmp_path):
    (tmp_path / "kernels").write_text("a file")
    assert compile_scaled() == compile_scaled()
    assert len(compiled) == 2


RUN = """
import sys, jax, enfold
from enfold._compiler.native.cpu import kernel
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_enable_compilation_cache", True)
if sys.argv[2] == "9":
    kernel.compile_text = None
env = enfold.AutoResetWrapper(enfold.create("enfold::Maze-v0", backend="native"))
run = enfold.rollout(enfold.VmapWrapper(env, int(sys.argv[2])), None, jax.random.key(0), 3)
print(run.info.reward.shape)
"""


def test_processes_share_the_folder_and_a_later_one_compiles_nothing(tmp_path):
    def start(size):
        command = [sys.executable, "-c", RUN, tmp_path, str(size)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    assert [x.communicate()[0] for x in [start(4), start(4)]] == ["(4,)\n"] * 2
    assert start(9).communicate()[0] == "(9,)\n"
    assert [x.name[:7] for x in (tmp_path / "kernels").iterdir()] == ["enfold_"] * 2
