"""What units log and print."""

import atexit
import collections
import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from typing import Any

from fmpy import calloc, fmi2, free


class Log:
    """The latest messages. FMPy has one logger for a process, so all instances share this."""

    def __init__(self) -> None:
        self._problems: collections.deque[bytes] = collections.deque(maxlen=5)
        self._notes: collections.deque[bytes] = collections.deque(maxlen=2)
        #: How many messages had the status OK, and whether any had Error or Fatal.
        self.notes = 0
        self.has_error = False
        self.fmi2_callbacks = callbacks = fmi2.fmi2CallbackFunctions()
        callbacks.logger = fmi2.fmi2CallbackLoggerTYPE(self.add)
        callbacks.allocateMemory = fmi2.fmi2CallbackAllocateMemoryTYPE(calloc)
        callbacks.freeMemory = fmi2.fmi2CallbackFreeMemoryTYPE(free)
        # It fills in a message's printf arguments, and is not built for every platform.
        with contextlib.suppress(OSError):
            from fmpy.logging import addLoggerProxy

            addLoggerProxy(ctypes.byref(callbacks))

    def add(self, *arguments: Any) -> None:
        """The callback, under FMI 2 and FMI 3."""
        status, _, message = arguments[-3:]
        if message:
            (self._problems if status > fmi2.fmi2OK else self._notes).append(message)
        self.notes += status == fmi2.fmi2OK
        self.has_error |= status in (fmi2.fmi2Error, fmi2.fmi2Fatal)

    def clear(self) -> None:
        self._problems.clear()
        self._notes.clear()
        self.notes, self.has_error = 0, False

    def explain(self, failure: str) -> str:
        logged = [each.decode(errors="replace").strip() for each in self._problems or self._notes]
        return f"{failure} It logged: {' / '.join(logged)}" if logged else failure


log = Log()


@contextlib.contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Keeps standard output for the summary. Native code writes to its descriptor directly."""
    original = os.dup(1)
    _divert_stdout()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)
        # C and Fortran empty their buffers when the process ends, which is after the summary.
        atexit.register(_divert_stdout)


def _divert_stdout() -> None:
    sys.stdout.flush()
    os.dup2(2, 1)
