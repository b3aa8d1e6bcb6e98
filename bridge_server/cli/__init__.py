"""The `bridge-server` command."""

import os
import signal
import threading
from collections.abc import Sequence

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Ctrl-C ends it at once, until a command that has something to save takes the signal over.

    A KeyboardInterrupt would not do: within an import it may turn into any error, or be lost.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _quit)
    try:
        from bridge_server.cli.dispatch import dispatch

        return dispatch(argv)
    finally:
        if is_main and signal.getsignal(signal.SIGINT) is _quit:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _quit(*_: object) -> None:
    os._exit(130)
