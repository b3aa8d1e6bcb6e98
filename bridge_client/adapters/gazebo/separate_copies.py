"""Copies that each have a Gazebo in a process of their own, or a new one for each episode."""

import collections
import functools
import multiprocessing
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from bridge_client.adapters.gazebo.loading import Loaded
from bridge_client.adapters.gazebo.prepared_world import PreparedWorld, Reset
from bridge_client.adapters.gazebo.workers import Worker
from bridge_client.errors import TaskError
from bridge_client.tasks.env import Outcome
from bridge_client.tasks.ranges import Options

_SPARES = 8  # idle processes, enough for each to be ready by its turn


class _Report(NamedTuple):
    outcome: Outcome
    frame: np.ndarray | None


class _Host:
    """The worker's side."""

    def __init__(self, prepared: PreparedWorld) -> None:
        self._prepared = prepared
        self._loaded: Loaded

    def trial(self) -> dict[str, Any]:
        self._loaded = Loaded(self._prepared, self._prepared.new_tasks())
        return self._loaded.trial_step()

    def load(self, pickled: bytes, seed: int | None, options: Options) -> _Report:
        memory = cloudpickle.loads(pickled)
        self._loaded = Loaded(self._prepared, memory.tasks, seed, options, memory)
        return self._step()

    def reset(self, seed: int | None, options: Options) -> _Report:
        self._loaded.env.reset(0, seed, options)
        return self._step()

    def act(self, action: Any) -> _Report:
        self._loaded.env.act([0], [action])
        return self._step()

    def memory(self) -> bytes:
        memory = self._loaded.memory()
        try:
            return cloudpickle.dumps(memory)
        except Exception as error:  # whatever the user's own __reduce__ may raise
            name = type(memory.tasks[0]).__name__
            raise TaskError(
                f"each episode of this world needs a new process, and {name} cannot move there: "
                f"{error}. Keep such objects in its module, not in its instance."
            ) from None

    def _step(self) -> _Report:
        outcome, running = self._loaded.env.step(), self._loaded.backend.running
        return _Report(outcome, None if self._prepared.camera is None else running.frame())


class SeparateCopies:
    """Stands in for a `TaskEnv`. The copies that play simulate at the same time."""

    shared_clock = True

    def __init__(self, worlds: Sequence[PreparedWorld]) -> None:
        """It takes a world for each copy."""
        self.count, self.spec, self._worlds = len(worlds), worlds[0].spec, worlds
        # Forked from a process that has done the imports, and has no threads.
        multiprocessing.set_forkserver_preload([__name__, "gz.sim", "gz.transport"])
        self._reloads = worlds[0].plan.reset is Reset.NEW_PROCESS
        spares = _SPARES if self._reloads else 0
        self._spares = collections.deque(Worker("forkserver") for _ in range(spares))
        self._workers = [self._start(index) for index in range(self.count)]
        self._calls: dict[int, tuple[Any, ...]] = {}
        self._reports: dict[int, _Report] = {}

    def trial_step(self) -> dict[str, Any]:
        for worker in self._workers:
            worker.send("trial")
        for worker in self._workers:
            declared = worker.receive()
        return declared

    def reset(self, copy: int, seed: int | None = None, options: Options | None = None) -> None:
        if not self._reloads:
            self._calls[copy] = "reset", seed, dict(options or {})
            return
        if self._calls.get(copy, ("",))[0] == "load":  # aborted before it began
            memory = self._calls[copy][1]
        else:
            memory = self._workers[copy].call("memory")
            self._workers[copy].close()
            self._workers[copy] = self._start(copy)
        self._calls[copy] = "load", memory, seed, dict(options or {})

    def act(self, copies: Sequence[int] | np.ndarray, actions: Any) -> None:
        for copy, action in zip(copies, actions, strict=True):
            self._calls[int(copy)] = "act", action

    def step(self) -> Outcome:
        playing = sorted(self._calls)
        for copy in playing:
            self._workers[copy].send(*self._calls.pop(copy))
        for copy in playing:
            self._reports[copy] = self._workers[copy].receive()
        # The rows of the other copies do not count, and any will do.
        some = next(iter(self._reports.values()))
        each = [self._reports.get(copy, some).outcome for copy in range(self.count)]
        first = each[0]
        return Outcome(
            np.array(playing, np.int64),
            {name: [own.observations[name][0] for own in each] for name in first.observations},
            {name: np.concatenate([own.rewards[name] for own in each]) for name in first.rewards},
            None if first.state is None else np.concatenate([own.state for own in each]),
            {copy: each[copy].ends[0] for copy in playing if each[copy].ends},
        )

    def frame(self) -> np.ndarray:
        frame = self._reports[0].frame
        assert frame is not None
        return frame

    def _start(self, index: int) -> Worker:
        prepared = replace(self._worlds[index], camera=None) if index else self._worlds[0]
        self._spares.append(Worker("forkserver"))
        worker = self._spares.popleft()
        worker.hold(functools.partial(_Host, prepared), viewed=index == 0)
        return worker
