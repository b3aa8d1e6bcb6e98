"""What a trainer's algorithm is doing, and the lock that keeps other threads off it meanwhile."""

import contextlib
import threading
from collections.abc import Iterator


class Activity:
    def __init__(self) -> None:
        self.state = "waiting"
        # Held while the algorithm is in use, except while it waits for simulators.
        self.busy = threading.RLock()

    @contextlib.contextmanager
    def sampling(self) -> Iterator[None]:
        """Lets settings change during a wait for simulators, which may be long."""
        try:
            self.busy.release()
            held = True
        except RuntimeError:  # The user called the algorithm directly.
            held = False
        self.state = "sampling"
        try:
            yield
        finally:
            self.state = "updating"
            if held:
                self.busy.acquire()
