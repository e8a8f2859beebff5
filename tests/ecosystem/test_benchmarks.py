"""The benchmarks run, and print what follows from their results. No time is asserted."""

import subprocess
import sys

import jax
import pytest

import enfold
from benchmarks import gpu, report, tables
from benchmarks.cases import HEADLINE
from benchmarks.rivals import build
from tests.pages import ROOT


def row(**seconds):
    results = {
        name.replace("_", "-"): {"step_seconds": x, "episodes": 5} for name, x in seconds.items()
    }
    return {"id": "a::b", "envs": 10, "steps": 10, "results": results}


def test_the_ratio_is_against_the_fastest_exact_rival_and_follows_from_the_printed_times():
    measured = row(enfold=1.004e-6, envelope=9e-6, envpool=2.496e-6, envelope_pooled=1e-6, raw=1e-7)
    last = tables.table("sizes", [measured]).splitlines()[-1]
    assert last == "| `a::b` | 10 | 5.0% | envpool | 250 | 100 | 2.5 |"
    assert list(map(tables.rounded, (0.404, 0.996, 9.96, 31.88))) == ["0.40", "1.0", "10", "32"]


@pytest.mark.parametrize("page", ["README.md", "docs/performance.md"])
def test_the_manual_shows_the_stored_results(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    assert "<!-- end -->" in text
    assert report.with_tables(text) == text


@pytest.mark.long
def test_the_accelerator_benchmark_names_its_device_and_its_tests_exist():
    command = [sys.executable, "-m", "benchmarks.gpu", "--match=CartPole", "--envs=8", "--no-tests"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert f"## 1 {jax.devices()[0].device_kind}, JAX" in printed
    assert "| `gymnax::CartPole-v1` | 8 |" in printed
    for path, _, name in (test.partition("::") for test in gpu.SAMENESS):
        assert f"def {name}(" in (ROOT / path).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "env_id",
    [
        pytest.param(case.id, marks=() if case.id.startswith("gymnax::") else pytest.mark.long)
        for case in HEADLINE
    ],
)
def test_the_headline_cases_lower_for_cuda_with_each_strategy(env_id):
    env, loops = enfold.create(env_id), {}
    key = jax.random.key(0)
    actions = jax.eval_shape(enfold.BatchedSpace(env.action_space, 64).sample, key)
    for name in gpu.STRATEGIES.split(","):
        rival = build(name, env, 64, 1)
        export = jax.export.export(jax.jit(rival.step), platforms=["cuda"])
        text = export(key, jax.eval_shape(rival.init, key), actions).mlir_module()
        loops[name] = text.count("stablehlo.while")
    assert loops["enfold-sparse"] > loops["enfold-select"]
    assert loops["enfold-xla"] in (loops["enfold-sparse"], loops["enfold-select"])
