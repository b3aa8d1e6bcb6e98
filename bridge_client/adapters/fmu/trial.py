"""The probe's own episodes, each on one unit."""

from collections.abc import Callable
from typing import Any

from bridge_client.adapters.fmu.backend import UnitBackend
from bridge_client.adapters.fmu.model import Model
from bridge_client.adapters.fmu.unit import Isolation, Unit
from bridge_client.tasks.env import TaskEnv
from bridge_client.tasks.spec import Spec


class Trial(TaskEnv):
    """`start` and `advance` raise UnitFailed, which ends the episode."""

    backend: UnitBackend

    def __init__(self, model: Model, spec: Spec, isolation: Isolation) -> None:
        super().__init__(spec, UnitBackend(model, spec, 1))
        self.unit = Unit(model, isolation)
        self.backend.units = [self.unit]

    def start(self, seed: int) -> None:
        self.reset(0, seed)
        self.step()
        #: The steps that went well, and their rewards.
        self.steps, self.total = 0, 0.0
        self.terminated = False

    def advance(self, share: Callable[[], float]) -> None:
        """Each number of the action lies a `share` of the way from its min to its max."""
        actions: Any = {name: agent.actions.at(share) for name, agent in self.agents.items()}
        self.act([0], [actions.get("", actions)])
        outcome = self.step()
        self.steps += 1
        self.total += min(float(earned[0]) for earned in self.earned.values())
        self.terminated = bool(outcome.ends) and outcome.ends[0].terminated

    def ending_reward(self, copy: int, agent: str) -> float:
        """What a failure pays follows from these episodes."""
        return 0.0

    def readings(self) -> dict[str, list[float]]:
        return {name: values[0].tolist() for name, values in self.backend.readings.items()}

    def close(self) -> None:
        self.unit.close()
