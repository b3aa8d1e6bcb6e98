"""Poses and velocities of bodies and points, in any frame."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Reader
from bridge_client.tasks.episodes import Episodes

# Each element of a rotation matrix, as a sum of products of the quaternion's numbers.
_ELEMENTS = (
    {"ww": 1, "xx": 1, "yy": -1, "zz": -1},
    {"xy": 2, "wz": -2},
    {"xz": 2, "wy": 2},
    {"xy": 2, "wz": 2},
    {"ww": 1, "xx": -1, "yy": 1, "zz": -1},
    {"yz": 2, "wx": -2},
    {"xz": 2, "wy": -2},
    {"yz": 2, "wx": 2},
    {"ww": 1, "xx": -1, "yy": -1, "zz": 1},
)
_FROM_PRODUCTS = np.array(
    [[element.get(a + b, 0) for element in _ELEMENTS] for a in "wxyz" for b in "wxyz"], float
)
# A point lies toward a body only if that is further away than this, in metres.
_NEAR = 1e-6


class Point(NamedTuple):
    """A named place that follows a body."""

    at: str
    offset: tuple[float, ...]  # in the frame of `at`
    toward: str | None
    distance: float

    def locate(self, origin: np.ndarray, axes: np.ndarray, goal: np.ndarray | None) -> np.ndarray:
        """From the pose of `at` and the position of `toward`, for one copy or for many."""
        position = origin + axes @ self.offset
        if goal is None:
            return position
        way = (goal - position) * (1, 1, 0)
        length = np.linalg.norm(way, axis=-1, keepdims=True)
        return position + way / np.where(length > _NEAR, length, 1) * self.distance


class Bodies:
    """Each method gives a reader."""

    def __init__(self, episodes: Episodes) -> None:
        self._backend, self._shared = episodes.backend, episodes.shared
        self.points: dict[str, Point] = {}
        nodes = episodes.spec.named("point")
        for name, node in nodes.items():
            toward = node.optional("toward")
            node.allow("name", "at", "offset", *(("toward", "distance") if toward else ()))
            offset = node.numbers("offset", 3) if "offset" in node.attrib else [0.0] * 3
            for other in (node.word("at"), toward):
                if other in nodes and other not in self.points:
                    raise node.error(f'the point "{other}" must come before this one.')
            distance = node.number("distance") if toward else 0.0
            self.points[name] = Point(node.word("at"), tuple(offset), toward, distance)
        self._nodes = nodes

    def position(self, name: str, frame: str | None = None) -> Reader:
        """With a frame: from its origin, along its axes."""
        own = self._shared(("position", name), lambda: self._position(name))
        if frame is None:
            return own
        origin = self.position(frame)
        return self._along(("position", name), lambda: own() - origin(), frame)

    def axes(self, name: str) -> Reader:
        """[N, 3, 3], with the body's axes as columns."""
        if name in self.points:
            return self.axes(self.points[name].at)

        def make() -> Reader:
            read = self._backend.rotation(name)
            return lambda: matrices(read())

        return self._shared(("axes", name), make)

    def orientation(self, name: str, frame: str | None = None) -> Reader:
        own = self.axes(name)
        if frame is None:
            return lambda: angles(own())
        other = self.axes(frame)
        return lambda: angles(other().transpose(0, 2, 1) @ own())

    def linear_velocity(self, name: str, frame: str | None = None) -> Reader:
        """The velocity over the ground. A frame gives only the axes."""
        key = "linear_velocity", name
        return self._along(key, self._shared(key, lambda: self._linear_velocity(name)), frame)

    def angular_velocity(self, name: str, frame: str | None = None) -> Reader:
        key = "angular_velocity", (body := self._carrier(name))
        own = self._shared(key, lambda: self._backend.angular_velocity(body))
        return self._along(key, own, frame)

    def start_pose(
        self, name: str, model_pose: Callable[[str], Sequence[float]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The position and axes of a model, or of a point on one, before an episode."""
        if (point := self.points.get(name)) is None:
            pose = model_pose(name)
            return np.array(pose[:3]), from_angles(*pose[3:])
        origin, axes = self.start_pose(point.at, model_pose)
        goal = None if point.toward is None else self.start_pose(point.toward, model_pose)[0]
        return point.locate(origin, axes, goal), axes

    def _position(self, name: str) -> Reader:
        if (point := self.points.get(name)) is None:
            return self._backend.position(name)
        with self._nodes[name].blamed():
            origin, axes = self.position(point.at), self.axes(point.at)
            goal = None if point.toward is None else self.position(point.toward)
        return lambda: point.locate(origin(), axes(), None if goal is None else goal())

    def _linear_velocity(self, name: str) -> Reader:
        if (body := self._carrier(name)) == name:
            return self._backend.linear_velocity(name)
        linear, angular = self.linear_velocity(body), self.angular_velocity(body)
        own, origin = self.position(name), self.position(body)
        return lambda: linear() + np.cross(angular(), own() - origin())

    def _carrier(self, name: str) -> str:
        if (point := self.points.get(name)) is None:
            return name
        if point.toward is not None:
            raise TaskError(
                f'the point "{name}" lies toward another body and is fixed to none, so it has '
                "no velocity. Use that of a body."
            )
        return self._carrier(point.at)

    def _along(self, key: tuple[str, str], vector: Reader, frame: str | None) -> Reader:
        if frame is None:
            return vector
        axes = self.axes(frame)
        return self._shared((*key, frame), lambda: lambda: (vector()[:, None] @ axes())[:, 0])


def matrices(quaternions: np.ndarray) -> np.ndarray:
    products = np.einsum("ni,nj->nij", quaternions, quaternions).reshape(-1, 16)
    return (products @ _FROM_PRODUCTS).reshape(-1, 3, 3)


def angles(axes: np.ndarray) -> np.ndarray:
    """Roll, pitch and yaw. Where the x axis is upright, the yaw is 0."""
    sine = np.clip(-axes[:, 2, 0], -1, 1)
    upright = 1 - np.abs(sine) < 1e-15
    roll = np.where(
        upright,
        np.arctan2(sine * axes[:, 0, 1], axes[:, 1, 1]),
        np.arctan2(axes[:, 2, 1], axes[:, 2, 2]),
    )
    yaw = np.where(upright, 0, np.arctan2(axes[:, 1, 0], axes[:, 0, 0]))
    return np.stack([roll, np.arcsin(sine), yaw], axis=1)


def from_angles(roll: float, pitch: float, yaw: float) -> np.ndarray:
    (sr, cr), (sp, cp), (sy, cy) = ((math.sin(a), math.cos(a)) for a in (roll, pitch, yaw))
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
    )
