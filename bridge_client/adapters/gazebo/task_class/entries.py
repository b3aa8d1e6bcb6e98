"""What a task's entries do for one copy, which is what `Task` does unless it is overridden."""

from copy import deepcopy
from typing import Any

import numpy as np

from bridge_client.tasks.backend import Start
from bridge_client.tasks.env import TaskEnv


class Entries:
    def __init__(self, env: TaskEnv, copy: int) -> None:
        self.env, self.copy = env, copy
        #: The coming episode's, while it is being chosen.
        self.start: Start | None = None
        # What the entries have made of the latest step.
        self.failed = self.succeeded = False
        #: Computed once in a step, for all copies.
        self.observations = env.episodes.shared("observations", lambda: self._of_all)

    def reset(self) -> None:
        assert self.start is not None
        TaskEnv.draw_start(self.env, self.copy, self.start)

    def act(self, action: Any) -> None:
        TaskEnv.command(self.env, np.array([self.copy]), [action])

    def observe(self) -> Any:
        by_agent: Any = self.observations()
        return _alone({name: deepcopy(own[self.copy]) for name, own in by_agent.items()})

    def reward(self) -> Any:
        env, copy = self.env, self.copy
        earned = env.earned.items()
        return _alone({n: float(own[copy]) + env.ending_reward(copy, n) for n, own in earned})

    def _of_all(self) -> Any:
        return TaskEnv.observe(self.env)


def _alone(by_agent: dict[str, Any]) -> Any:
    return by_agent.get("", by_agent)
