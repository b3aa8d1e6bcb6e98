"""The trainer's end of one runner: its Ray actor, and the calls to it."""

import itertools
import logging
import math
import pickle
import threading
import time
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import ActorUnavailableError, GetTimeoutError, RayError, RayTaskError

from bridge_client.errors import BridgeError
from bridge_server.errors import ListenError, SimulatorFailed
from bridge_server.recording.directory import File
from bridge_server.rllib.remote.orders import Location, Orders, Report, RunnerSetup, Share, Status
from bridge_server.rllib.remote.runner import Runner
from bridge_server.sampling.metrics import Outcome

logger = logging.getLogger(__name__)

# Ray notices a dead runner, but not one that hangs.
SILENCE_S = 60.0
_START_S = 300.0
_REMINDER_S = 30.0
_CLOSE_S = 15.0
_POLL_S = 0.25
# A client counts toward its runner's load for this long before it shows up there.
_ON_THE_WAY_S = 5.0


class RunnerFailed(SimulatorFailed):
    """A runner keeps dying before it has served anybody."""


class Lost(Exception):
    """The actor is dead or frozen."""


class Closing(Exception):
    pass


@dataclass
class RunnerState:
    """What is known of one runner, for as long as it lives."""

    # None while it starts.
    location: Location | None = None
    # What it has been sent.
    builder: bytes | None = None
    weights: bytes | None = None
    pool: list[int] = field(default_factory=list)
    has_spaces: bool = False
    simulators: list[dict[str, Any]] = field(default_factory=list)
    time_s: dict[str, float] = field(default_factory=dict)
    # The clients whose episodes it holds, each with whether it is connected.
    clients: dict[str, bool] = field(default_factory=dict)
    # When each of the clients that it has not yet reported was sent there.
    expected: dict[str, float] = field(default_factory=dict)
    queued: int = 0
    # Steps that it holds, which the rollout counts; and those that it has stopped counting.
    promised: int = 0
    overdue: int = 0
    owes_cut: bool = False
    share: Share | None = None
    outcomes: list[Outcome] | None = None

    def load(self) -> int:
        return sum(self.clients.values()) + len(self.expected)

    def holds(self, client_id: str) -> bool:
        return client_id in self.clients or client_id in self.expected

    def expect(self, client_id: str) -> None:
        if not self.clients.get(client_id):
            self.expected[client_id] = time.monotonic()

    def update(self, status: Status) -> None:
        self.simulators, self.time_s, self.clients, _ = status
        since = time.monotonic() - _ON_THE_WAY_S
        self.expected = {
            client: at
            for client, at in self.expected.items()
            if at > since and not self.clients.get(client)
        }


class Link:
    """It outlives its runners. What it knows of the present one is guarded by the hub's lock."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.restarts = 0
        self.state = RunnerState()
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
        # As bytes: Ray would hand arrays over read-only, and keep them pinned in its object store.
        reported = self._actor.serve.remote(cloudpickle.dumps(orders))
        # The first orders of a built algorithm have it build its modules.
        patience_s = _START_S if orders.declaration else None
        return pickle.loads(self._await(reported, "its report", patience_s))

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
        if self.state.location is None or not ray.is_initialized():
            return None
        return self._actor.close.remote(finished)

    def finish_closing(self, closed: Any, thread: threading.Thread) -> list[File]:
        """Returns the rest of its recording."""
        recorded = []
        if closed is not None:
            try:
                recorded = ray.get(closed, timeout=_CLOSE_S)
            except RayTaskError as error:
                logger.error("Runner %d: %s", self.index, error.cause)
            except RayError:
                pass  # It is dead or frozen.
        if thread.is_alive():
            thread.join(_CLOSE_S)
        if self._actor is not None and ray.is_initialized():
            ray.kill(self._actor)
        return recorded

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
