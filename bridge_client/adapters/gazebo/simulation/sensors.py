"""Receives Gazebo's sensor messages, and waits for exactly those of the step just simulated."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bridge_client.adapters.gazebo.simulation.bindings import message_class, sensor_module
from bridge_client.adapters.gazebo.simulation.noise import Noise
from bridge_client.adapters.gazebo.simulation.simulator import Simulator
from bridge_client.adapters.gazebo.world_file.edits import FENCE_IN, FENCE_OUT
from bridge_client.adapters.gazebo.world_file.sensors import SensorSpec
from bridge_client.errors import TaskError

PATIENCE_S = 120.0  # software rendering compiles its shaders at the first frame
_RENDERER_SETTLES_S = 0.02
# For each kind of sensor: the end of its topic, and its message's class.
_OUTPUTS = {
    "camera": ("image", "Image"),
    "contact": ("contact", "Contacts"),
    "depth": ("depth_image", "Image"),
    "imu": ("imu", "IMU"),
    "lidar": ("scan", "LaserScan"),
    "wrench": ("forcetorque", "Wrench"),
}


class Feed:
    """One sensor of one copy."""

    def __init__(self, name: str, spec: SensorSpec) -> None:
        self.name, self.spec = name, spec
        self.message: Any = None
        self.touches: list[tuple[float, int]] = []  # when, and which collision entity
        self._noises: dict[int, Noise] = {}
        self._noisy: np.ndarray | None = None

    def receive(self, message: Any) -> None:
        if self.spec.kind != "contact":
            self.message = message
            return
        for contact in message.contact:
            self.touches.append((_stamp(contact), contact.collision2.id))

    def is_at(self, time_s: float, tick_s: float) -> bool:
        if self.spec.kind == "contact":
            return True
        return self.message is not None and abs(_stamp(self.message) - time_s) < tick_s / 2

    def restart_noise(self, random: np.random.Generator, step_s: float) -> None:
        self._noises = {i: Noise(spec, random, step_s) for i, spec in self.spec.noise.items()}

    def add_noise(self, gz_math: Any) -> None:
        """To be called once in each step, so that the draws do not depend on who reads."""
        values = self.exact(gz_math)
        for index, noise in self._noises.items():
            if self.spec.kind == "imu":
                values[index] = noise.add_to_numbers(values[index])
            elif self.spec.kind == "camera":
                values = noise.add_to_image(values)
            else:  # A ray that hits nothing has no noise.
                near = self.message.range_min if self.spec.kind == "lidar" else 0
                noisy = noise.add_to_numbers(values).clip(near, self.spec.far).astype(values.dtype)
                values = np.where((near < values) & (values < self.spec.far), noisy, values)
        self._noisy = values

    def read(self, gz_math: Any) -> np.ndarray:
        return self.exact(gz_math) if self._noisy is None else self._noisy.copy()

    def exact(self, gz_math: Any) -> np.ndarray:
        """The reading without noise."""
        message = self.message
        if self.spec.kind == "contact":
            return np.array([float(bool(self.touches))])
        if self.spec.kind == "wrench":
            force, torque = message.force, message.torque
            return np.array([[force.x, force.y, force.z], [torque.x, torque.y, torque.z]])
        if self.spec.kind == "imu":
            q = message.orientation
            turn, push = message.angular_velocity, message.linear_acceleration
            angles = gz_math.Quaterniond(q.w, q.x, q.y, q.z).euler()
            orientation = [angles.x(), angles.y(), angles.z()]
            return np.array([*orientation, turn.x, turn.y, turn.z, push.x, push.y, push.z])
        if self.spec.kind == "lidar":
            ranges = np.nan_to_num(np.array(message.ranges), nan=message.range_max)
            return ranges.clip(message.range_min, message.range_max)
        shape = message.height, message.width, -1
        if self.spec.kind == "depth":
            depths = np.frombuffer(message.data, np.float32).reshape(shape)
            return np.nan_to_num(depths, nan=self.spec.far).clip(0, self.spec.far)
        formats = message.DESCRIPTOR.fields_by_name["pixel_format_type"].enum_type
        pixel_format = formats.values_by_number[message.pixel_format_type].name
        if pixel_format not in ("RGB_INT8", "L_INT8"):
            raise TaskError(
                f'camera "{self.name}": expected the format R8G8B8 or L8, got {pixel_format}.'
            )
        return np.frombuffer(message.data, np.uint8).reshape(shape).copy()


class LastContacts:
    """A link's contacts in the latest tick. Each tick sends a message, and few are ever parsed."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self._message_class = simulator, message_class("Contacts")
        self._data = b""

    def receive(self, data: bytes, info: Any) -> None:
        self._data = data

    def read(self) -> Sequence[Any]:
        message = self._message_class.FromString(self._data)
        # The sensor is silent while nothing touches.
        is_new = abs(_stamp(message) - self._simulator.time_s) < self._simulator.tick_s / 2
        return message.contact if is_new else ()


def _stamp(message: Any) -> float:
    return message.header.stamp.sec + message.header.stamp.nsec * 1e-9


class Feeds:
    """Every sensor that is read, in every copy. Messages come on a thread of Gazebo's."""

    def __init__(self, simulator: Simulator, has_fence: bool) -> None:
        self._simulator = simulator
        self._node = sensor_module("gz.transport").Node()
        self._arrived = threading.Condition()
        self._feeds: list[Feed] = []
        self._fence = self.advertise(FENCE_IN) if has_fence else None
        self._fence_passed = threading.Event()
        if has_fence:
            self._listen(FENCE_OUT, "Empty", lambda message: self._fence_passed.set())

    def subscribe(self, name: str, spec: SensorSpec, topic: str) -> Feed:
        feed = Feed(name, spec)
        self._feeds.append(feed)
        ending, message = _OUTPUTS[spec.kind]
        self._listen(f"{topic}/{ending}", message, feed.receive)
        return feed

    def subscribe_to_contacts(self, topic: str) -> LastContacts:
        contacts, topic = LastContacts(self._simulator), f"{topic}/contact"
        options = sensor_module("gz.transport").SubscribeOptions()
        if not self._node.subscribe_raw(topic, contacts.receive, "gz.msgs.Contacts", options):
            raise _refusal(topic)
        return contacts

    def advertise(self, topic: str) -> Callable[[], None]:
        """Gives a function that sends an empty message."""
        empty = message_class("Empty")
        publisher = self._node.advertise(topic, empty)
        return lambda: publisher.publish(empty())

    def await_rendering(self) -> None:
        """Returns when the renderer, which the first tick starts on another thread, has a scene."""
        if any(feed.spec.rendered for feed in self._feeds):
            empty, markers = message_class("Empty"), message_class("Marker_V")
            deadline = time.monotonic() + PATIENCE_S
            # It offers this service as the last step of making the scene.
            while not self._node.request("/sensors/marker/list", empty(), empty, markers, 20)[0]:
                if time.monotonic() > deadline:
                    raise TaskError(
                        "Gazebo's renderer did not start. Look for its own message above; cameras "
                        "and lidars need EGL, from a GPU's driver or from Mesa."
                    )
            time.sleep(_RENDERER_SETTLES_S)

    def wait(self, patience_s: float) -> list[str]:
        """Waits for this tick's messages, and returns the sensors whose message did not come."""
        time_s, tick_s = self._simulator.time_s, self._simulator.tick_s

        def late() -> list[str]:
            return [feed.name for feed in self._feeds if not feed.is_at(time_s, tick_s)]

        # A contact sensor is silent while nothing touches, so there is no message to wait for.
        self.flush()
        with self._arrived:
            self._arrived.wait_for(lambda: not late(), patience_s)
            return late()

    def flush(self) -> None:
        """Gazebo delivers in order: once it has echoed a message of ours, all before it are in."""
        if self._fence is not None:
            self._fence_passed.clear()
            self._fence()
            if not self._fence_passed.wait(PATIENCE_S):
                raise TaskError("Gazebo's TriggeredPublisher system does not answer.")

    def forget(self) -> None:
        """Drops what has arrived. After a reset of the world, the same stamps come again."""
        for feed in self._feeds:
            feed.message = None

    def _listen(self, topic: str, kind: str, receive: Callable[[Any], None]) -> None:
        def deliver(message: Any) -> None:
            with self._arrived:
                receive(message)
                self._arrived.notify()

        if not self._node.subscribe(message_class(kind), topic, deliver):
            raise _refusal(topic)


def _refusal(topic: str) -> TaskError:
    return TaskError(f'Gazebo refuses the topic "{topic}". Use plain names in the world.')
