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
        with contextlib.ExitStack() as undo:
            with contextlib.suppress(OSError):  # A sandbox may forbid it.
                if self._ids:
                    allowed, cores = os.sched_getaffinity(0), {_libc.sched_getcpu()}
                    if cores != self._cores:
                        self._move(cores)
                    undo.callback(os.sched_setaffinity, 0, allowed)
                    os.sched_setaffinity(0, cores)
            yield

    def _move(self, cores: set[int]) -> None:
        try:
            for worker in self._ids:
                os.sched_setaffinity(worker, cores)
        except ProcessLookupError:
            # Gazebo replaces its workers when a system comes or goes. The new ones have our core.
            self._ids = [own for own in thread_ids() if os.sched_getaffinity(own) == self._cores]
        else:
            self._cores = cores
