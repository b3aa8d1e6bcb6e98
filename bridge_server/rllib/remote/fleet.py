"""A server's runners: what they have been told, how they are, and which of them takes a client."""

import atexit
import itertools
import logging
import math
import threading
import time
from collections.abc import Iterator
from typing import Any, Protocol

import ray
from ray import cloudpickle

from bridge_server.errors import ConfigError
from bridge_server.hub.admission import Unready
from bridge_server.recording.directory import File
from bridge_server.recording.recorder import Recorder
from bridge_server.rllib.remote.link import Closing, Link, Lost, RunnerFailed, RunnerState
from bridge_server.rllib.remote.orders import Location, Orders, Report, RunnerSetup
from bridge_server.rllib.setup import cluster
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.setup.learner_group import learner_cpus
from bridge_server.transport.listener import Listener

logger = logging.getLogger(__name__)

# A runner with no work reports this often.
_HEARTBEAT_S = 0.5
# Otherwise the first runner to start would get every simulator that has been waiting.
_ALL_UP_S = 30.0
_OVERDUE_S = 10.0
_MOST_FAILED_STARTS = 4


class Work(Protocol):
    """What the runners are to do, and what becomes of their reports."""

    def has_work(self, link: Link) -> bool: ...

    def instruct(self, link: Link, orders: Orders) -> None: ...

    def absorb(self, link: Link, orders: Orders, report: Report) -> None: ...

    def drop_steps(self, link: Link) -> str:
        """Drops the steps that went with a lost runner, and returns a sentence on them."""


class Fleet:
    """Starts the runners at once: theirs may be the simulator whose hello brings the spaces.

    A thread for each runner talks to it, and replaces it when it dies. These threads are part of
    the hub's consumer and take its lock, which callers hold except for `start` and `close`.
    """

    def __init__(
        self,
        listener: Listener,
        builder: ConfigBuilder,
        seed: list[int] | None,
        recorder: Recorder | None,
    ) -> None:
        if not builder.spec.runners:
            raise ConfigError(
                f"--runners: {builder.name} must sample and learn in one process. Leave it out, "
                "and add simulators with --num-sims."
            )
        # None until the algorithm is built.
        self.work: Work | None = None
        self.size = listener.plan.count
        self._links = {
            link: threading.Thread(None, self._keep, f"runner-{link.index}", [link], daemon=True)
            for link in map(Link, range(self.size))
        }
        self._listener, self._hub, self._seed = listener, listener.hub, seed
        self._recorder = recorder
        self._all_up_at = math.inf
        self._node = ""
        self._actor_options: dict[str, Any] = {}
        self.set_builder(builder)
        listener.close_with(self.close)

    def start(self) -> None:
        cluster.reach_ray(self._listener.plan.ray_address, learner_cpus(self._builder.config))
        self._node = ray.get_runtime_context().get_node_id()
        self._actor_options = {
            # A Ray of our own has one machine to offer, however many runners are asked for.
            "num_cpus": 0 if cluster.is_own() else 1,
            "scheduling_strategy": "SPREAD",
            "max_concurrency": 3,  # Orders, their recall, and the end.
            "enable_task_events": False,  # Ray would keep a record of every call.
        }
        # After Ray's own hook, so that it runs first.
        atexit.register(self.close, False)
        for thread in self._links.values():
            thread.start()

    def close(self, finished: bool) -> None:
        atexit.unregister(self.close)
        with self._hub.lock:
            links, self._links = self._links, {}
            closing = {link: link.begin_closing(finished) for link in links}
            self._hub.wake()
        for link, thread in links.items():
            self._record(link.finish_closing(closing[link], thread))
        if self._recorder is not None:
            self._recorder.close()

    def set_builder(self, builder: ConfigBuilder) -> None:
        try:
            self._builder, self._pickled_builder = builder, cloudpickle.dumps(builder)
        except Exception as error:  # Whatever the user's own objects raise.
            raise ConfigError(
                f"--runners: the config is sent to each runner, and cannot be pickled: {error}."
            ) from None

    def redirect(self, client_id: str) -> str:
        """The least loaded runner, unless one may still hold this client's episodes."""
        ready = {
            link: location.redirect
            for link in self._links
            if (location := link.state.location) and location.redirect
        }
        home = next((link for link in ready if link.state.holds(client_id)), None)
        if home is None:
            if not ready or time.monotonic() < self._all_up_at:
                raise Unready(self._why_unready())
            home = min(ready, key=lambda link: (link.silent_s() > _OVERDUE_S, link.state.load()))
        home.state.expect(client_id)
        return ready[home]

    def up(self) -> list[Link]:
        return [link for link in self._links if link.state.location]

    def simulators(self) -> list[dict[str, Any]]:
        return [
            simulator | {"runner": link.index}
            for link in self._links
            for simulator in link.state.simulators
        ]

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "index": link.index,
                **{n: getattr(link.state.location, n, None) for n in ("address", "node", "pid")},
                "clients": len(link.state.simulators),
                "restarts": link.restarts,
                "time_s": link.state.time_s,
            }
            for link in self._links
        ]

    def notes(self) -> list[str]:
        return [
            f"Runner {link.index} has not answered for {link.silent_s():.0f} s."
            if link.state.location
            else f"Runner {link.index} is starting."
            for link in self._links
            if link.state.location is None or link.silent_s() > _OVERDUE_S
        ]

    def _keep(self, link: Link) -> None:
        failed_starts = 0
        try:
            while True:
                worked = False
                try:
                    for serial, report in enumerate(self._reports(link), 1):
                        worked |= bool(report.rollout.env_steps) or serial > 100
                except Lost as loss:
                    failed_starts = 0 if worked else failed_starts + 1
                    self._note_loss(link, str(loss), failed_starts)
                if link.closing.wait(2**failed_starts - 1):
                    return
        except Closing:
            pass
        except Exception as error:
            self._hub.fail(error)

    def _reports(self, link: Link) -> Iterator[Report]:
        """Starts a runner, and gives it orders until it is lost."""
        seed = self._seed and [*self._seed, link.index + 1, link.restarts]
        plan = self._listener.plan
        records = self._recorder is not None
        setup = RunnerSetup(link.index, plan, self._node, self._pickled_builder, seed, records)
        location = link.open(self._actor_options, setup)
        with self._hub.lock:
            self._note_start(link, location)
        for serial in itertools.count(1):
            with self._hub.lock:
                orders = link.pending = self._await_orders(link)
                orders.serial, link.pending_since = serial, time.monotonic()
            report = link.exchange(orders)
            self._record(report.recorded)
            with self._hub.lock:
                link.pending = None
                self._absorb(link, orders, report)
            yield report

    def _record(self, files: list[File]) -> None:
        for file in files:
            assert self._recorder is not None
            self._recorder.add(file)

    def _note_start(self, link: Link, location: Location) -> None:
        link.state.location = location
        self._all_up_at = min(self._all_up_at, time.monotonic() + _ALL_UP_S)
        if len(self.up()) == self.size:
            self._all_up_at = 0.0
        _, address, node, pid = location
        logger.info("Runner %d is at %s, as process %d on %s.", link.index, address, pid, node)

    def _await_orders(self, link: Link) -> Orders:
        state = link.state

        def is_due() -> bool:
            return (
                link.closing.is_set()
                or state.builder is not self._pickled_builder
                or (self._hub.declaration is not None and not state.has_spaces)
                or (self.work is not None and self.work.has_work(link))
            )

        self._hub.lock.wait_for(is_due, _HEARTBEAT_S)
        orders = Orders()
        if state.builder is not self._pickled_builder:
            orders.builder = state.builder = self._pickled_builder
        if self._hub.declaration is not None and not state.has_spaces:
            orders.declaration, state.has_spaces = self._hub.declaration, True
        if self.work is not None:
            self.work.instruct(link, orders)
        return orders

    def _absorb(self, link: Link, orders: Orders, report: Report) -> None:
        for name, level, text in report.log:
            logging.getLogger(name).log(level, "runner %d | %s", link.index, text)
        if report.declaration is not None and self._hub.declaration is None:
            self._hub.declare(report.declaration)
        if report.status is not None:
            link.state.update(report.status)
            self._hub.departures.merge(report.status.departures)
        if self.work is not None:
            self.work.absorb(link, orders, report)
        self._hub.wake()

    def _note_loss(self, link: Link, reason: str, failed_starts: int) -> None:
        link.kill()
        with self._hub.lock:
            losses = "" if self.work is None else self.work.drop_steps(link)
            link.state, link.pending = RunnerState(), None
            link.restarts += 1
            self._hub.wake()
        if failed_starts >= _MOST_FAILED_STARTS:
            raise RunnerFailed(
                f"Runner {link.index} was lost {failed_starts} times in a row before it had "
                f"served a step. The last time: {reason}."
            )
        logger.warning("Runner %d was lost (%s). %sStarting another.", link.index, reason, losses)

    def _why_unready(self) -> str:
        if len(self.up()) == self.size:
            return (
                "every runner is on another node, and listens on loopback there. Give the server "
                "a --listen address that other machines can reach"
            )
        return "its runners are starting"
