"""The default memory limit follows the process's cgroups and its sibling workers."""

import os
import subprocess
import sys

import psutil
import pytest
from threadpoolctl import threadpool_limits

from skrkhs._runtime.memory import MemoryBudget
from skrkhs._runtime.system_memory import read_cgroup_limits
from skrkhs._runtime.threads import limit_threads

V1_MOUNT = "40 36 0:36 {} /sys/fs/cgroup/memory rw shared:9 - cgroup cgroup rw,memory"
V2_MOUNT = "30 25 0:27 {} /sys/fs/cgroup rw,nosuid - cgroup2 cgroup2 rw,nsdelegate"
OTHER_MOUNTS = """\
25 1 8:1 / / rw - ext4 /dev/sda1 rw
37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu
"""


@pytest.mark.parametrize(
    ("membership", "mount", "files", "expected"),
    [
        pytest.param(
            "0::/slurm/job_7/step_0",
            V2_MOUNT.format("/"),
            {
                "slurm/memory.max": 9000,
                "slurm/job_7/memory.max": 4000,
                "slurm/job_7/step_0/memory.max": "max",
                "slurm/job_8/memory.max": 10,
            },
            [4000, 9000],
            id="v2 under SLURM",
        ),
        pytest.param(
            "4:memory:/slurm/job_7\n1:cpu,cpuacct:/other\n0::/",
            V1_MOUNT.format("/"),
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/slurm/job_7/memory.limit_in_bytes": 4000,
                "memory/other/memory.limit_in_bytes": 10,
            },
            [4000, 2**63 - 4096],
            id="v1 under SLURM",
        ),
        pytest.param(
            "4:memory:/docker/abc/service",
            V1_MOUNT.format("/docker/abc"),
            {
                "memory/memory.limit_in_bytes": 4000,
                "memory/service/memory.limit_in_bytes": 3000,
            },
            [3000, 4000],
            id="v1 container",
        ),
        pytest.param(
            "0::/",
            V2_MOUNT.format("/"),
            {"memory.max": 4000},
            [4000],
            id="v2 container",
        ),
    ],
)
def test_cgroup_limits_include_ancestors(membership, mount, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    files["proc/self/cgroup"] = membership
    files["proc/self/mountinfo"] = OTHER_MOUNTS + mount
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert read_cgroup_limits(tmp_path) == expected


def test_system_without_cgroups_has_no_limits(tmp_path):
    assert read_cgroup_limits(tmp_path) == []


def get_expected_limit():
    return 0.75 * min([psutil.virtual_memory().total, *read_cgroup_limits()])


def test_default_limit_is_independent_of_thread_count():
    with threadpool_limits(1):
        assert MemoryBudget(None).limit_bytes == get_expected_limit()
    with limit_threads(1):
        assert MemoryBudget(None).limit_bytes == get_expected_limit()


def test_default_limit_is_divided_among_joblib_workers():
    # A separate parent process, so that no worker of another test is a sibling.
    program = """
from joblib import Parallel, delayed
def get_limit():
    from skrkhs._runtime.memory import MemoryBudget
    return MemoryBudget(None).limit_bytes
print(*Parallel(n_jobs=3)([delayed(get_limit)()]))
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert float(output) == pytest.approx(get_expected_limit() / 3)
