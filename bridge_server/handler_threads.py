"""The threads on which gRPC runs its handlers."""

import contextlib
import math
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class HandlerThreads(ThreadPoolExecutor):
    """Starts a thread for a handler, or has it wait while `most` are busy.

    The standard pool, which gRPC asks for by its class, would refuse work once the main thread has
    ended, and keep Python from exiting while a client holds a call open.
    """

    def __init__(self, most: float = math.inf) -> None:
        super().__init__(1)
        self._room = most
        self._waiting: deque[Callable[[], None]] = deque()
        self._mutex = threading.Lock()

    def submit(self, handler: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        done: Future[Any] = Future()
        with self._mutex:
            self._waiting.append(lambda: done.set_result(handler(*args, **kwargs)))
            # With no thread to be had, as while Python exits, it waits for another's.
            with contextlib.suppress(RuntimeError):
                if self._room > 0:
                    threading.Thread(target=self._work, name="handler", daemon=True).start()
                    self._room -= 1
        return done

    def _work(self) -> None:
        while True:
            with self._mutex:
                if not self._waiting:
                    self._room += 1
                    return
                job = self._waiting.popleft()
            job()
