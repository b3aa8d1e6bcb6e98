"""Makes the physics engine's memory layout the same in every process.

DART keeps models in a table hashed by address. The table's order becomes the order of contacts,
and so of rounding: episodes would differ between processes in their last bits. On a heap with no
history, the distances between the models' addresses are always the same, and so is the order.
"""

import contextlib
import ctypes
import os
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_SIZES = (65536, 4096, *range(1032, 8, -16))  # large holes, then each of glibc's size classes
_IN_A_ROW = 128  # so many adjacent blocks can only have come from the heap's unused end
_MOST_BLOCKS = 500_000


def on_a_clean_heap(build: Callable[[Callable[[], None]], object]) -> None:
    """Calls `build(fill_holes)`, which must call `fill_holes` just before DART allocates."""
    if platform.libc_ver()[0] != "glibc" or _collisions_are_bound_to_a_thread():
        build(lambda: None)
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_size_t, [ctypes.c_size_t]
    blocks = (ctypes.c_size_t * _MOST_BLOCKS)()  # a list would make new holes as it grew
    count = 0

    def fill_holes() -> None:
        nonlocal count
        for size in _SIZES:
            adjacent = 0
            while adjacent < _IN_A_ROW and count < _MOST_BLOCKS:
                blocks[count] = libc.malloc(size)
                adjacent = adjacent + 1 if 0 < blocks[count] - blocks[count - 1] <= size + 16 else 0
                count += 1

    # glibc gives a new thread a heap of its own.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(build, fill_holes).result()
    for block in blocks[:count]:
        libc.free(block)


def _collisions_are_bound_to_a_thread() -> bool:
    """Some builds of ODE, DART's collision detector, work only on the thread that set them up."""
    with contextlib.suppress(OSError):
        ode = ctypes.CDLL("libode.so.8", os.RTLD_NOLOAD)
        return bool(ode.dCheckConfiguration(b"ODE_EXT_mt_collisions"))
    return True
