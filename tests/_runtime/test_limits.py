import os

import pytest

from enfold._runtime import limits

NONE_IN_V1 = "9223372036854771712"
LAYOUTS = {
    "a container": ("0::/", {"cpu.max": "250000 100000", "memory.max": "4096"}),
    "a job's step": (
        "0::/slurm/job_7/step_0",
        {
            "slurm/cpu.max": "600000 100000",
            "slurm/job_7/cpu.max": "300000 100000",
            "slurm/job_7/memory.max": "4096",
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_8/memory.max": "1",
        },
    ),
    "version 1": (
        "4:memory:/jobs/7\n3:cpu,cpuacct:/jobs/7\n2:cpuset:/jobs/8\n0::/",
        {
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
            "cpu/jobs/7/cpu.cfs_quota_us": "150000",
            "cpu/jobs/7/cpu.cfs_period_us": "50000",
            "cpu/jobs/8/cpu.cfs_quota_us": "1",
            "memory/memory.limit_in_bytes": NONE_IN_V1,
            "memory/jobs/7/memory.limit_in_bytes": "4096",
        },
    ),
    "a container in version 1": (
        "4:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab",
        {
            "cpu/cpu.cfs_quota_us": "300000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "4096",
        },
    ),
}


@pytest.fixture
def lay_out(monkeypatch, tmp_path):
    def write(own, files):
        for name, text in (files | {"own": own}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_limits", limits._limits.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    return write


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_least_limit_of_the_groups_that_hold_the_process_counts(name, lay_out):
    lay_out(*LAYOUTS[name])
    assert (limits.cores(), limits.host_memory()) == (3, 4096)


def test_without_groups_or_limits_the_machine_counts(lay_out):
    for _ in range(2):
        assert limits.cores() == 8
        assert limits.host_memory() > 2**28
        lay_out("0::/a", {"a/cpu.max": "max 100000", "a/memory.max": "max"})
