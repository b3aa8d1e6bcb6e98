"""The simulators that went wrong and are gone, with when and why."""

import threading
import time
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from bridge_server.hub.client import plain_text

MOST_DEPARTURES = 50
_LONGEST_REASON = 1000

Event = Literal["lost", "reconnected", "refused", "failed", "crashed"]


class Departure(NamedTuple):
    name: str
    event: Event
    reason: str
    at: float  # Unix time.
    times: int


class Departures:
    """Keeps the latest for each key, which stands for one simulator. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._latest: dict[str, Departure] = {}

    def add(self, key: str, name: str, event: Event, reason: str) -> None:
        with self._lock:
            times = self._latest[key].times + 1 if key in self._latest else 1
            name, reason = plain_text(name), plain_text(reason, _LONGEST_REASON)
            self.merge({key: Departure(name, event, reason, time.time(), times)})

    def note_return(self, key: str) -> None:
        with self._lock:
            if (gone := self._latest.get(key)) and gone.event == "lost":
                reason = "Its link broke, and it came back."
                self.merge({key: gone._replace(event="reconnected", reason=reason)})

    def merge(self, others: Mapping[str, Departure]) -> None:
        """Takes in what `by_key` gave elsewhere, as on a runner."""
        with self._lock:
            newest = sorted({**self._latest, **others}.items(), key=lambda item: -item[1].at)
            self._latest = dict(newest[:MOST_DEPARTURES])

    def by_key(self) -> Mapping[str, Departure]:
        return self._latest

    def describe(self) -> list[dict[str, Any]]:
        """For the status, the newest first."""
        return [departure._asdict() for departure in self._latest.values()]
