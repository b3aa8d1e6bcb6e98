"""Copies that each have a Gazebo in a process of their own, or a new one for each episode."""

import collections
import functools
import multiprocessing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np

from bridge_client.adapters.gazebo.backend import Backend
from bridge_client.adapters.gazebo.prepared_world import PreparedWorld, Reset
from bridge_client.adapters.gazebo.tasks.rules import Rules
from bridge_client.adapters.gazebo.workers import Worker
from bridge_client.adapters.gazebo.world_copy import Outcome
from bridge_client.errors import TaskError

_SPARES = 8  # idle processes, enough for each to be ready by its turn


@dataclass(frozen=True)
class _Report:
    outcome: Outcome
    frame: np.ndarray | None


class _Host:
    """The worker's side."""

    def __init__(self, prepared: PreparedWorld) -> None:
        self._prepared = prepared
        self._backend: Backend

    def trial(self) -> dict[str, Any]:
        self._backend = Backend.load(self._prepared)
        return self._backend.trial_step()

    def load(self, pickled: bytes, seed: int | None, options: Mapping[str, Any]) -> _Report:
        memory = cloudpickle.loads(pickled)
        memory.seed(seed)
        self._backend = Backend(self._prepared, [memory], lambda copy: copy.reset(options))
        self._backend.copies[0].action_spaces()
        self._backend.copies[0].measure()
        return self._report()

    def reset(self, seed: int | None, options: Mapping[str, Any]) -> _Report:
        self._backend.reset(0, seed, options)
        self._backend.advance([0])
        return self._report()

    def act(self, action: Any) -> _Report:
        self._backend.act(0, action)
        self._backend.advance([0])
        return self._report()

    def memory(self) -> bytes:
        memory = self._backend.copies[0].memory
        try:
            return cloudpickle.dumps(memory)
        except Exception as error:  # whatever the user's own __reduce__ may raise
            raise TaskError(
                f"each episode of this world needs a new process, and {type(memory.task).__name__} "
                f"cannot move there: {error}. Keep such objects in its module, not in its instance."
            ) from None

    def _report(self) -> _Report:
        frame = None if self._prepared.camera is None else self._backend.frame()
        return _Report(self._backend.outcome(0), frame)


class SeparateCopies:
    """Stands in for a `Backend`. The copies that play simulate at the same time."""

    def __init__(self, prepared: PreparedWorld) -> None:
        self.count, self.rules = prepared.count, Rules(prepared.task)
        # Forked from a process that has done the imports, and has no threads.
        multiprocessing.set_forkserver_preload([__name__, "gz.sim", "gz.transport"])
        self._prepared = prepared
        spares = _SPARES if prepared.plan.reset is Reset.NEW_PROCESS else 0
        self._spares = collections.deque(Worker("forkserver") for _ in range(spares))
        self._workers = [self._start(index) for index in range(self.count)]
        self._calls: dict[int, tuple[Any, ...]] = {}
        self._reports: dict[int, _Report] = {}

    def trial_step(self) -> dict[str, Any]:
        for worker in self._workers:
            worker.send("trial")
        for worker in self._workers:
            spaces = worker.receive()
        return spaces

    def reset(self, index: int, seed: int | None, options: Mapping[str, Any]) -> None:
        if self._prepared.plan.reset is not Reset.NEW_PROCESS:
            self._calls[index] = "reset", seed, dict(options)
            return
        if self._calls.get(index, ("",))[0] == "load":  # aborted before it began
            memory = self._calls[index][1]
        else:
            memory = self._workers[index].call("memory")
            self._workers[index].close()
            self._workers[index] = self._start(index)
        self._calls[index] = "load", memory, seed, dict(options)

    def act(self, index: int, action: Any) -> None:
        self._calls[index] = "act", action

    def advance(self, playing: Sequence[int]) -> None:
        for index in playing:
            self._workers[index].send(*self._calls.pop(index))
        for index in playing:
            self._reports[index] = self._workers[index].receive()

    def outcome(self, index: int) -> Outcome:
        return self._reports[index].outcome

    def frame(self) -> np.ndarray:
        frame = self._reports[0].frame
        assert frame is not None
        return frame

    def _start(self, index: int) -> Worker:
        prepared = replace(self._prepared, camera=None) if index else self._prepared
        self._spares.append(Worker("forkserver"))
        worker = self._spares.popleft()
        worker.hold(functools.partial(_Host, prepared), viewed=index == 0)
        return worker
