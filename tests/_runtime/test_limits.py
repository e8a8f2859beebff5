import os

import pytest

from enfold._runtime import limits


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 8), ("250000 100000", 3)])
def test_a_containers_quota_limits_the_cores(monkeypatch, tmp_path, quota, cores):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(limits, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert limits.cores() == cores


def test_a_containers_quota_limits_the_memory(monkeypatch, tmp_path):
    for name, text in {"some": "4096\n", "none": "max\n"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_MEMORY_QUOTA", tmp_path / "some")
    assert limits.host_memory() == 4096
    monkeypatch.setattr(limits, "_MEMORY_QUOTA", tmp_path / "none")
    assert limits.host_memory() > 2**28
