"""A server's runners: what they have been told, how they are, and which of them takes a client."""

import atexit
import logging
import math
import threading
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import ray

from bridge_client.transport.channel import FilePath
from bridge_server.errors import ConfigError
from bridge_server.hub.admission import Unready
from bridge_server.rllib.remote.link import Link
from bridge_server.rllib.remote.orders import Briefing, Orders, Report, seal
from bridge_server.rllib.setup import cluster
from bridge_server.rllib.setup.binding import admit
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.setup.learner_group import learner_cpus
from bridge_server.transport.listener import Listener

if TYPE_CHECKING:
    from bridge_server.rllib.remote.pool import Pool

logger = logging.getLogger(__name__)

# A runner with no work reports this often.
_HEARTBEAT_S = 0.5
# Otherwise the first runner to start would get every simulator that has been waiting.
_MUSTER_S = 30.0
# A client counts toward its runner's load for this long before it shows up there.
_ON_THE_WAY_S = 5.0
_OVERDUE_S = 10.0


@dataclass
class _Post:
    """What is known of one runner, for as long as it lives."""

    builder: bytes | None = None
    has_spaces: bool = False
    status: dict[str, Any] = field(default_factory=dict)
    # The clients whose episodes it holds, each with whether it is connected.
    clients: dict[str, bool] = field(default_factory=dict)
    # When each of the clients that it has not yet reported was sent there.
    expected: dict[str, float] = field(default_factory=dict)

    def load(self) -> int:
        return sum(self.clients.values()) + len(self.expected)

    def holds(self, client_id: str) -> bool:
        return client_id in self.clients or client_id in self.expected

    def expect(self, client_id: str) -> None:
        if not self.clients.get(client_id):
            self.expected[client_id] = time.monotonic()

    def update(self, status: dict[str, Any], clients: dict[str, bool]) -> None:
        self.status, self.clients = status, clients
        since = time.monotonic() - _ON_THE_WAY_S
        self.expected = {
            client: at
            for client, at in self.expected.items()
            if at > since and not clients.get(client)
        }


class Fleet:
    """Starts the runners at once: theirs may be the simulator whose hello brings the spaces.

    Except for the constructor, `start` and `close`, callers hold the hub's lock.
    """

    def __init__(
        self,
        listener: Listener,
        builder: ConfigBuilder,
        seed: list[int] | None,
        record: FilePath | None,
    ) -> None:
        if not builder.spec.runners:
            raise ConfigError(
                f"--runners: {builder.name} must sample and learn in one process. Leave it out, "
                "and add simulators with --num-sims."
            )
        self.hub = listener.hub
        self.pool: Pool | None = None
        self.size = listener.plan.count
        self.links = [Link(self, index) for index in range(self.size)]
        self.actor_options: dict[str, Any] = {}
        self._listener, self._seed, self._record = listener, seed, record
        self._posts: dict[Link, _Post] = {}
        self._mustered_at = math.inf
        self._node = ""
        self.set_builder(builder)
        listener.entrust(self.close)

    def start(self) -> None:
        cluster.reach_ray(self._listener.plan.ray_address, learner_cpus(self._builder.config))
        self._node = ray.get_runtime_context().get_node_id()
        self.actor_options = {
            # A Ray of our own has one machine to offer, however many runners are asked for.
            "num_cpus": 0 if cluster.is_own() else 1,
            "scheduling_strategy": "SPREAD",
            "max_concurrency": 3,  # Orders, their recall, and the end.
            "enable_task_events": False,  # Ray would keep a record of every call.
        }
        # After Ray's own hook, so that it runs first.
        atexit.register(self.close, False)
        for link in self.links:
            link.start()

    def close(self, finished: bool) -> None:
        atexit.unregister(self.close)
        with self.hub.lock:
            links, self.links = self.links, []
        for link, closed in [(link, link.begin_closing(finished)) for link in links]:
            link.finish_closing(closed)

    def set_builder(self, builder: ConfigBuilder) -> None:
        try:
            self._builder, self._sealed_builder = builder, seal(builder)
        except Exception as error:  # Whatever the user's own objects raise.
            raise ConfigError(
                f"--runners: the config is sent to each runner, and cannot be pickled: {error}."
            ) from None

    def redirect(self, client_id: str) -> str:
        """The least loaded runner, unless one may still hold this client's episodes."""
        addresses = {link: link.whereabouts and link.whereabouts.redirect for link in self.links}
        ready = [link for link in self.links if addresses[link]]
        home = next((link for link in ready if self._posts[link].holds(client_id)), None)
        if home is None:
            if not ready or time.monotonic() < self._mustered_at:
                raise Unready(self._why_unready())
            home = min(ready, key=lambda k: (k.silent_s() > _OVERDUE_S, self._posts[k].load()))
        self._posts[home].expect(client_id)
        return addresses[home] or ""

    def up(self) -> list[Link]:
        return list(self._posts)

    def status_of(self, link: Link) -> dict[str, Any]:
        return self._posts[link].status if link in self._posts else {}

    def simulators(self) -> list[dict[str, Any]]:
        return [
            simulator | {"runner": link.index}
            for link in self.links
            for simulator in self.status_of(link).get("simulators", ())
        ]

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "index": link.index,
                **{
                    name: getattr(link.whereabouts, name, None)
                    for name in ("address", "node", "pid")
                },
                "clients": len(self.status_of(link).get("simulators", ())),
                "restarts": link.restarts,
                "time_s": self.status_of(link).get("time_s", {}),
            }
            for link in self.links
        ]

    def notes(self) -> list[str]:
        return [
            f"Runner {link.index} has not answered for {link.silent_s():.0f} s."
            if link.whereabouts
            else f"Runner {link.index} is starting."
            for link in self.links
            if link.whereabouts is None or link.silent_s() > _OVERDUE_S
        ]

    def briefing(self, link: Link) -> Briefing:
        seed = self._seed and [*self._seed, link.index + 1, link.restarts]
        plan = self._listener.plan
        return Briefing(link.index, plan, self._node, self._sealed_builder, seed, self._record)

    def welcome(self, link: Link) -> None:
        assert link.whereabouts is not None
        self._posts[link] = _Post()
        self._mustered_at = min(self._mustered_at, time.monotonic() + _MUSTER_S)
        if len(self._posts) == len(self.links):
            self._mustered_at = 0.0
        _, address, node, pid = link.whereabouts
        logger.info("Runner %d is at %s, as process %d on %s.", link.index, address, pid, node)

    def await_orders(self, link: Link, closing: threading.Event) -> Orders:
        post = self._posts[link]

        def is_due() -> bool:
            return (
                closing.is_set()
                or post.builder is not self._sealed_builder
                or (self.hub.declaration is not None and not post.has_spaces)
                or (self.pool is not None and self.pool.has_work(link))
            )

        self.hub.lock.wait_for(is_due, _HEARTBEAT_S)
        orders = Orders()
        if post.builder is not self._sealed_builder:
            orders.builder = post.builder = self._sealed_builder
        if self.hub.declaration is not None and not post.has_spaces:
            orders.declaration, post.has_spaces = self.hub.declaration, True
        if self.pool is not None:
            self.pool.instruct(link, orders)
        return orders

    def absorb(self, link: Link, orders: Orders, report: Report) -> None:
        for name, level, text in report.log:
            logging.getLogger(name).log(level, "runner %d | %s", link.index, text)
        if report.declaration is not None and self.hub.declaration is None:
            admit(self.hub, self._builder, report.declaration)
            self.hub.declaration = report.declaration
        if report.status is not None:
            self._posts[link].update(report.status, report.clients)
        if self.pool is not None:
            self.pool.absorb(link, orders, report)
        self.hub.lock.notify_all()

    def bury(self, link: Link) -> str:
        """Forgets a runner, and returns a sentence on the steps that went with it."""
        losses = "" if self.pool is None else self.pool.bury(link)
        self._posts.pop(link, None)
        self.hub.lock.notify_all()
        return losses

    def _why_unready(self) -> str:
        if self._posts and len(self._posts) == len(self.links):
            return (
                "every runner is on another node, and listens on loopback there. Give the server "
                "a --listen address that other machines can reach"
            )
        return "its runners are starting"
