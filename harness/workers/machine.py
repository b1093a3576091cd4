"""The cores and memory that this process may use, a container's limits included."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
_BYTES_PER_WORKER = 3 << 30


def cores(root: Path = CGROUP_ROOT) -> int:
    """How many cores can be kept busy."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    quotas = [_numbers(folder / "cpu.max") for folder in _cgroups(root)]
    quotas.append(
        _numbers(root / "cpu/cpu.cfs_quota_us") + _numbers(root / "cpu/cpu.cfs_period_us")
    )
    limits += [math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2]
    return max(1, min(limits))


def memory(root: Path = CGROUP_ROOT) -> int:
    """How many bytes can be held."""
    files = [*(f / "memory.max" for f in _cgroups(root)), root / "memory/memory.limit_in_bytes"]
    return min([psutil.virtual_memory().total, *(n for file in files for n in _numbers(file))])


def default_jobs(root: Path = CGROUP_ROOT) -> int:
    """One worker for each core, as far as the memory goes."""
    return max(1, min(cores(root), memory(root) // _BYTES_PER_WORKER))


def default_memory_limit(jobs: int) -> int:
    """A worker's share of four fifths of the memory, but enough for an ordinary model."""
    usable = memory() * 4 // 5
    return max(usable // jobs, min(usable, _BYTES_PER_WORKER))


def _cgroups(root: Path) -> Iterator[Path]:
    """This process's control group (version 2) and those above it."""
    yield root
    try:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for own in (Path(line[3:].lstrip("/")) for line in lines if line.startswith("0::")):
        yield from (root / folder for folder in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """The positive numbers in a file. No limit is spelled `max` or -1."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdigit() and int(word)]
    except OSError:
        return []


def cpu_facts() -> dict[str, str]:
    """The model and the instruction sets of the CPU, where Linux tells them."""
    try:
        first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        return {}
    pairs = (line.partition(":") for line in first_core.splitlines())
    wanted = ("model name", "flags", "CPU part", "Features")
    return {key.strip(): value.strip() for key, _, value in pairs if key.strip() in wanted}
