"""What an agent's steps cost, which decides what a failure pays."""

from collections.abc import Sequence

from bridge_client.adapters.gazebo.tasks.terms import Ending, Reward
from bridge_client.tasks.failures import failure_reward


class Costs:
    def __init__(self, rewards: Sequence[Reward]) -> None:
        self._rewards = rewards
        # Going on need not cost any progress, since a robot can stand still.
        self._lasting = [index for index, term in enumerate(rewards) if not term.is_progress]
        self.begin()

    def begin(self) -> None:
        self._earned, self._steps = 0.0, 0

    def add(self, paid: Sequence[float]) -> None:
        """Takes what each reward has paid in a step."""
        self._steps += 1
        for index in self._lasting:
            self._earned += paid[index]

    def failure_reward(
        self, met: Sequence[Ending], horizon: int, bounds: Sequence[tuple[float, float]]
    ) -> float:
        usual_cost = 0.0
        if all(term.is_cost for term in self._rewards):
            usual_cost = sum(term.high_cost(bounds) for term in self._rewards)
        return failure_reward(
            met,
            mean_reward=self._earned / (self._steps or 1),
            usual_cost=usual_cost,
            steps_left=horizon - self._steps,
        )
