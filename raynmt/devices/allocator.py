"""Host memory in a process that trains or translates: malloc's settings, and the peak resident size."""

import ctypes
import platform
import sys
from pathlib import Path


def keep_freed_memory() -> None:
    """Stop glibc from giving each large tensor back to the kernel, only to fault its pages in again a step later."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**25)


def release_freed_memory() -> None:
    """Give back to the kernel what glibc has kept, also for threads that have ended."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def peak_mib() -> int:
    """This process's peak resident set size."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset // 2**20
    if sys.platform == "linux":  # There `getrusage` starts from the peak of the process that started this one.
        status = dict(line.split(b":", 1) for line in Path("/proc/self/status").read_bytes().splitlines())
        return int(status[b"VmHWM"].split()[0]) // 2**10
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # In bytes on macOS, and in KiB elsewhere.
    return peak // (2**20 if sys.platform == "darwin" else 2**10)
