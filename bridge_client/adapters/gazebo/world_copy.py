"""One copy of the world with its task: what an episode is played on."""

import math
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from bridge_client.adapters.gazebo.prepared_world import PreparedWorld
from bridge_client.adapters.gazebo.simulation.entities import Entities
from bridge_client.adapters.gazebo.simulation.motors import Motors
from bridge_client.adapters.gazebo.simulation.sensors import Feed
from bridge_client.adapters.gazebo.simulation.world import World
from bridge_client.adapters.gazebo.tasks import signals
from bridge_client.adapters.gazebo.tasks.rules import Rules
from bridge_client.adapters.gazebo.tasks.task import Task
from bridge_client.adapters.gazebo.tasks.terms import VECTOR
from bridge_client.errors import TaskError
from bridge_client.tasks.terms import warn_of_unused


class Outcome(NamedTuple):
    """What a step has led to."""

    observation: Any
    reward: Any
    terminated: bool
    stats: dict[str, float] | None  # only at the episode's end


class Memory:
    """What a copy takes from one episode to the next, even into a new process."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.warned: set[str] = set()
        self.forget_seed()

    def seed(self, seed: int | None) -> None:
        """With None, the generators go on."""
        if seed is not None:
            self.random, self.noise = np.random.default_rng(seed), np.random.default_rng([seed, 1])

    def forget_seed(self) -> None:
        self.random, self.noise = np.random.default_rng(), np.random.default_rng()

    def gazebo_seed(self) -> int:
        return int(self.noise.integers(2**31))


class WorldCopy:
    """`reset` or `act` comes before a step of physics, and `measure` after it."""

    def __init__(
        self, prepared: PreparedWorld, entities: Entities, feeds: dict[str, Feed], memory: Memory
    ) -> None:
        self.rules = Rules(prepared.task)
        self.motors = Motors(entities, prepared.plan.driven, prepared.plan.held)
        self.world = World(entities, self.motors, feeds, self.rules.points)
        self.task = memory.task
        self.task.bind_rules(self.rules)
        self.entities, self.feeds, self.memory = entities, feeds, memory
        self._noisy = [feed for feed in feeds.values() if feed.spec.noise]
        self._step_s = prepared.tick_s * prepared.ticks
        self.resetting = False
        self.observation: Any = None
        self.reward: Any = 0.0
        self.terminated = self.done = False

    def reset(self, options: Mapping[str, Any]) -> None:
        world = self.world
        world.random = self.memory.random
        if type(self.task) is Task:
            warn_of_unused(
                options, self.rules.options, self.memory.warned, '<option name="{name}">'
            )
        world.options = deepcopy({**self.rules.options, **options})
        world.steps = 0
        world.succeeded = world.failed = False
        world.refresh(resetting=True)
        self.motors.release()
        self.task.reset(world)
        self.resetting = True

    def act(self, action: Any) -> None:
        # For <reward action>, in case the Task's own act() does not call ours.
        for name, agent in self.rules.agents.items():
            own = action[name] if self.rules.has_agents else action
            if not isinstance(own, Mapping | tuple):
                agent.action = np.ravel(own).tolist()
        self.task.act(self.world, action)

    def measure(self) -> None:
        world, task = self.world, self.task
        world.refresh()
        for feed in self._noisy:
            if self.resetting:
                feed.restart_noise(self.memory.noise, self._step_s)
            feed.add_noise(self.entities.simulator.gz.math)
        if self.resetting:
            self.resetting = self.terminated = self.done = False
            self.rules.begin(world)
            self.reward = 0.0
        else:
            world.steps += 1
            self.rules.measure(world)
            world.failed = bool(_returned(task.failure(world), task, "failure"))
            world.succeeded = bool(_returned(task.success(world), task, "success"))
            world.succeeded &= not world.failed
            self.reward = _returned(task.reward(world), task, "reward")
            self.terminated = world.failed or world.succeeded
            self.done = self.terminated or world.steps >= self.rules.horizon
        self.observation = _returned(task.observe(world), task, "observe")

    def outcome(self) -> Outcome:
        """To be called once after `measure`."""
        if not self.done:
            return Outcome(self.observation, self.reward, False, None)
        stats = self.stats()
        self.motors.release()
        return Outcome(self.observation, self.reward, self.terminated, stats)

    def random_actions(self) -> Iterator[Any]:
        """The same ones at each call."""
        by_agent = deepcopy(self.action_spaces())
        for space in by_agent.values():
            space.seed(0)
        while True:
            sampled = {name: space.sample() for name, space in by_agent.items()}
            yield sampled if self.rules.has_agents else sampled[""]

    def stats(self) -> dict[str, float]:
        stats = {}
        if self.rules.successes or type(self.task).success is not Task.success:
            stats["success"] = float(self.world.succeeded)
        if self.rules.failures or type(self.task).failure is not Task.failure:
            stats["failure"] = float(self.world.failed)
        return {**stats, **_returned(self.task.stats(self.world), self.task, "stats")}

    def action_spaces(self) -> dict[str, spaces.Space[Any]]:
        """By agent; the only agent is called ""."""
        declared = {
            name: agent.action_space(self.world) for name, agent in self.rules.agents.items()
        }
        own = self.task.action_space
        return {name: space if own is None else own for name, space in declared.items()}

    def observation_spaces(self) -> dict[str, spaces.Space[Any]]:
        seen = self.observation if self.rules.has_agents else {"": self.observation}
        names = list(self.rules.agents)
        if not isinstance(seen, Mapping) or set(seen) != set(names):
            raise TaskError(f"observe() must return a dict with the keys {names}.")
        if self.task.observation_space is not None:
            return dict.fromkeys(seen, self.task.observation_space)
        # What a Task makes of a depth image is its own affair; the SDF's are bounded.
        declared = type(self.task).observe is Task.observe
        return {
            name: _space_of(seen[name], agent.depth_limits(self.world) if declared else {})
            for name, agent in self.rules.agents.items()
        }

    def signals_of(self, role: str) -> tuple[Any, Any]:
        """Those of its observation and its action. The only agent's role is ""."""
        task, world = self.task, self.world
        agents = [agent for agent in self.rules.agents.values() if agent.role == role]
        observed, commanded = task.observation_signals, task.action_signals
        if (
            observed is None
            and task.observation_space is None
            and type(task).observe is Task.observe
        ):
            observed = signals.shared([signals.observed(own.observes, world) for own in agents])
            if isinstance(agents[0].observe(world), Mapping):
                observed = {VECTOR: observed} if observed else None
        if commanded is None and task.action_space is None:
            commanded = signals.shared([signals.commanded(own.acts, world) for own in agents])
        return observed, commanded


def _returned(value: Any, task: Task, method: str) -> Any:
    if value is None:
        raise TaskError(f"{type(task).__name__}.{method} returned None. Is a return missing?")
    return value


def _space_of(
    value: Any, depth_limits: Mapping[str, float], high: float = math.inf
) -> spaces.Space:
    if isinstance(value, Mapping):
        limit = depth_limits.get
        return spaces.Dict({k: _space_of(v, {}, limit(k, math.inf)) for k, v in value.items()})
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
    return spaces.Box(0 if high < math.inf else -math.inf, high, array.shape, np.float32)
