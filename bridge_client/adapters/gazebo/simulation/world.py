"""What a task sees of Gazebo and does to it."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge_client.adapters.gazebo.simulation.entities import Entities
from bridge_client.adapters.gazebo.simulation.motors import Motors
from bridge_client.adapters.gazebo.simulation.sensors import Feed
from bridge_client.adapters.gazebo.world_file.edits import SensorSpec
from bridge_client.adapters.gazebo.world_file.scene import resolve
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

    def joint_position(self, name: str) -> float:
        return float(self._measured_joint(name).position(self._simulator.ecm)[0])

    def joint_velocity(self, name: str) -> float:
        return float(self._measured_joint(name).velocity(self._simulator.ecm)[0])

    def joint_limits(self, name: str) -> tuple[float, float]:
        """The lowest and highest position; infinite where the joint has no limit."""
        axes = self._entities.joints[self._joint_name(name)].axis(self.ecm)
        low, high = (axes[0].lower(), axes[0].upper()) if axes else (-math.inf, math.inf)
        # Old SDF writes "no limit" as 1e16.
        return low if low > -1e15 else -math.inf, high if high < 1e15 else math.inf

    def sensor(self, name: str, touching: str | None = None) -> np.ndarray:
        """The reading of this step. For a contact sensor, `touching` names the body to feel."""
        self._refuse_while_resetting()
        feed = self._feed(name)
        if feed.spec.kind != "contact":
            if touching is not None:
                raise TaskError(f'"{feed.name}" is not a contact sensor, so it touches nothing.')
            return feed.read(self._math)
        if touching is None:
            return np.array([float(bool(feed.touches))])
        scope = self._resolve(touching, self._body_names, _BODY) + "::"
        links = (self._entities.collisions.get(other, "") + "::" for _, other in feed.touches)
        return np.array([float(any(link.startswith(scope) for link in links))])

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
        if self._entities.models[name].shared:
            raise TaskError(f'"{name}" is shared by the copies, so one of them cannot move it.')
        before = [*self.position(name), *self.orientation(name)]
        pairs = zip(before, (x, y, z, roll, pitch, yaw), strict=True)
        values = [float(old if new is None else new) for old, new in pairs]
        _require_finite(name, values)
        pose = self._math.Pose3d(*values)
        self._motors.poses[name] = self._math.Pose3d(pose.pos() + self._origin, pose.rot())
        self._poses.clear()

    def place_joint(
        self, name: str, position: float | None = None, velocity: float | None = None
    ) -> None:
        """In `Task.reset`: how a joint starts. What is left out stays as it is, at first 0."""
        self._require_resetting("place_joint")
        before = self._motors.joint_states.get(self._joint_name(name), (0.0, 0.0))
        position = before[0] if position is None else position
        velocity = before[1] if velocity is None else velocity
        _require_finite(name, [position, velocity])
        low, high = self.joint_limits(name)
        if not low <= position <= high:
            raise TaskError(f'"{name}" moves from {low:g} to {high:g}, not to {position:g}.')
        self._motors.joint_states[self._joint_name(name)] = float(position), float(velocity)

    def sensor_spec(self, name: str) -> SensorSpec:
        """What kind of sensor it is."""
        return self._feed(name).spec

    def refresh(self, *, resetting: bool = False) -> None:
        """The adapter calls this when physics has moved, and when a reset begins."""
        self._poses.clear()
        self._resetting = resetting

    def _resolve(self, name: str, known: Collection[str], kind: str) -> str:
        if (name, kind) not in self._scoped:
            self._scoped[name, kind] = resolve(name, known, kind)
        return self._scoped[name, kind]

    def _joint_name(self, name: str) -> str:
        return self._resolve(name, self._entities.joints, "moving joint")

    def _measured_joint(self, name: str) -> Any:
        self._refuse_while_resetting()
        return self._entities.joints[self._joint_name(name)]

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
            pose = self._entities.bodies[name].locator.world_pose(self._simulator.ecm)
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


def _require_finite(name: str, values: list[float]) -> None:
    if not all(map(math.isfinite, values)):
        raise TaskError(f'"{name}": expected finite numbers for its start, got {values}.')
