"""Signals that would end or suspend the process, and leave a robot with its last command."""

import contextlib
import signal
from collections.abc import Callable, Iterator

from bridge_client.adapters.ros.commander import Commander

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)
# By then the watchdog has sent the safe command, and a main thread that still runs is stuck.
_GRACE_S = 2


@contextlib.contextmanager
def _handled(numbers: tuple[int, ...], handler: Callable[..., object]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def as_ctrl_c() -> contextlib.AbstractContextManager[None]:
    return _handled(_SIGNALS, signal.default_int_handler)


@contextlib.contextmanager
def ending_safely(commander: Commander) -> Iterator[None]:
    """However the block ends, the safe command is the last one sent.

    A signal only sets a flag, since an exception could strike while that command is being sent.
    """
    ending = False

    def interrupt(number: int, frame: object) -> None:
        if not (commander.interrupted or ending):
            signal.alarm(_GRACE_S)
        commander.interrupted = True

    def insist(number: int, frame: object) -> None:
        if not ending:
            raise KeyboardInterrupt

    with _handled((signal.SIGALRM,), insist), _handled(_SIGNALS, interrupt):
        try:
            yield
        finally:
            ending = True
            signal.alarm(0)
            commander.stop("The run is over.")
            commander.rest()
