"""Tunes the C library's allocator for a process that handles images."""

import ctypes
import platform

# mallopt's parameters: M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, which can go no higher.
_SETTINGS = {-1: 256 * 2**20, -2: 64 * 2**20, -3: 32 * 2**20}


def keep_freed_memory() -> None:
    """glibc returns each large buffer to the kernel, and the next step faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
