"""How far a run has got: what its status shows, and its checkpoints keep."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bridge_server.sampling.metrics import Metrics
from bridge_server.sampling.sampler import Sampler
from bridge_server.training.curriculum import Curriculum
from bridge_server.training.status import describe


class Progress:
    """Callers pause the sampler, which counts into the metrics."""

    def __init__(self, return_window: int) -> None:
        self.iteration = 0
        self.metrics = Metrics(return_window)
        self.curriculum = Curriculum()

    def describe(self, sampler: Sampler) -> dict[str, Any]:
        status = {
            "iteration": self.iteration,
            **describe(sampler),
            "episodes_in_window": self.curriculum.episodes_in_window(self.metrics),
        }
        rate = status["env_steps"] / status["elapsed_s"] if status["elapsed_s"] else 0.0
        return status | {"steps_per_s": round(rate, 1)}

    def get_state(self) -> dict[str, Any]:
        return {
            "counters": {"iteration": self.iteration, **self.metrics.get_state()},
            "curriculum": dataclasses.asdict(self.curriculum),
            "return_window": self.metrics.window,
        }

    def set_state(self, content: Mapping[str, Any]) -> None:
        self.metrics.set_state(content["counters"])
        self.iteration = content["counters"]["iteration"]
        self.curriculum = Curriculum(**content.get("curriculum", {}))
