"""Gazebo's server inside this process, with a system of ours that runs before each physics tick."""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bridge_client.adapters.gazebo.simulation import affinity, bindings, heap
from bridge_client.errors import TaskError

NOT_LOADED = "Gazebo could not load the world. Its own message is above."
BeforeTick = Callable[[int], None]  # takes the number of ticks still to come after this one


def _idle(ticks_left: int) -> None:
    pass


class Simulator:
    """Physics moves only inside `advance`, so what is read between two calls cannot be stale."""

    def __init__(self, world_file: Path, tick_s: float, seed: int) -> None:
        self.gz = bindings.load()
        self.tick_s = tick_s
        self.ticks = 0  # since the simulated clock was at zero
        self.ecm: Any = None  # Gazebo's entity-component manager, known from the first tick on
        self._before_tick: BeforeTick = _idle
        self._ticks_left = 0
        self._workers = affinity.Workers()
        self.seed(seed)
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        self._fixture = self.gz.sim.TestFixture(str(world_file))
        self._fixture.on_pre_update(self._pre_update)
        self._fixture.finalize()
        self._server = self._fixture.server()
        # Gazebo has just taken these signals over, and would only pause on them.
        for number, handler in handlers.items():
            signal.signal(number, handler)

    @property
    def time_s(self) -> float:
        return self.ticks * self.tick_s

    def begin(self, before_tick: BeforeTick) -> None:
        """Runs the first tick after a load, in which physics builds its models."""

        def build(fill_holes: Callable[[], None]) -> None:
            former = affinity.thread_ids()

            def prepare(ticks_left: int) -> None:
                # Gazebo has just started them. Its systems started their own threads at the load.
                self._workers = affinity.Workers(affinity.thread_ids() - former)
                before_tick(ticks_left)
                fill_holes()

            self.advance(1, prepare)

        heap.on_a_clean_heap(build)

    def advance(self, ticks: int, before_tick: BeforeTick = _idle) -> None:
        self._before_tick, self._ticks_left = before_tick, ticks
        with self._workers.on_this_core():
            self._server.run(True, ticks, False)
        if self.ecm is None:
            raise TaskError(NOT_LOADED)
        if self._ticks_left:
            raise TaskError("Gazebo was stopped or reset from outside, in the middle of a step.")

    def seed(self, seed: int) -> None:
        """Seeds the generator that plugins draw from, such as the wind's."""
        self.gz.math.Rand.seed(seed)

    def rewind(self, last_tick: BeforeTick, seed: int) -> None:
        """Resets the whole world: its clock, its bodies, and the state of every system."""
        self._server.reset_all()
        # The request is seen at the end of one tick, and carried out in place of the next.
        self.advance(1, last_tick)
        self.seed(seed)
        self._before_tick = _idle
        self._server.run(True, 1, False)
        self.ticks = 0

    def _pre_update(self, info: Any, ecm: Any) -> None:
        if not info.paused:
            self.ecm = ecm
            self.ticks += 1
            self._ticks_left -= 1
            self._before_tick(self._ticks_left)
