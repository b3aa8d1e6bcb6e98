"""A client's own count of what it has played."""

import time
from collections import defaultdict
from typing import Any

from bridge_client.steps.rows import PendingRows


class PlayCounts:
    def __init__(self) -> None:
        # None unless the client has a deadline.
        self.deadline_misses: int | None = None
        self._episodes = 0
        self._steps = 0
        self._return_sum = 0.0
        self._stat_sums: dict[str, float] = defaultdict(float)
        self._stat_counts: dict[str, int] = defaultdict(int)
        self._first_at: float | None = None
        self._latest_at = 0.0

    def count(self, pending: PendingRows) -> None:
        """Counts a call's rows, before their lanes have moved on."""
        self._latest_at = time.monotonic()
        if self._first_at is None:
            self._first_at = self._latest_at
        for packed in pending.rows:
            for index, lane in enumerate(packed.lanes):
                record = lane.record
                # However many agents report on an action, it was one step of the simulator.
                self._steps += record.acted
                record.acted = False
                if lane.latest is not None or record.multi_agent:
                    record.total_reward += packed.rewards[index]
        if not (pending.rewards or pending.ends):
            return
        for lane, reward in pending.rewards.items():
            lane.record.total_reward += reward
        for record, end in pending.ends.items():
            if not end.abandoned:
                self._episodes += 1
                self._return_sum += record.total_reward
                for name, value in end.stats.items():
                    self._stat_sums[name] += value
                    self._stat_counts[name] += 1

    def summary(self) -> dict[str, Any]:
        seconds = 0.0 if self._first_at is None else self._latest_at - self._first_at
        summary = {
            "episodes": self._episodes,
            "steps": self._steps,
            "return_mean": self._return_sum / self._episodes if self._episodes else None,
            "steps_per_s": self._steps / seconds if seconds else 0.0,
            "stats": {name: self._stat_sums[name] / n for name, n in self._stat_counts.items()},
        }
        if self.deadline_misses is not None:
            summary["deadline_misses"] = self.deadline_misses
        return summary
