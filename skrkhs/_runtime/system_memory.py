"""The memory available to one fit, given cgroup limits and sibling workers."""

import multiprocessing
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath

import psutil

from .dask_worker import get_dask_worker

# Listing processes takes longer than a small fit, and a worker pool is seldom resized.
_WORKER_COUNT_CACHE_SECONDS = 5


def get_memory_per_fit() -> float:
    """Return the total memory in bytes, divided among the workers that share it."""
    n_bytes: float = _get_total_memory()
    if multiprocessing.parent_process() is not None:
        period = int(time.monotonic() / _WORKER_COUNT_CACHE_SECONDS)
        n_bytes /= _count_worker_processes(os.getpid(), period)
    if (worker := get_dask_worker()) is None:
        return n_bytes
    worker_limit = worker.memory_manager.memory_limit or n_bytes
    return min(n_bytes, worker_limit) / worker.state.nthreads


def read_cgroup_limits(root: Path = Path("/")) -> list[int]:
    """Return the memory limits in bytes of this process's cgroups and their ancestors.

    ``root`` is the root of the file system. Both cgroup v1 and v2 are read.
    """
    contents = [_read_file(path) for path in _find_limit_files(root)]
    return [int(content) for content in contents if content.isdigit()]


@cache
def _get_total_memory() -> int:
    return min([psutil.virtual_memory().total, *read_cgroup_limits()])


def _find_limit_files(root: Path) -> Iterator[Path]:
    # Each line is "id:controllers:path". The v2 hierarchy lists no controller.
    cgroup_paths: dict[str, PurePosixPath] = {}
    for line in _read_file(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", maxsplit=2)
        cgroup_paths |= dict.fromkeys(controllers.split(","), PurePosixPath(path))

    # Each line is "id parent device root mount_point ... - type source options".
    for line in _read_file(root / "proc/self/mountinfo").splitlines():
        fields = line.split(" ")
        mount_root, mount_point = fields[3:5]
        file_system, _, options = fields[-3:]
        if file_system == "cgroup2":
            controller, file_name = "", "memory.max"
        elif file_system == "cgroup" and "memory" in options.split(","):
            controller, file_name = "memory", "memory.limit_in_bytes"
        else:
            continue
        # A container mounts only its own subtree of the hierarchy.
        cgroup_path = cgroup_paths.get(controller, PurePosixPath(mount_root))
        relative_path = PurePosixPath()
        if cgroup_path.is_relative_to(mount_root):
            relative_path = cgroup_path.relative_to(mount_root)
        for directory in (relative_path, *relative_path.parents):
            yield root / mount_point.lstrip("/") / directory / file_name


def _read_file(path: Path) -> str:
    """Return the stripped text of a file, or "" if it is absent or unreadable."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


@lru_cache(maxsize=1)
def _count_worker_processes(process_id: int, period: int) -> int:
    """Return the size of the process pool that ``process_id`` belongs to.

    Neither joblib nor multiprocessing tells a worker that size. The workers are the
    children of one parent with the same command line, which a resource tracker or an
    unrelated subprocess does not have. ``period`` only expires the cache.
    """
    commands = []
    for process in psutil.process_iter(["ppid"]):
        if process.info["ppid"] == os.getppid():
            with suppress(psutil.Error):  # it has exited, or belongs to another user
                commands.append(_get_command_pattern(process))
    return max(commands.count(_get_command_pattern(psutil.Process(process_id))), 1)


def _get_command_pattern(process: psutil.Process) -> str:
    """Return a command line without its worker number and file descriptors."""
    return re.sub(r"\d+", "", " ".join(process.cmdline()))
