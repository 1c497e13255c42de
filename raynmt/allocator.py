"""Settings of the C library's allocator, for the processes that train or translate."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Stop glibc from giving each large tensor back to the kernel, only to fault its pages in again a step later."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**25)
