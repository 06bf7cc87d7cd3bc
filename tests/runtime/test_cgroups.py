"""The limits of containers, Slurm and systemd, on files laid out as the kernel's."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpukmeans import KMeans
from gpukmeans.backends import selection
from gpukmeans.execution import memory, planning
from gpukmeans.runtime import cgroups
from tests.support.checks import assert_same_fit, blobs

MB = 1 << 20
UNLIMITED_V1 = 9223372036854771712
V2 = "30 25 0:26 {root} {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "35 25 0:30 {root} {top} rw,relatime - cgroup cgroup rw,cpu,memory"
OTHERS = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n36 25 0:31 / /absent rw - cgroup cgroup rw,cpuset"


@pytest.fixture
def lay_out(tmp_path_factory, monkeypatch):
    def write(membership, mount, groups, root="/"):
        proc = tmp_path_factory.mktemp("proc")
        top = proc / "c group"
        mounted = mount.format(root=root, top=str(top).replace(" ", r"\040"))
        (proc / "cgroup").write_text(f"7:cpuset:/elsewhere\n{membership}\n")
        (proc / "mountinfo").write_text(f"{OTHERS}\n{mounted}\n")
        for group, files in groups.items():
            (top / group).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (top / group / name).write_text(f"{content}\n")
        monkeypatch.setattr(cgroups, "PROC", proc)

    return write


def v2(limit="max", used=0, high="max", **stat):
    lines = "\n".join(f"{key} {value}" for key, value in stat.items())
    return {"memory.max": limit, "memory.high": high, "memory.current": used, "memory.stat": lines}


def v1(limit=UNLIMITED_V1, used=0, **stat):
    lines = "\n".join(f"{key} {value}" for key, value in stat.items())
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": lines}


CASES = {
    "a container with other processes": (300, "0::/", V2, {"": v2(1000, 700)}),
    "the page cache is free, and shared memory is not": (
        700,
        *("0::/", V2),
        {"": v2(1000, 990, file=790, shmem=100, active_file=400, inactive_file=290)},
    ),
    "systemd's MemoryHigh": (400, "0::/a.scope", V2, {"a.scope": v2(1000, 100, high=500)}),
    "Slurm limits the job, above the task": (
        200,
        *("0::/slurm/job_7/step_0/task:0", V2),
        {"slurm/job_7": v2(1000, 800), "slurm/job_7/step_0/task:0": v2(used=50), "x": v2(1)},
    ),
    "Slurm on version 1": (
        500,
        *("4:cpu,memory:/job/task\n0::/", V1),
        {"job": v1(1000, 800, inactive_file=0, total_inactive_file=300), "job/task": v1(used=9)},
    ),
    "Docker without a namespace": (
        *(900, "4:cpu,memory:/docker/f0/in", V1),
        {"": v1(2000, 100), "in": v1(1000, 100), "docker": v1(1)},
        "/docker/f0",
    ),
    "a limit above the container": (
        *(600, "4:cpu,memory:/pod/f0", V1),
        {"": v1(used=100, hierarchical_memory_limit=700)},
        "/pod/f0",
    ),
    "a group outside the mount": (900, "0::/../other", V2, {"": v2(1000, 100)}),
    "a sandbox that reports no use": (990, "0::/absent", V2, {"": {"memory.max": 1000}}),
    "no limit": (math.inf, "0::/a", V2, {"a": v2(used=100)}),
    "nothing mounted": (math.inf, "0::/a", "", {}),
}


@pytest.mark.parametrize("name", CASES)
def test_free_memory(name, lay_out):
    wanted, *layout = CASES[name]
    lay_out(*layout)
    assert cgroups.free_bytes(own_use=10) == wanted


def test_the_tightest_ancestor_counts(lay_out):
    @given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), min_size=1, max_size=4))
    def check(levels):
        groups = {"g/" * depth: v2(*level) for depth, level in enumerate(levels)}
        lay_out("0::/" + "g/" * (len(levels) - 1), V2, groups)
        assert cgroups.free_bytes(0) == min(limit - used for limit, used in levels)

    check()


def test_a_system_without_control_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "PROC", tmp_path)
    assert cgroups.free_bytes(0) == cgroups.cpu_quota() == math.inf


@pytest.mark.parametrize("used", [995 * MB, 1001 * MB])
def test_a_default_fit_streams_in_a_group_that_is_nearly_full(used, lay_out, monkeypatch):
    X, splits, split = blobs(20_000, 16), [], planning._split
    whole = KMeans(3, init=X[:3], max_iter=2).fit(X)
    lay_out("0::/job/task", V2, {"job": v2(1000 * MB, used)})
    monkeypatch.setattr(memory, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(planning, "_split", lambda *a, **k: splits.append(1) or split(*a, **k))
    assert memory.free_host_bytes() == max(1000 * MB - used, 0)
    assert_same_fit(KMeans(3, init=X[:3], max_iter=2).fit(X), whole)
    assert splits


@pytest.mark.parametrize(
    ("membership", "mount", "limited", "unlimited"),
    [
        ("0::/a/b", V2, {"cpu.max": "250000 100000"}, {"cpu.max": "max 100000"}),
        (
            *("4:cpu,memory:/a/b", V1),
            {"cpu.cfs_quota_us": 250000, "cpu.cfs_period_us": 100000},
            {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000},
        ),
    ],
)
def test_threads_follow_a_quota(membership, mount, limited, unlimited, lay_out, monkeypatch):
    lay_out(membership, mount, {"a": limited, "a/b": unlimited})
    monkeypatch.setattr(selection.joblib, "cpu_count", lambda: 64)
    assert selection._count_cores.__wrapped__(64) == 3
