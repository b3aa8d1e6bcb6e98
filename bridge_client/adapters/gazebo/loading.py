"""Loads a prepared world, with its task."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from bridge_client.adapters.gazebo.backend import GazeboBackend
from bridge_client.adapters.gazebo.prepared_world import PreparedWorld
from bridge_client.adapters.gazebo.running_world import RunningWorld
from bridge_client.adapters.gazebo.task_class.env import TaskClassEnv
from bridge_client.adapters.gazebo.world_copy import noise_generator
from bridge_client.tasks.env import TaskEnv
from bridge_client.tasks.ranges import Options


class Memory(NamedTuple):
    """What a lone copy takes to its next episode, in a new process."""

    tasks: Sequence[Any]
    generators: tuple[np.random.Generator, ...]
    warned: set[str]


class Loaded:
    """Its env's first `step` gives each copy's start."""

    env: TaskEnv
    backend: GazeboBackend

    def __init__(
        self,
        prepared: PreparedWorld,
        tasks: Sequence[Any],
        seed: int | None = 0,
        options: Options | None = None,
        memory: Memory | None = None,
    ) -> None:
        """`tasks` has an instance of the task's class for each copy, or is empty."""
        self._tasks = tasks

        def begin(running: RunningWorld) -> None:
            _check_shared(running)
            self.backend = backend = GazeboBackend(running)
            spec = prepared.spec
            self.env = env = TaskClassEnv(spec, backend, tasks) if tasks else TaskEnv(spec, backend)
            for name, node in spec.named("point").items():
                if name in running.copies[0].entities.bodies:
                    raise node.error(f'the name "{name}" is taken by a model.')
                env.quantities.bodies.position(name)
            if memory is not None:
                env.episodes.random[0], env.episodes.noise[0], _ = memory.generators
                env.warned = memory.warned
            for copy in range(env.count):
                env.reset(copy, seed, options)

        noise = memory.generators[-1] if memory and seed is None else noise_generator(seed)
        RunningWorld(prepared, begin, noise)

    def memory(self) -> Memory:
        episodes = self.env.episodes
        generators = episodes.random[0], episodes.noise[0], self.backend.copies[0].noise
        return Memory(self._tasks, generators, self.env.warned)

    def trial_step(self) -> dict[str, Any]:
        """Plays a step, so that faults show before the server is dialled.

        Returns the arguments of `connect`.
        """
        env = self.env
        env.step()
        declared = env.declaration()
        env.act(range(env.count), [next(self.random_actions()) for _ in range(env.count)])
        env.step()
        for index, copy in enumerate(self.backend.copies):
            env.stats(index)
            copy.noise = noise_generator(None)
            env.episodes.random[index] = np.random.default_rng()
            env.episodes.noise[index] = np.random.default_rng()
        return declared

    def random_actions(self) -> Iterator[Any]:
        """The same ones at each call."""
        own = self._tasks[0].action_space if self._tasks else None
        by_agent = {
            name: deepcopy(agent.action_space if own is None else own)
            for name, agent in self.env.agents.items()
        }
        for space in by_agent.values():
            space.seed(0)
        while True:
            sampled = {name: space.sample() for name, space in by_agent.items()}
            yield sampled.get("", sampled)


def _check_shared(running: RunningWorld) -> None:
    prepared = running.prepared
    for copy in running.copies:
        for name in prepared.shared:
            model = copy.entities.models[name]
            model.shared = True
            if not model.static:
                raise prepared.spec.node.error(
                    f'"{name}" is shared by the copies, so it must be static: otherwise each '
                    "reset would move it under the others."
                )
