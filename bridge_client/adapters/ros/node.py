"""The rclpy node, whose callbacks run on a thread of their own. It uses only Humble's API."""

import contextlib
import importlib
import importlib.util
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import rclpy
from rclpy import qos
from rclpy.clock import Clock, ClockType
from rclpy.duration import Duration
from rclpy.exceptions import NameValidationException
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.signals import SignalHandlerOptions

from bridge_client.errors import BridgeError, TaskError, listed

NAME = "bridge_client"
_RELIABLE, _BEST_EFFORT = qos.ReliabilityPolicy.RELIABLE, qos.ReliabilityPolicy.BEST_EFFORT
_LATCHED = qos.DurabilityPolicy.TRANSIENT_LOCAL
_PLUMBING = ("/parameter_events", "/rosout")
_DISCOVERY_S, _ANSWER_S = 1.0, 5.0


def interface(name: str) -> Any:
    """The class of a name such as sensor_msgs/msg/Imu."""
    package, folder, kind = name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.{folder}"), kind)
    except ImportError as error:
        raise BridgeError(f"This task needs the ROS package {package}: {error}.") from None


@contextlib.contextmanager
def running(ros_arguments: Sequence[str]) -> Iterator["RosNode"]:
    try:
        # rclpy's own handlers would shut it down before the safe command is sent.
        arguments = ["--ros-args", *ros_arguments]
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise BridgeError(f"ROS did not start: {error}") from None
    try:
        with contextlib.closing(RosNode()) as node:
            yield node
    finally:
        rclpy.shutdown()


class RosNode:
    def __init__(self) -> None:
        self._node = rclpy.create_node(NAME)
        self._clock = self._node.get_clock()
        self.uses_sim_time: bool = self._node.get_parameter("use_sim_time").value
        self._clients: dict[str, Any] = {}
        #: Hears what a callback has raised.
        self.on_error: Callable[[str], None] = lambda reason: None
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)
        self._closing = False
        self._thread = threading.Thread(target=self._spin, name="ros", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        # `spin_once` returns only when it has run a callback.
        self._node.create_guard_condition(lambda: None).trigger()
        self._thread.join()
        self._executor.shutdown()
        self._node.destroy_node()

    def now(self) -> float:
        """For pacing and ages. Unlike the stamps' wall clock, it is never set back."""
        return self.stamp_time() if self.uses_sim_time else time.monotonic()

    def stamp_time(self) -> float:
        return self._clock.now().nanoseconds / 1e9

    def stamp(self) -> Any:
        return self._clock.now().to_msg()

    def every(self, wall_s: float, callback: Callable[[], None]) -> None:
        self._node.create_timer(wall_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def resolve(self, name: str, *, service: bool = False) -> str:
        """With the node's namespace and remappings."""
        resolve = self._node.resolve_service_name if service else self._node.resolve_topic_name
        try:
            return resolve(name)
        except (RuntimeError, NameValidationException):
            raise TaskError(
                f'"{name}" is not a name in ROS. Use letters, digits, _ and /, as in arm/state.'
            ) from None

    def subscribe(self, kind: str, topic: str, callback: Callable[[Any], None]) -> None:
        """For a stream. Best effort hears every publisher, and never waits for an old message."""
        self._node.create_subscription(
            interface(kind),
            topic,
            callback,
            qos.QoSProfile(depth=10, reliability=_BEST_EFFORT),
            qos_overriding_options=QoSOverridingOptions.with_default_policies(),
        )

    def subscribe_to_state(self, kind: str, topic: str, callback: Callable[[Any], None]) -> None:
        """For a message that may be sent only once, perhaps before this node began.

        No one QoS gets that from every publisher, so the callback may hear it three times.
        """
        moved = importlib.util.find_spec("rclpy.event_handler")  # since Iron
        events = importlib.import_module(moved.name if moved else "rclpy.qos_event")
        for profile in (
            qos.QoSProfile(depth=10, reliability=_RELIABLE, durability=_LATCHED),
            qos.QoSProfile(depth=10, reliability=_RELIABLE),
            qos.QoSProfile(depth=10, reliability=_BEST_EFFORT),
        ):
            quiet = events.SubscriptionEventCallbacks(use_default_callbacks=False)
            self._node.create_subscription(
                interface(kind), topic, callback, profile, event_callbacks=quiet
            )

    def publisher(self, kind: str, topic: str) -> Any:
        """Reliable suits every subscriber. With a depth of 1, a new command replaces a late one."""
        return self._node.create_publisher(interface(kind), topic, 1)

    def flush(self, publisher: Any) -> None:
        publisher.wait_for_all_acked(Duration(seconds=1))

    def publishers(self, topic: str) -> list[Any]:
        """Those of other nodes. Each has a node_name, a node_namespace and a topic_type."""
        return self._of_others(self._node.get_publishers_info_by_topic(topic))

    def subscribers(self, topic: str) -> list[Any]:
        return self._of_others(self._node.get_subscriptions_info_by_topic(topic))

    def wrong_type(self, topic: str, kind: str) -> str:
        for other in (own.topic_type for own in self.publishers(topic) if own.topic_type != kind):
            return f"{self.resolve(topic)} carries {other}; expected {kind}."
        return ""

    def existing(self, *, published: bool) -> str:
        """A sentence that lists the topics which other nodes publish, or subscribe to."""
        find = self.publishers if published else self.subscribers
        names = [
            f"{name} ({found[0].topic_type.rpartition('/')[2]})"
            for name, _ in sorted(self._node.get_topic_names_and_types())
            if name not in _PLUMBING and (found := find(name))
        ]
        verb = "publish" if published else "subscribe to"
        if not names:
            return f"Other nodes {verb} nothing. Are they running, with the same ROS_DOMAIN_ID?"
        return f"Other nodes {verb}: {listed(names, 40)}."

    def services(self) -> dict[str, list[str]]:
        """The types of each."""
        return dict(self._node.get_service_names_and_types())

    def client(self, kind: str, service: str) -> Any:
        if service not in self._clients:
            self._clients[service] = self._node.create_client(interface(kind), service)
        return self._clients[service]

    def parameter(self, owner: str, name: str) -> Any:
        """Another node's ParameterValue, or None if it does not tell."""
        client = self.client("rcl_interfaces/srv/GetParameters", f"{owner}/get_parameters")
        if not client.wait_for_service(_DISCOVERY_S):
            return None
        answered = threading.Event()
        future = client.call_async(client.srv_type.Request(names=[name]))
        future.add_done_callback(lambda _: answered.set())
        return next(iter(future.result().values), None) if answered.wait(_ANSWER_S) else None

    def _of_others(self, endpoints: list[Any]) -> list[Any]:
        own = self._node.get_name(), self._node.get_namespace()
        return [each for each in endpoints if (each.node_name, each.node_namespace) != own]

    def _spin(self) -> None:
        while not self._closing:
            try:
                self._executor.spin_once()
            except Exception as error:
                self.on_error(f"A ROS callback failed: {error!r}.")


def full_name(endpoint: Any) -> str:
    """That of a publisher's or a subscriber's node."""
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"
