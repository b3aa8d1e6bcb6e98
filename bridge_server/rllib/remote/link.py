"""The trainer's end of one runner: its Ray actor, and the calls to it."""

import itertools
import logging
import math
import threading
import time
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, GetTimeoutError, RayError, RayTaskError

from bridge_client.errors import BridgeError
from bridge_server.errors import ListenError, SimulatorFailed
from bridge_server.rllib.remote.orders import Location, Orders, Report, RunnerSetup, dumps, loads
from bridge_server.rllib.remote.runner import Runner

logger = logging.getLogger(__name__)

# Ray notices a dead runner, but not one that hangs.
SILENCE_S = 60.0
_START_S = 300.0
_REMINDER_S = 30.0
_CLOSE_S = 15.0
_POLL_S = 0.25


class RunnerFailed(SimulatorFailed):
    """A runner keeps dying before it has served anybody."""


class Lost(Exception):
    """The actor is dead or frozen."""


class Closing(Exception):
    pass


class Link:
    """The fleet changes what it knows of its runner only while the sampler is paused."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.restarts = 0
        # None while the runner starts.
        self.location: Location | None = None
        # The orders that await their report, and since when.
        self.pending: Orders | None = None
        self.pending_since = 0.0
        self.closing = threading.Event()
        self._actor: Any = None

    def open(self, options: dict[str, Any], setup: RunnerSetup) -> Location:
        """Starts a new actor, and has it open its port."""
        self._check_open()
        self._actor = ray.remote(Runner).options(**options).remote()
        self._await(self._actor.ping.remote(), "Ray to start it, on a free CPU", math.inf)
        try:
            return self._await(self._actor.open.remote(setup), "its start", _START_S)
        except ListenError as error:
            if not self.restarts:
                raise
            raise Lost(str(error)) from None  # The former runner may still hold the port.

    def exchange(self, orders: Orders) -> Report:
        self._check_open()
        reported = self._actor.serve.remote(dumps(orders))
        # The first orders of a built algorithm have it build its modules.
        return loads(self._await(reported, "its report", _START_S if orders.declaration else None))

    def kill(self) -> None:
        self._check_open()
        ray.kill(self._actor)

    def silent_s(self) -> float:
        return 0.0 if self.pending is None else time.monotonic() - self.pending_since

    def recall(self) -> None:
        """Asks for the pending report at once."""
        if self.pending is not None and self.pending.quota and not self.pending.recalled:
            self.pending.recalled = True
            self._actor.recall.remote(self.pending.serial)

    def begin_closing(self, finished: bool) -> Any:
        """Returns what `finish_closing` takes, so that all runners can close side by side."""
        self.closing.set()
        if self.location is None or not ray.is_initialized():
            return None
        return self._actor.close.remote(finished)

    def finish_closing(self, closed: Any, thread: threading.Thread) -> None:
        if closed is not None:
            try:
                ray.get(closed, timeout=_CLOSE_S)
            except RayTaskError as error:
                logger.error("Runner %d: %s", self.index, error.cause)
            except RayError:
                pass  # It is dead or frozen.
        if thread.is_alive():
            thread.join(_CLOSE_S)
        if self._actor is not None and ray.is_initialized():
            ray.kill(self._actor)

    def _check_open(self) -> None:
        if self.closing.is_set():
            raise Closing
        if not ray.is_initialized():  # Any call would start a new one.
            raise RunnerFailed("Ray was shut down under the runners.")

    def _await(self, result: Any, what: str, patience_s: float | None) -> Any:
        # Polls are counted, not seconds: if this process was frozen, the runner is not to blame.
        for polls in itertools.count(1):
            self._check_open()
            try:
                return ray.get(result, timeout=_POLL_S)
            except GetTimeoutError:
                pass
            except RayTaskError as error:
                self._check_open()
                if isinstance(error.cause, BridgeError):
                    raise error.cause from None
                raise
            except RayError as error:
                raise Lost(_reason(error)) from None
            if polls * _POLL_S >= (patience_s or SILENCE_S):
                raise Lost(f"it has not answered for {polls * _POLL_S:.0f} s")
            if polls * _POLL_S % _REMINDER_S == 0:
                logger.warning("Runner %d: still waiting for %s.", self.index, what)


def _reason(error: RayError) -> str:
    """Ray describes the actor first, and ends with the cause."""
    if isinstance(error, ActorUnavailableError):
        return "Ray cannot reach it"
    lines = str(error).strip().splitlines() or [type(error).__name__]
    if "exit type: SYSTEM_ERROR" in lines[-1]:
        return "its process was killed, or crashed"
    return lines[-1].strip().rstrip(".")[:300]
