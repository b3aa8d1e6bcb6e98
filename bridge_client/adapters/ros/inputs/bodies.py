"""Poses and velocities from Imu, Odometry and PoseStamped."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bridge_client.adapters.ros import frames
from bridge_client.adapters.ros.description import Description
from bridge_client.adapters.ros.frames import Transform, inverse, product, rotated
from bridge_client.adapters.ros.inputs.base import Input, Unusable
from bridge_client.adapters.ros.section import Entry, Section
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Reader, Sensor
from bridge_client.tasks.terms.bodies import angles, matrices

# Velocities and accelerations are kept along the body's own axes.
POSITION, ROTATION = "position", "orientation"
LINEAR, ANGULAR, ACCELERATION = "linear velocity", "angular velocity", "linear acceleration"


def _vector(given: Any, part: str) -> np.ndarray:
    vector = np.array([given.x, given.y, given.z])
    if not np.isfinite(vector).all():
        raise Unusable(f"gives {vector.tolist()} for the {part}.")
    return vector


def _rotation(given: Any) -> np.ndarray:
    rotation = np.array([given.w, given.x, given.y, given.z])
    if not abs((length := np.linalg.norm(rotation)) - 1) < 0.1:
        raise Unusable(f"gives an orientation whose quaternion has the length {length:.3g}, not 1.")
    return rotation / length


class _OfBody(Input):
    def __init__(self, entry: Entry, body: str, robot: Description, world: dict[str, str]) -> None:
        """`world` is shared: it holds the frame of all positions, and the topic that had it."""
        super().__init__([entry])
        self._body, self._robot, self._world = body, robot, world
        self._places: dict[str, Transform | None] = {"": Transform.of()}
        self._mount = None
        if "rpy" in entry.node.attrib:
            self._mount = Transform.of(rpy=entry.node.numbers("rpy", 3)).inverse()

    def _place(self, frame: str) -> Transform:
        """Where the body lies in a message's frame."""
        if frame not in self._places:
            # A robot among several prefixes its frames.
            own, bare = (self._robot.place(self._body, f) for f in (frame, frame.split("/")[-1]))
            self._places[frame] = own or bare
        if (place := self._mount or self._places[frame]) is None:
            raise Unusable(
                f'measures the frame "{frame}", and no URDF fixes that to "{self._body}". Give '
                f"its entry the frame's rotation on the body, such as rpy: [0, 0, 0]."
            )
        return place

    def _pose(self, message: Any, pose: Any, place: Transform) -> Iterator[tuple[str, Any]]:
        if POSITION in self.needed or ROTATION in self.needed:
            self._check_world(message.header.frame_id.lstrip("/"))
            measured = Transform(_vector(pose.position, POSITION), _rotation(pose.orientation))
            yield from zip((POSITION, ROTATION), measured.then(place), strict=True)

    def _check_world(self, frame: str) -> None:
        if frame and not self._world:
            self._world[frame] = next(iter(self.counts))
        for other, topic in self._world.items():
            if frame not in ("", other):
                raise Unusable(
                    f'is in the frame "{frame}", and {topic} in "{other}". '
                    "All poses must be in one frame."
                )


class Imu(_OfBody):
    kind = "sensor_msgs/msg/Imu"

    def decode(self, message: Any) -> Iterator[tuple[str, Any]]:
        turn = self._place(message.header.frame_id).rotation
        for part in self.needed:
            field = part.replace(" ", "_")
            if getattr(message, f"{field}_covariance")[0] == -1:
                cure = " A filter such as imu_filter_madgwick adds one." if part == ROTATION else ""
                yield part, Unusable(f"says that it has no {part}.{cure}")
            elif part == ROTATION:
                yield part, product(_rotation(message.orientation), turn)
            else:
                yield part, rotated(inverse(turn), _vector(getattr(message, field), part))


class ImuSensor(Imu):
    """An IMU that the task names as a `sensor`, and so reads along its own axes."""

    sensor = Sensor("imu", (9,))

    def __init__(self, entry: Entry) -> None:
        super().__init__(entry, "", Description(), {})
        self._mount = self._mount or Transform.of()
        self.need(ROTATION, ANGULAR, ACCELERATION)

    def read(self) -> np.ndarray:
        (rpy,) = angles(matrices(self.values[ROTATION][None]))
        return np.hstack([rpy, self.values[ANGULAR], self.values[ACCELERATION]])[None]


class Odometry(_OfBody):
    kind = "nav_msgs/msg/Odometry"

    def decode(self, message: Any) -> Iterator[tuple[str, Any]]:
        place, twist = self._place(message.child_frame_id), message.twist.twist
        yield from self._pose(message, message.pose.pose, place)
        if LINEAR in self.needed or ANGULAR in self.needed:
            angular = _vector(twist.angular, ANGULAR)
            linear = _vector(twist.linear, LINEAR) + np.cross(angular, place.position)
            yield LINEAR, rotated(inverse(place.rotation), linear)
            yield ANGULAR, rotated(inverse(place.rotation), angular)


class Pose(_OfBody):
    kind = "geometry_msgs/msg/PoseStamped"

    def decode(self, message: Any) -> Iterator[tuple[str, Any]]:
        return self._pose(message, message.pose, self._place(""))


_KINDS: dict[str, type[_OfBody]] = {"imu": Imu, "odometry": Odometry, "pose": Pose}


class Body:
    """Takes each of a body's quantities from the best topic that has it."""

    def __init__(self, name: str, section: Section, robot: Description, world: dict) -> None:
        self._name, on_base = name, robot.is_on_base(name)
        self._named: dict[str, Input] = {}
        self._usual: dict[str, Input] = {}
        for key, kind in _KINDS.items():
            entries = [own for own in section.entries(key) if "sensor" not in own.node.attrib]
            fitting = [own for own in entries if own.node.get("body") == name]
            fitting = fitting or [own for own in entries if on_base and not own.node.get("body")]
            for second in fitting[1:]:
                raise second.node.error(f'"{name}" has such a topic already.')
            if fitting:
                self._named[key] = kind(fitting[0], name, robot, world)
            elif on_base and key != "pose":
                self._usual[key] = kind(section.usual(key), name, robot, world)
        self.inputs = [*self._named.values(), *self._usual.values()]
        self._tilt: Input | None = None
        self._heading = self._named.get("pose") or self._named.get("odometry")

    def position(self) -> Reader:
        self._heading = source = self._source(POSITION, "pose", "odometry")
        self._need_heading()
        return lambda: source.values[POSITION][None]

    def rotation(self) -> Reader:
        """Wheels know no tilt, and an IMU's heading is not that of the positions."""
        self._tilt = tilt = self._source(ROTATION, "imu", "pose", "odometry")
        self._need_heading()

        def read() -> np.ndarray:
            rotation = tilt.values[ROTATION]
            if self._heading is not None and self._heading is not tilt:
                rotation = frames.with_heading(rotation, self._heading.values[ROTATION])
            return rotation[None]

        return read

    def velocity(self, part: str) -> Reader:
        source = self._source(part, *(("imu",) if part == ANGULAR else ()), "odometry")
        rotation = self.rotation()
        return lambda: rotated(rotation()[0], source.values[part])[None]

    def _need_heading(self) -> None:
        if self._tilt is not None and self._heading is not None:
            self._heading.need(ROTATION)

    def _source(self, part: str, *keys: str) -> Input:
        found = [known[key] for known in (self._named, self._usual) for key in keys if key in known]
        if not found:
            raise TaskError(
                f'ROS has no topic for the {part} of "{self._name}". Name one in the ros section, '
                f"as in {keys[0]}: {{body: {self._name}, topic: NAME}}. If only training needs "
                "this entry, mark it `for: critic` or `for: training`."
            )
        found[0].need(part)
        return found[0]
