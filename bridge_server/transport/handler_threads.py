"""The threads on which gRPC runs its handlers."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any


class HandlerThreads(Executor):
    """Starts a thread for each handler. Most return at once, and leave their call to gRPC's loop.

    The standard pool would refuse work once the main thread has ended, and keep Python from
    exiting while a handler waits.
    """

    def submit(self, handler: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        done: Future[Any] = Future()
        thread = threading.Thread(
            target=lambda: done.set_result(handler(*args, **kwargs)), name="handler", daemon=True
        )
        # With no thread to be had, as while Python exits, the call goes unanswered.
        # An error here would end gRPC's loop.
        with contextlib.suppress(RuntimeError):
            thread.start()
        return done
