"""Fitting threads and memory handling to the cores that this process was given."""

import ctypes
import math
import os
import platform
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_CORE_VARIABLES = ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "LSB_DJOB_NUMPROC", "NSLOTS", "NCPUS")
_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def usable_cores() -> int:
    """The smallest of the CPU affinity, the container's quota and the scheduler's allocation."""
    limits = [os.process_cpu_count() or 1]
    limits += [int(value) for name in _CORE_VARIABLES if (value := os.environ.get(name, "")).isdigit()]
    if _CONTAINER_QUOTA.is_file():
        quota, period = _CONTAINER_QUOTA.read_text().split()
        if quota != "max":
            limits.append(math.ceil(int(quota) / int(period)))
    return max(1, min(limits))


def file_workers() -> int:
    """How many cases to read or write at a time. Each holds a case in memory, and more than eight gain little."""
    return min(usable_cores(), 8)


def keep_freed_memory() -> None:
    """Stops glibc from returning each large buffer to the kernel, which would fault it in again for the next layer."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = 0
) -> Iterator[Result]:
    """An ordered parallel map that runs only a few items ahead, so memory does not grow with their number."""
    threads = threads or file_workers()
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items, buffersize=2 * threads)
