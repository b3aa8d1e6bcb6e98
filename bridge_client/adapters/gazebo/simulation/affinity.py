"""Keeps the threads that take turns in a tick on one core.

In every tick Gazebo wakes a worker for each system that has a PostUpdate, and waits for them all.
Waking an idle core takes longer than most of that work does.
"""

import contextlib
import ctypes
import os
import sys
from collections.abc import Collection, Iterator

_libc = ctypes.CDLL(None)


def thread_ids() -> set[int]:
    """Those of this process that can be given a core."""
    return set(map(int, os.listdir("/proc/self/task"))) if sys.platform == "linux" else set()


class Workers:
    def __init__(self, ids: Collection[int] = ()) -> None:
        self._ids = ids
        self._cores: set[int] = set()

    @contextlib.contextmanager
    def on_this_core(self) -> Iterator[None]:
        """The caller stays there for the block alone, so the system picks a core for each step."""
        if not self._ids:
            yield
            return
        allowed, cores = os.sched_getaffinity(0), {_libc.sched_getcpu()}
        try:
            if cores != self._cores:
                for worker in self._ids:
                    os.sched_setaffinity(worker, cores)
                self._cores = cores
            os.sched_setaffinity(0, cores)
        except OSError:  # Gazebo replaces its workers when a system is added or removed.
            self._ids = ()
        try:
            yield
        finally:
            os.sched_setaffinity(0, allowed)
