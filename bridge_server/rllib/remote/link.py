"""The trainer's end of one runner: a thread that talks to it, and replaces it when it dies."""

import itertools
import logging
import math
import threading
import time
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import ActorUnavailableError, GetTimeoutError, RayError, RayTaskError

from bridge_client.errors import BridgeError
from bridge_server.errors import ListenError, SimulatorFailed
from bridge_server.rllib.remote.orders import Orders, Report, Whereabouts, seal, unseal
from bridge_server.rllib.remote.runner import Runner

if TYPE_CHECKING:
    from bridge_server.rllib.remote.fleet import Fleet

logger = logging.getLogger(__name__)

# Ray notices a dead runner, but not one that hangs.
SILENCE_S = 60.0
MOST_FAILED_STARTS = 4
_START_S = 300.0
_REMINDER_S = 30.0
_CLOSE_S = 15.0
_POLL_S = 0.25


class RunnerFailed(SimulatorFailed):
    """A runner keeps dying before it has served anybody."""


class _Lost(Exception):
    pass


class _Closing(Exception):
    pass


class Link:
    """What it knows of its runner is guarded by the hub's lock."""

    def __init__(self, fleet: "Fleet", index: int) -> None:
        self.index = index
        self.restarts = 0
        # None while the runner starts.
        self.whereabouts: Whereabouts | None = None
        # The orders that await their report, and since when.
        self.pending: Orders | None = None
        self.pending_since = 0.0
        self._fleet = fleet
        self._actor: Any = None
        self._worked = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep, name=f"runner-{index}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def silent_s(self) -> float:
        return 0.0 if self.pending is None else time.monotonic() - self.pending_since

    def recall(self) -> None:
        """Asks for the pending report at once."""
        if self.pending is not None and self.pending.quota and not self.pending.recalled:
            self.pending.recalled = True
            self._actor.recall.remote(self.pending.serial)

    def begin_closing(self, finished: bool) -> Any:
        """Returns what `finish_closing` takes, so that all runners can close side by side."""
        self._closing.set()
        with self._fleet.hub.lock:
            self._fleet.hub.lock.notify_all()
            if self.whereabouts is None or not ray.is_initialized():
                return None
            return self._actor.close.remote(finished)

    def finish_closing(self, closed: Any) -> None:
        if closed is not None:
            try:
                ray.get(closed, timeout=_CLOSE_S)
            except RayTaskError as error:
                logger.error("Runner %d: %s", self.index, error.cause)
            except RayError:
                pass  # It is dead or frozen.
        if self._thread.is_alive():
            self._thread.join(_CLOSE_S)
        if self._actor is not None and ray.is_initialized():
            ray.kill(self._actor)

    def _keep(self) -> None:
        failed_starts = 0
        try:
            while True:
                self._worked = False
                try:
                    self._live()
                except _Lost as loss:
                    failed_starts = 0 if self._worked else failed_starts + 1
                    self._bury(str(loss), failed_starts)
                if self._closing.wait(2**failed_starts - 1):
                    return
        except _Closing:
            pass
        except Exception as error:
            self._fleet.hub.fail(error)

    def _live(self) -> None:
        fleet = self._fleet
        self._check_open()
        self._actor = ray.remote(Runner).options(**fleet.actor_options).remote()
        self._await(self._actor.ping.remote(), "Ray to start it, on a free CPU", math.inf)
        try:
            opened = self._actor.open.remote(fleet.briefing(self))
            whereabouts = self._await(opened, "its start", _START_S)
        except ListenError as error:
            if not self.restarts:
                raise
            raise _Lost(str(error)) from None  # The former runner may still hold the port.
        with fleet.hub.lock:
            self.whereabouts = whereabouts
            fleet.welcome(self)
        for serial in itertools.count(1):
            with fleet.hub.lock:
                orders = self.pending = fleet.await_orders(self, self._closing)
                orders.serial, self.pending_since = serial, time.monotonic()
            self._check_open()
            # The first orders of a built algorithm have it build its modules.
            reported = self._actor.serve.remote(seal(orders))
            answer = self._await(reported, "its report", _START_S if orders.declaration else None)
            report: Report = unseal(answer)
            self._worked |= bool(report.rollout.env_steps) or serial > 100
            with fleet.hub.lock:
                self.pending = None
                fleet.absorb(self, orders, report)

    def _check_open(self) -> None:
        if self._closing.is_set():
            raise _Closing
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
                raise _Lost(_reason(error)) from None
            if polls * _POLL_S >= (patience_s or SILENCE_S):
                raise _Lost(f"it has not answered for {polls * _POLL_S:.0f} s")
            if polls * _POLL_S % _REMINDER_S == 0:
                logger.warning("Runner %d: still waiting for %s.", self.index, what)

    def _bury(self, reason: str, failed_starts: int) -> None:
        self._check_open()
        ray.kill(self._actor)
        with self._fleet.hub.lock:
            losses = self._fleet.bury(self)
            self.whereabouts = self.pending = None
            self.restarts += 1
        if failed_starts >= MOST_FAILED_STARTS:
            raise RunnerFailed(
                f"Runner {self.index} was lost {failed_starts} times in a row before it had "
                f"served a step. The last time: {reason}."
            )
        logger.warning("Runner %d was lost (%s). %sStarting another.", self.index, reason, losses)


def _reason(error: RayError) -> str:
    """Ray describes the actor first, and ends with the cause."""
    if isinstance(error, ActorUnavailableError):
        return "Ray cannot reach it"
    lines = str(error).strip().splitlines() or [type(error).__name__]
    if "exit type: SYSTEM_ERROR" in lines[-1]:
        return "its process was killed, or crashed"
    return lines[-1].strip().rstrip(".")[:300]
