"""Ctrl-C and SIGTERM, held back while a unit is being called.

A unit that is written in Python would get the KeyboardInterrupt, and report it as its own failure.
"""

import contextlib
import signal
from collections.abc import Iterator


class Interrupts:
    def __init__(self) -> None:
        self._calls = 0
        self._pending = False

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        # A server ends its simulators with SIGTERM, which would leave the unpacked unit behind.
        numbers = (signal.SIGINT, signal.SIGTERM)
        handlers = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def held_back(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            if self._pending and not self._calls:
                self._pending = False
                raise KeyboardInterrupt

    def _handle(self, number: int, frame: object) -> None:
        if not self._calls:
            raise KeyboardInterrupt
        self._pending = True
        # The unit may never return, so a second one ends the process.
        signal.signal(number, signal.SIG_DFL)


interrupts = Interrupts()
