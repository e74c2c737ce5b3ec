import os

import pytest

from fedreg import machine

V1 = "3:cpuset:/elsewhere\n2:cpu,cpuacct:/docker/abc\n0::/\n"


def quota_of_v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "5000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "1 0"}, 64),
        ("0::/a/b\n", {"a/cpu.max": "125000 50000\n", "a/b/cpu.max": "max 100000\n"}, 3),
        (V1, quota_of_v1("cpu", 400000), 4),
        (V1, quota_of_v1("cpu,cpuacct/docker/abc", 300000) | quota_of_v1("cpu,cpuacct", -1), 3),
        (V1, quota_of_v1("cpu/another", 100000), 64),
        ("nonsense", {}, 64),
    ],
)
def test_cores_keep_to_a_cgroups_quota(own, files, cores, tmp_path, monkeypatch):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.cores() == cores
