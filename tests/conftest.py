"""The tests spend their time tracing and compiling, so these settings favour that."""

import gc
import importlib.metadata
import os
import sys

import pytest

flags = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
if importlib.metadata.version("jaxlib").startswith(("0.9.", "0.10.")):  # Later ones lack the flag.
    flags.append("--xla_cpu_use_fusion_emitters=false")
if os.environ.get("ENFOLD_TEST_OPTIMISED") != "1":
    os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *flags])

# Nothing goes into the user's own cache folder.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

# Tracing makes many small objects, and each full collection walks all of JAX's caches.
gc.set_threshold(200_000, 50, 100)


@pytest.fixture(autouse=True)
def _forget_registered_environments():
    yield
    if registry := sys.modules.get("enfold.registry"):
        registry._registered.clear()


@pytest.fixture
def kernel_calls(monkeypatch):
    """The jaxpr and the batch size of each kernel that a program calls."""
    from enfold._compiler.native import batches
    from enfold._compiler.programs import forget_programs

    forget_programs()
    seen, call_kernel = [], batches.call_kernel

    def record(jaxpr, reused, size, operands):
        seen.append((jaxpr, size))
        return call_kernel(jaxpr, reused, size, operands)

    monkeypatch.setattr(batches, "call_kernel", record)
    return seen
