"""Under "auto", XLA runs whatever the compiler fails on, at any stage."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import enfold
from enfold._compiler import entry
from enfold._compiler.choices import recorded_choices
from enfold._compiler.native import call, estimates
from enfold._compiler.native.cpu import cache, kernel, lowering, machine, usable, workers

X = np.arange(3, dtype=np.float32)
# LLVM ends its process on this.
FATAL = """define void @f() {
  call void @llvm.aarch64.hint(i32 0)
  call void @llvm.x86.sse2.pause()
  ret void
}"""


def fail(*args):
    raise KeyError("a fault")


STAGES = {
    "binding": (call, "dce_jaxpr", fail),
    "flattening": (estimates, "flatten", fail),
    "writing": (kernel, "write_source", fail),
    "parsing": (kernel, "start_compiling", lambda _, *xs: workers.start_compiling("no IR", *xs)),
    "LLVM": (kernel, "start_compiling", lambda _, *xs: workers.start_compiling(FATAL, *xs)),
    "loading": (lowering, "register", fail),
}


@pytest.fixture(autouse=True)
def _nothing_kept(monkeypatch, kernel_calls):
    monkeypatch.setattr(cache, "_memory", {})
    monkeypatch.setattr(cache, "_folder", lambda: None)


@pytest.mark.parametrize("stage", STAGES)
def test_a_failure_reaches_only_who_asked_for_native(stage, monkeypatch, capfd):
    monkeypatch.setattr(*STAGES[stage])
    with recorded_choices() as made:
        assert entry.vmap(lambda x: x * 3)(X).tolist() == [0, 3, 6]
    [(backend, reason)] = made
    assert backend == "xla"
    assert reason.startswith("the compiler failed with")
    assert capfd.readouterr() == ("", "")
    with pytest.raises((KeyError, RuntimeError), match=r"a fault|LLVM failed"):
        entry.vmap(lambda x: x * 3, backend="native")(X)


def test_a_compiler_that_cannot_be_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, usable.__name__, None)
    assert entry.vmap(lambda x: x * 3)(X).tolist() == [0, 3, 6]


def test_code_that_needs_a_known_value_runs_and_a_users_error_is_its_own():
    env = enfold.create("enfold::CartPole-v1", backend="auto")
    state = env.init(jax.random.key(0))[0]
    got = jax.jit(lambda state: entry.call_on("auto", lambda n: env.step(state, [0, 1][n]), 1))
    np.testing.assert_allclose(got(state)[1].obs, env.step(state, 1)[1].obs, 1e-5)
    with pytest.raises(KeyError, match="a fault") as caught:
        entry.vmap(fail)(X)
    assert caught.value.__context__ is None


def test_a_worker_that_was_killed_while_idle_is_replaced():
    text = "define void @f() { ret void }"
    first = workers.start_compiling(text, machine.host()).result()
    workers._idle[0].process.kill()
    workers._idle[0].process.wait()
    assert workers.start_compiling(text, machine.host()).result() == first


def test_an_exported_program_holds_no_kernel():
    exported = export.export(jax.jit(entry.vmap(jnp.sin, backend="native")))(X)
    assert "custom_call" not in exported.mlir_module()
    np.testing.assert_allclose(exported.call(X), np.sin(X), 1e-6)


def test_an_untested_platform_tries_kernels_once_and_takes_xla_after_a_crash(monkeypatch):
    monkeypatch.setattr(usable, "_TESTED", [])
    assert usable.unusable.__wrapped__() is None
    monkeypatch.setattr(usable, "_TRIAL", ["-c", "import os; os.kill(os.getpid(), 9)"])
    assert usable.unusable.__wrapped__() is None
    cache._memory.clear()
    assert "trial of kernels on this machine ended with" in usable.unusable.__wrapped__()
