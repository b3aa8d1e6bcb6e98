"""What became of each step that was received."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class StepCounts:
    """A step is one agent's action with its result. Each is in exactly one of the four places."""

    received: int = 0
    # Handed to the learner, or to its replay buffer.
    trained: int = 0
    queued: int = 0
    evaluation: int = 0
    dropped: Counter[str] = field(default_factory=Counter)

    def train(self, steps: int) -> None:
        self.queued -= steps
        self.trained += steps

    def drop(self, steps: int, reason: str) -> None:
        if steps:
            self.queued -= steps
            self.dropped[reason] += steps

    def report(self, unread: int = 0) -> dict[str, Any]:
        """`unread` steps have been accepted, and wait in the hub."""
        return {
            "received": self.received + unread,
            "trained": self.trained,
            "queued": self.queued + unread,
            "evaluation": self.evaluation,
            "dropped": dict(self.dropped),
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Goes on from a report. What was queued then is gone; what is queued now stays."""
        self.received = saved["received"] + self.queued
        self.trained, self.evaluation = saved["trained"], saved["evaluation"]
        self.dropped = Counter(saved["dropped"]) + Counter(restart=saved["queued"])
