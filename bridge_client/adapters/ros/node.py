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
from rclpy.callback_groups import CallbackGroup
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
# `ros2 topic echo` and `ros2 bag record` subscribe to commands, and carry none out.
_TOOLS = ("_ros2cli", "rosbag2_recorder")
_DISCOVERY_S, _ANSWER_S = 1.0, 5.0
_TICK_S = 0.02
# A tick's messages must fit, or a fast publisher would crowd out a slow one on its topic.
_DEPTH = 100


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


class _Polled(CallbackGroup):
    """Hides subscriptions from the executor, which takes half a millisecond for each message."""

    def can_execute(self, entity: Any) -> bool:
        return False


class RosNode:
    def __init__(self) -> None:
        self._node = rclpy.create_node(NAME)
        self._clock = self._node.get_clock()
        self.uses_sim_time: bool = self._node.get_parameter("use_sim_time").value
        self._clients: dict[str, Any] = {}
        #: Hears what a callback has raised.
        self.on_error: Callable[[str], None] = lambda reason: None
        #: Called at each tick, which is in wall time.
        self.on_tick: Callable[[], None] = lambda: None
        self._streams: list[tuple[Any, Callable[[list[Any]], None]]] = []
        self._polled, self._taking = _Polled(), threading.Lock()
        self._node.create_timer(_TICK_S, self._tick, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)
        self._closing = False
        self._thread = threading.Thread(target=self._spin, name="ros", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._thread.join()  # at the next tick
        self._executor.shutdown()
        self._node.destroy_node()

    def now(self) -> float:
        """For pacing and ages. Unlike the stamps' wall clock, it is never set back."""
        return self.stamp_time() if self.uses_sim_time else time.monotonic()

    def stamp_time(self) -> float:
        return self._clock.now().nanoseconds / 1e9

    def stamp(self) -> Any:
        return self._clock.now().to_msg()

    def resolve(self, name: str, *, service: bool = False) -> str:
        """With the node's namespace and remappings."""
        resolve = self._node.resolve_service_name if service else self._node.resolve_topic_name
        try:
            return resolve(name)
        except (RuntimeError, NameValidationException):
            raise TaskError(
                f'"{name}" is not a name in ROS. Use letters, digits, _ and /, as in arm/state.'
            ) from None

    def subscribe(self, kind: str, topic: str, callback: Callable[[list[Any]], None]) -> None:
        """For a stream, whose messages the callback gets from `take_messages`, oldest first.

        Best effort hears every publisher, and never waits for an old message.
        """
        subscription = self._node.create_subscription(
            interface(kind),
            topic,
            lambda message: None,
            qos.QoSProfile(depth=_DEPTH, reliability=_BEST_EFFORT),
            callback_group=self._polled,
            qos_overriding_options=QoSOverridingOptions.with_default_policies(),
        )
        self._streams.append((subscription, callback))

    def take_messages(self) -> None:
        """The node's thread does this at each tick. Call it to have the very latest."""
        with self._taking:
            for subscription, callback in self._streams:
                messages: list[Any] = []
                with subscription.handle:
                    take = subscription.handle.take_message
                    while len(messages) < _DEPTH and (taken := take(subscription.msg_type, False)):
                        messages.append(taken[0])
                if messages:
                    callback(messages)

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
        found = self._of_others(self._node.get_subscriptions_info_by_topic(topic))
        return [each for each in found if not each.node_name.startswith(_TOOLS)]

    def namesakes(self, topic: str) -> int:
        """How many publishers there have this node's name. ROS lets several nodes have the same."""
        return sum(map(self._has_own_name, self._node.get_publishers_info_by_topic(topic)))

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
        return [each for each in endpoints if not self._has_own_name(each)]

    def _has_own_name(self, endpoint: Any) -> bool:
        return full_name(endpoint) == self._node.get_fully_qualified_name()

    def _tick(self) -> None:
        self.take_messages()
        self.on_tick()

    def _spin(self) -> None:
        while not self._closing:
            try:
                self._executor.spin_once()
            except Exception as error:
                self.on_error(f"A ROS callback failed: {error!r}.")


def full_name(endpoint: Any) -> str:
    """That of a publisher's or a subscriber's node."""
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"
