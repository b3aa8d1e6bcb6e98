"""Steps the simulators' options as the mean return rises."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bridge_server.sampling.metrics import Metrics, summarize


@dataclass
class Curriculum:
    """How many stages have been reached, and after how many episodes the latest was."""

    stage: int = 0
    reached_at: int = 0

    def episodes_in_window(self, metrics: Metrics) -> int:
        """Returns from an easier stage must not pass the next one, or end the run."""
        return min(len(metrics.training), metrics.episodes - self.reached_at)

    def advance(self, stages: Sequence[Mapping[str, Any]], metrics: Metrics) -> dict[str, Any]:
        """Moves on if the next stage is earned, and returns its options."""
        if self.stage >= len(stages) or self.episodes_in_window(metrics) < metrics.window:
            return {}
        stage = stages[self.stage]
        if summarize(metrics.training)["episode_return_mean"] < stage["at_return"]:
            return {}
        self.stage, self.reached_at = self.stage + 1, metrics.episodes
        return stage["options"]
