"""A task whose stages a user's class carries out, one copy at a time."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.adapters.gazebo.backend import GazeboBackend
from bridge_client.adapters.gazebo.task_class.entries import Entries
from bridge_client.adapters.gazebo.task_class.task import Task
from bridge_client.adapters.gazebo.task_class.world import World
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Start
from bridge_client.tasks.env import TaskEnv
from bridge_client.tasks.ranges import Options
from bridge_client.tasks.spec import Spec


class TaskClassEnv(TaskEnv):
    def __init__(self, spec: Spec, backend: GazeboBackend, tasks: Sequence[Task]) -> None:
        super().__init__(spec, backend)
        self.tasks = tasks
        self._worlds = [World(Entries(self, i), copy) for i, copy in enumerate(backend.copies)]
        self._observations: dict[str, list[Any]] = {n: [None] * self.count for n in self.agents}
        for copy in backend.copies:
            copy.entities.track(copy.entities.links.values())

    def declaration(self) -> dict[str, Any]:
        """To be called after a step, since the first observation may decide its space."""
        task = self.tasks[0]
        observes = task.overrides("observe") or task.observation_space is not None
        for name, agent in self.agents.items():
            if task.action_space is not None:
                agent.action_space = task.action_space
            if task.observation_space is not None:
                agent.observation_space = task.observation_space
            elif observes:
                agent.observation_space = _space_of(self._observations[name][0])
        declared = super().declaration()
        for key, is_own in (
            ("observation_signals", observes),
            ("action_signals", task.action_space is not None),
        ):
            if (given := getattr(task, key)) is not None or is_own:
                roles = declared.get("roles")
                declared[key] = given if roles is None else dict.fromkeys(roles, given)
        return declared

    def warn_of_unused(self, options: Options) -> None:
        """The class may read any option."""

    def draw_start(self, copy: int, start: Start) -> None:
        self.episodes.options[copy] = deepcopy(self.episodes.options[copy])
        self.failed[copy] = self.succeeded[copy] = False
        world = self._worlds[copy]
        world.entries.start = start
        self.tasks[copy].reset(world)
        world.entries.start = None

    def command(self, copies: np.ndarray, actions: Any) -> None:
        for copy, action in zip(copies.tolist(), actions, strict=True):
            # For rewards of the action, in case the class's own act() does not call ours.
            for name, agent in self.agents.items():
                if not isinstance(own := action[name] if name else action, Mapping | tuple):
                    agent.actions.note(np.array([copy]), np.ravel(own)[None])
            self.tasks[copy].act(self._worlds[copy], action)

    def judge(self, copies: np.ndarray) -> None:
        for copy in copies.tolist():
            entries = self._worlds[copy].entries
            entries.failed, entries.succeeded = bool(self.failed[copy]), bool(self.succeeded[copy])
            self.failed[copy] = self.succeeded[copy] = False
            self.failed[copy] = bool(self._call(copy, "failure"))
            self.succeeded[copy] = bool(self._call(copy, "success")) and not self.failed[copy]
            reward = self._call(copy, "reward")
            if self.spec.roles and isinstance(reward, Mapping):
                reward = {**dict.fromkeys(self.agents, 0.0), **reward}
            for name, own in self._by_agent(reward, "reward").items():
                try:
                    self.rewards[name][copy] = own
                except (TypeError, ValueError):
                    raise TaskError(f"reward(): expected a number, got {own!r:.200}.") from None

    def observe(self) -> dict[str, Any]:
        # Histories and delays must see every step, whether or not the class asks in it.
        self._worlds[0].entries.observations()
        for copy in self.episodes.moved.tolist():
            for name, own in self._by_agent(self._call(copy, "observe"), "observe").items():
                self._observations[name][copy] = own
        return {name: list(own) for name, own in self._observations.items()}

    def stats(self, copy: int) -> dict[str, float]:
        stats = super().stats(copy)
        for name, ended in (("success", self.succeeded), ("failure", self.failed)):
            if self.tasks[copy].overrides(name):
                stats[name] = float(ended[copy])
        return {**stats, **self._call(copy, "stats")}

    def _call(self, copy: int, method: str) -> Any:
        task = self.tasks[copy]
        if (value := getattr(task, method)(self._worlds[copy])) is None:
            raise TaskError(f"{type(task).__name__}.{method} returned None. Is a return missing?")
        return value

    def _by_agent(self, value: Any, method: str) -> Mapping[str, Any]:
        if not self.spec.roles:
            return {"": value}
        if not isinstance(value, Mapping) or set(value) != set(self.agents):
            raise TaskError(f"{method}() must return a dict with the keys {list(self.agents)}.")
        return value


def _space_of(value: Any) -> spaces.Space:
    if isinstance(value, Mapping):
        return spaces.Dict({key: _space_of(own) for key, own in value.items()})
    try:
        array = np.asarray(value)
        array.astype(np.float32)
    except (TypeError, ValueError):
        raise TaskError(
            f"observe(): expected numbers, an array or a dict of those, got {value!r:.200}. "
            "Join arrays with numpy.concatenate, or give the Task an observation_space."
        ) from None
    if array.dtype == np.uint8:
        return spaces.Box(0, 255, array.shape, np.uint8)
    return spaces.Box(-math.inf, math.inf, array.shape, np.float32)
