"""A lock to wait under, and the two things that end every wait."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

from bridge_server.errors import Interrupted

# `interrupt` may run in a signal handler, where it cannot take the lock, so waits look often.
_POLL_S = 0.05


class Monitor:
    def __init__(self) -> None:
        self.lock = threading.Condition(threading.RLock())
        self._failure: BaseException | None = None
        self._interrupted = False

    def wait_for(self, condition: Callable[[], Any], timeout_s: float | None = None) -> bool:
        """Waits, and returns False at the timeout. It raises what `fail` or `interrupt` left."""
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        with self.lock:
            while True:
                if self._interrupted:
                    raise Interrupted("The server is stopping.")
                if self._failure is not None:
                    raise self._failure
                if condition():
                    return True
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                self.lock.wait(min(left, _POLL_S))

    def wake(self) -> None:
        """Has every wait look at its condition."""
        with self.lock:
            self.lock.notify_all()

    def check_running(self) -> None:
        """Raises what `fail` or `interrupt` left."""
        self.wait_for(lambda: True)

    def fail(self, error: BaseException) -> None:
        self._failure = self._failure or error

    def interrupt(self) -> None:
        self._interrupted = True
