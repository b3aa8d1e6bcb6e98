"""The latest readings of a topic, and whether they can be acted on."""

import abc
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bridge_client.adapters.ros.node import RosNode
from bridge_client.adapters.ros.section import Entry


class Unusable(Exception):
    """A message says nothing that can be used. The text follows the topic's name."""


class Reading(NamedTuple):
    value: Any
    measured_at: float  # by RosNode.now
    lag_s: float  # from its stamp to its arrival
    topic: str
    timeout_s: float


class Input(abc.ABC):
    """A message holds some of the named parts that the task needs. Each has its own age.

    A part that cannot be used is left out, so the last good one grows stale.
    """

    kind: str
    #: False if the task can go on without it.
    required = True
    #: False for what an operator gives, at any rate.
    is_measurement = True
    #: True if a message need not replace the one before.
    comes_in_pieces = False

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.needed: dict[str, None] = {}
        #: The values as of the latest `sample`.
        self.values: dict[str, Any] = {}
        self.sampled_at = -math.inf
        #: By resolved topic, how many messages have come.
        self.counts: dict[str, int] = {}
        self._readings: dict[str, Reading] = {}
        # Why a part, or with the key "" a whole message, was last left out.
        self._problems: dict[str, str] = {}

    @abc.abstractmethod
    def decode(self, message: Any) -> Iterator[tuple[str, Any]]:
        """Gives parts by name. A part's value may be an Unusable."""

    def need(self, *parts: str) -> None:
        self.needed.update(dict.fromkeys(parts))

    def open(self, node: RosNode, *, checks_stamps: bool) -> None:
        self._node, self._checks_stamps = node, checks_stamps
        for entry in self.entries:
            with entry.node.blamed():
                self._subscribe(entry, node.resolve(entry.topic))

    def sample(self) -> None:
        """Fixes `values`, so that all the terms of a step see the same messages."""
        self.sampled_at = self._node.now()
        self.values = {part: reading.value for part, reading in self._readings.copy().items()}

    def forget(self) -> None:
        self._readings = {}

    def latest(self, part: str, within_s: float | None = None) -> Any:
        """None if it is older than that, or by default stale."""
        if (reading := self._readings.get(part)) is None:
            return None
        limit_s = reading.timeout_s if within_s is None else within_s
        return reading.value if abs(self._node.now() - reading.measured_at) <= limit_s else None

    def ages(self) -> dict[str, float]:
        """By resolved topic, that of its oldest part."""
        readings, now = self._readings.copy().values(), self._node.now()
        return {own.topic: now - own.measured_at for own in sorted(readings, key=lambda r: -r[1])}

    def fault(self) -> str:
        """Says what is missing or stale, if anything is."""
        readings, now = self._readings.copy(), self._node.now()
        for part in self.needed:
            reading = readings.get(part)
            if reading is None or abs(now - reading.measured_at) > reading.timeout_s:
                return self._explain(part, reading, now)
        return ""

    def wrong_type(self) -> str:
        found = (self._node.wrong_type(entry.topic, self.kind) for entry in self.entries)
        return next(filter(None, found), "")

    def lacking(self, part: str) -> str:
        """Follows the topics' names, if their messages never hold this part."""
        return f"has no {part}."

    def _subscribe(self, entry: Entry, topic: str) -> None:
        self.counts[topic] = 0

        def hear(messages: list[Any]) -> None:
            self.counts[topic] += len(messages)
            for message in messages if self.comes_in_pieces else messages[-1:]:
                self._receive(message, topic, entry.timeout_s)

        if entry.timeout_s == math.inf:
            self._node.subscribe_to_state(self.kind, entry.topic, lambda message: hear([message]))
        else:
            self._node.subscribe(self.kind, entry.topic, hear)

    def _receive(self, message: Any, topic: str, timeout_s: float) -> None:
        lag_s = self._lag(message)
        measured_at = self._node.now() - max(lag_s, 0)
        try:
            if lag_s < -timeout_s:
                raise Unusable(f"has stamps {-lag_s:,.2f} s in the future. {self._about_clocks()}")
            parts = list(self.decode(message))
        except Unusable as problem:
            self._problems[""] = f"{topic} {problem}"
            return
        self._problems.pop("", None)
        for part, value in parts:
            if isinstance(value, Unusable):
                self._problems[part] = f"{topic} {value}"
            elif part in self.needed:
                self._problems.pop(part, None)
                self._readings[part] = Reading(value, measured_at, lag_s, topic, timeout_s)

    def _lag(self, message: Any) -> float:
        if not (self._checks_stamps and hasattr(message, "header")):
            return 0.0
        stamp = message.header.stamp.sec + message.header.stamp.nanosec / 1e9
        return self._node.stamp_time() - stamp if stamp else 0.0  # 0 is "not stamped"

    def _explain(self, part: str, reading: Reading | None, now: float) -> str:
        if problem := self._problems.get(part) or self._problems.get(""):
            return problem
        if reading is None:
            if silent := [topic for topic, count in self.counts.items() if not count]:
                return f"{silent[0]} ({self.kind}) is silent."
            return f"{' or '.join(self.counts)} {self.lacking(part)}"
        if now < reading.measured_at:
            return "The clock went back."
        if reading.lag_s > reading.timeout_s:
            return f"{reading.topic} has stamps {reading.lag_s:,.2f} s old. {self._about_clocks()}"
        return (
            f"{reading.topic} is stale: its {part} is {now - reading.measured_at:.2f} s old, "
            f"and the timeout is {reading.timeout_s:g} s."
        )

    def _about_clocks(self) -> str:
        if self._node.uses_sim_time:
            return "This node has use_sim_time. Does that one have it too?"
        return (
            "With a simulator, add --ros-args -p use_sim_time:=true. Otherwise find the delay, "
            "synchronise the clocks, or set `stamps: ignored` in the ros section."
        )
