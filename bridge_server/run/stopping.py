"""Why and when a server stops: signals, and the stop conditions."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

# `timeout` and some shells deliver one signal twice.
REPEAT_AFTER_S = 1.0


class Stop:
    """The first request to stop. Inside its `with` block, signals make one."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.by_signal = False
        self._interrupt: Callable[[], None] = lambda: None
        self._signalled_at: float | None = None

    def __enter__(self) -> "Stop":
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Respect nohup.
            numbers.append(signal.SIGHUP)
        self._former = {number: signal.signal(number, self._on_signal) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._former.items():
            # Python takes seconds to unload torch. A late signal must not spoil the status.
            signal.signal(number, signal.SIG_IGN if self.reason else handler)

    def wake_with(self, interrupt: Callable[[], None]) -> None:
        self._interrupt = interrupt
        if self.reason:
            interrupt()

    def request(self, reason: str, by_signal: bool = False) -> None:
        if self.reason is None:
            self.reason, self.by_signal = reason, by_signal
        self._interrupt()

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        now = time.monotonic()
        if self._signalled_at is None:
            self._signalled_at = now
        elif number == signal.SIGINT and now - self._signalled_at > REPEAT_AFTER_S:
            # As safe as kill -9: writes are atomic, and each simulator ends with its pipe.
            show_cursor = b"\x1b[?25h" if os.isatty(2) else b""
            os.write(2, show_cursor + b"\nStopped at once, without a last checkpoint.\n")
            os._exit(130)
        name = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
        self.request(name, by_signal=True)


def condition_met(options: Mapping[str, Any], result: Mapping[str, Any]) -> str | None:
    """The stop condition, other than time, that an iteration's result meets."""
    mean, goal = result["episode_return_mean"], options["stop_return"]
    window_is_full = result["episodes_in_window"] >= options["return_window"]
    if goal is not None and mean is not None and window_is_full and mean >= goal:
        return f"the mean return reached {goal:g}"
    return _steps_done(options, result)


def logged_steps_done(
    options: Mapping[str, Any], before: Mapping[str, Any], status: Mapping[str, Any]
) -> str | None:
    """The step limit, in an iteration that began at `before` and may never end.

    That is one which gets mostly logged steps, under an algorithm that cannot learn from them.
    """
    then, now = before["steps"], status["steps"]
    logged = now["dropped"].get("logged", 0) - then["dropped"].get("logged", 0)
    usable = now["trained"] - then["trained"] + now["queued"]
    return _steps_done(options, status) if logged > usable else None


def _steps_done(options: Mapping[str, Any], status: Mapping[str, Any]) -> str | None:
    if options["stop_steps"] is not None and status["env_steps"] >= options["stop_steps"]:
        return f"{options['stop_steps']:,} steps are done"
    return None


class TimeLimit:
    """Counts from the first step, so that start-up costs none of it, and limits the wait for it."""

    def __init__(self, seconds: float, env_steps: int, now: float) -> None:
        self._seconds = seconds
        self._steps_at_start = env_steps
        self._began = now
        self._has_stepped = False

    def passed(self, status: Mapping[str, Any], now: float) -> str | None:
        if not self._has_stepped:
            self._has_stepped = status["env_steps"] > self._steps_at_start
            state = status["state"]
            is_starting = state == "building" or (state == "waiting" and status["clients"])
            if self._has_stepped or is_starting:
                self._began = now
        if now - self._began < self._seconds:
            return None
        ending = "" if self._has_stepped else ", and no step came"
        return f"{self._seconds:g} s have passed{ending}"


@contextlib.contextmanager
def watching(look: Callable[[], None], every_s: float) -> Iterator[None]:
    """Calls `look` from a thread of its own while the block runs."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(every_s):
            look()

    watcher = threading.Thread(target=watch, name="watcher", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
