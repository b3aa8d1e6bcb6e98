"""What a task sees of Gazebo and does to it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge_client.adapters.gazebo.simulation.entities import Entities
from bridge_client.adapters.gazebo.simulation.joints import Joint
from bridge_client.adapters.gazebo.simulation.motors import Motors
from bridge_client.adapters.gazebo.simulation.sensors import Feed
from bridge_client.adapters.gazebo.world_file.scene import resolve
from bridge_client.adapters.gazebo.world_file.sensors import SensorSpec
from bridge_client.errors import TaskError

_BODY = "model, link or point"


@dataclass(frozen=True)
class Point:
    """A named place that follows a body."""

    at: str
    offset: tuple[float, ...]  # in the frame of `at`
    toward: str | None
    distance: float


class World:
    """One copy of the world, as it is at the end of the latest step.

    A name is a scoped one, such as "robot::base", or any ending of it that is unique. Units are
    metres, radians and seconds. Without a `frame`, values are along the world's axes.
    """

    def __init__(
        self, entities: Entities, motors: Motors, feeds: dict[str, Feed], points: dict[str, Point]
    ) -> None:
        self.random = np.random.default_rng()  #: seeded by the episode's seed
        self.options: dict[str, Any] = {}  #: the server's options, over the task's defaults
        self.steps = 0  #: in this episode
        self.succeeded = self.failed = False  #: set at each step, before `Task.reward` is called
        self._simulator, self._entities, self._points = entities.simulator, entities, points
        self._math = self._simulator.gz.math
        self._origin = self._math.Vector3d(*entities.origin)
        self._motors, self._feeds = motors, feeds
        self._body_names = [*entities.bodies, *points]
        self._sensor_names = list({**feeds, **entities.sensors})
        self._scoped: dict[tuple[str, str], str] = {}
        self._poses: dict[str, tuple[Any, Any]] = {}
        self._collisions: dict[str, set[int]] = {}
        self._resetting = False

    @property
    def ecm(self) -> Any:
        """Gazebo's EntityComponentManager, for whatever else its bindings can do."""
        return self._simulator.ecm

    def position(self, name: str, frame: str | None = None) -> np.ndarray:
        """x, y and z. With a frame: from its origin, along its axes."""
        origin = self._origin if frame is None else self._pose(frame)[0]
        return self._along(self._pose(name)[0] - origin, frame)

    def orientation(self, name: str, frame: str | None = None) -> np.ndarray:
        """Roll, pitch and yaw."""
        rotation = self._pose(name)[1]
        if frame is not None:
            rotation = self._pose(frame)[1].inverse() * rotation
        return self._along(rotation.euler(), None)

    def distance(self, first: str, second: str) -> float:
        return float(self._pose(first)[0].distance(self._pose(second)[0]))

    def linear_velocity(self, name: str, frame: str | None = None) -> np.ndarray:
        """The velocity over the ground. A frame gives only the axes."""
        link = self._link(name)
        linear, angular = self._motion(link)
        lever = self._pose(name)[0] - link.world_pose(self.ecm).pos()
        return self._along(linear + angular.cross(lever), frame)

    def angular_velocity(self, name: str, frame: str | None = None) -> np.ndarray:
        return self._along(self._motion(self._link(name))[1], frame)

    def joint_position(self, name: str) -> Any:
        """A number, or for a ball or a universal joint an array with one for each axis."""
        return _one_or_array(self.joint_axes(name, "joint_position"))

    def joint_velocity(self, name: str) -> Any:
        return _one_or_array(self.joint_axes(name, "joint_velocity"))

    def joint_axes(self, name: str, quantity: str) -> list[float]:
        """The "joint_position" or the "joint_velocity" of each axis."""
        self._refuse_while_resetting()
        joint, ecm = self.joint(name), self._simulator.ecm
        handle = joint.handle
        values = handle.position(ecm) if quantity == "joint_position" else handle.velocity(ecm)
        if len(values) != joint.axes:
            raise TaskError(f'Gazebo\'s physics engine does not simulate the joint "{name}".')
        return values

    def joint_limits(self, name: str) -> tuple[float, float]:
        """The lowest and highest position; infinite where the joint has no limit."""
        joint = self.joint(name)
        return joint.low, joint.high

    def joint(self, name: str) -> Joint:
        """What the joint allows."""
        return self._entities.joints[self._joint_name(name)]

    def sensor(self, name: str, touching: str | None = None) -> np.ndarray:
        """The reading of this step. For a contact sensor, `touching` names the body to feel."""
        self._refuse_while_resetting()
        feed = self._feed(name)
        if feed.spec.kind != "contact":
            if touching is not None:
                raise TaskError(f'"{feed.name}" is not a contact sensor, so it touches nothing.')
            return feed.read(self._math)
        if touching is None:
            return feed.read(self._math)
        wanted = self._collisions_of(touching)
        return np.array([float(any(other in wanted for _, other in feed.touches))])

    def set_joint_force(self, name: str, force: float) -> None:
        """Like the other two commands, it holds until the next one or the episode's end."""
        self._motors.command(self._commanded_joint(name), "force", float(force))

    def set_joint_velocity(self, name: str, velocity: float) -> None:
        self._motors.command(self._commanded_joint(name), "velocity", float(velocity))

    def set_joint_position(self, name: str, position: float, speed: float = 1.0) -> None:
        """Moves there at `speed` at most, within the joint's limit of effort."""
        self._motors.command(self._commanded_joint(name), "position", float(position), speed)

    def place(
        self,
        name: str,
        *,
        x: float | None = None,
        y: float | None = None,
        z: float | None = None,
        roll: float | None = None,
        pitch: float | None = None,
        yaw: float | None = None,
    ) -> None:
        """In `Task.reset`: where a model starts. What is left out stays as it is."""
        self._require_resetting("place")
        name = self._resolve(name, self._entities.models, "model")
        if self._entities.models[name].anchored:
            raise TaskError(f'a joint holds "{name}" to the world. Reset its joints instead.')
        if name in self._entities.outline.floors:
            raise TaskError(f'"{name}" has a plane, and Gazebo cannot move such a model.')
        if self._entities.models[name].shared:
            raise TaskError(f'"{name}" is shared by the copies, so one of them cannot move it.')
        before = [*self.position(name), *self.orientation(name)]
        pairs = zip(before, (x, y, z, roll, pitch, yaw), strict=True)
        values = [float(old if new is None else new) for old, new in pairs]
        _require_finite(name, values)
        pose = self._math.Pose3d(*values)
        self._motors.poses[name] = self._math.Pose3d(pose.pos() + self._origin, pose.rot())
        self._poses.clear()

    def place_joint(self, name: str, position: Any = None, velocity: Any = None) -> None:
        """In `Task.reset`: how a joint starts. What is left out stays as it is.

        Each is a number for the first axis, or a sequence with one for each axis.
        """
        self._require_resetting("place_joint")
        scoped, joint = self._joint_name(name), self.joint(name)
        positions, velocities = map(list, self._motors.start_of(scoped))
        for values, given in ((positions, position), (velocities, velocity)):
            numbers = [] if given is None else np.ravel(given).astype(float).tolist()
            if len(numbers) > joint.axes:
                raise TaskError(f'"{name}" takes {joint.axes} numbers at most, got {numbers}.')
            values[: len(numbers)] = numbers
        _require_finite(name, [*positions, *velocities])
        if not joint.low <= positions[0] <= joint.high:
            raise TaskError(
                f'"{name}" moves from {joint.low:g} to {joint.high:g}, not to {positions[0]:g}.'
            )
        self._motors.joint_states[scoped] = positions, velocities

    def sensor_spec(self, name: str) -> SensorSpec:
        """What kind of sensor it is."""
        return self._feed(name).spec

    def refresh(self, *, resetting: bool = False) -> None:
        """The adapter calls this when physics has moved, and when a reset begins."""
        self._poses.clear()
        self._resetting = resetting

    def _resolve(self, name: str, known: Collection[str], kind: str) -> str:
        if (name, kind) not in self._scoped:
            aliases = self._entities.outline.sensor_aliases if kind in ("sensor", _BODY) else None
            self._scoped[name, kind] = resolve(name, known, kind, aliases)
        return self._scoped[name, kind]

    def _joint_name(self, name: str) -> str:
        return self._resolve(name, self._entities.joints, "moving joint")

    def _collisions_of(self, name: str) -> set[int]:
        if name not in self._collisions:
            scope = self._resolve(name, self._body_names, _BODY) + "::"
            found = self._entities.collisions.items()
            own = {key for key, links in found if any(f"{n}::".startswith(scope) for n in links)}
            if not own:
                raise TaskError(f'"{name}" has no <collision>, so nothing can touch it.')
            self._collisions[name] = own
        return self._collisions[name]

    def _commanded_joint(self, name: str) -> str:
        if self._resetting:
            raise TaskError("joints are driven in Task.act. In Task.reset, use place_joint.")
        return self._joint_name(name)

    def _feed(self, name: str) -> Feed:
        scoped = self._resolve(name, self._sensor_names, "sensor")
        if scoped not in self._feeds:
            raise TaskError(f'sensor "{name}" is off. Add to the Task: sensors = ("{name}",)')
        return self._feeds[scoped]

    def _pose(self, name: str) -> tuple[Any, Any]:
        if name not in self._poses:
            self._poses[name] = self._locate(self._resolve(name, self._body_names, _BODY))
        return self._poses[name]

    def _locate(self, name: str) -> tuple[Any, Any]:
        if name in self._points:
            point = self._points[name]
            position, rotation = self._pose(point.at)
            position = position + rotation.rotate_vector(self._math.Vector3d(*point.offset))
            if point.toward is not None:
                way = self._pose(point.toward)[0] - position
                way = self._math.Vector3d(way.x(), way.y(), 0).normalized()
                position = position + way * point.distance
            return position, rotation
        if self._resetting and name in self._entities.models:
            pose = self._motors.poses.get(name, self._entities.models[name].home)
        else:
            self._refuse_while_resetting()
            body = self._entities.bodies[name]
            pose = body.locator.world_pose(self._simulator.ecm)
            if body.offset is not None:
                pose = pose * body.offset
        # The bindings return views into the pose. These are copies.
        return self._math.Vector3d(pose.pos()), self._math.Quaterniond(pose.rot())

    def _link(self, name: str) -> Any:
        self._refuse_while_resetting()
        name = self._resolve(name, self._body_names, _BODY)
        if name in self._points:
            if self._points[name].toward is not None:
                raise TaskError(
                    f'the point "{name}" lies toward another body and is fixed to none, so it has '
                    "no velocity. Use that of a body."
                )
            return self._link(self._points[name].at)
        return self._entities.bodies[name].link

    def _motion(self, link: Any) -> tuple[Any, Any]:
        if not self._entities.has_moved(link, self.ecm):
            return self._math.Vector3d(), self._math.Vector3d()
        return link.world_linear_velocity(self.ecm), link.world_angular_velocity(self.ecm)

    def _along(self, vector: Any, frame: str | None) -> np.ndarray:
        if frame is not None:
            vector = self._pose(frame)[1].rotate_vector_reverse(vector)
        return np.array([vector.x(), vector.y(), vector.z()])

    def _refuse_while_resetting(self) -> None:
        if self._resetting:
            raise TaskError(
                "during a reset only the poses of whole models are known; "
                "anything else would still be the last episode's."
            )

    def _require_resetting(self, method: str) -> None:
        if not self._resetting:
            raise TaskError(f"World.{method} works only in Task.reset.")


def _one_or_array(values: list[float]) -> Any:
    return values[0] if len(values) == 1 else np.array(values)


def _require_finite(name: str, values: Sequence[float]) -> None:
    if not all(map(math.isfinite, values)):
        raise TaskError(f'"{name}": expected finite numbers for its start, got {values}.')
