"""What a `Task` sees of its copy of the world, and does to it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bridge_client.adapters.gazebo.task_class.entries import Entries
from bridge_client.adapters.gazebo.world_copy import WorldCopy
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Reader, Start
from bridge_client.tasks.terms.bodies import angles


class World:
    """One copy of the world, as it is at the end of the latest step.

    A name is a scoped one, such as "robot::base", or any ending of it that is unique. Units are
    metres, radians and seconds. Without a `frame`, values are along the world's axes.
    """

    def __init__(self, entries: Entries, copy: WorldCopy) -> None:
        #: What the task's own entries do.
        self.entries = entries
        self._env, self._index, self._copy = entries.env, entries.copy, copy
        self._entities, self._bodies = copy.entities, entries.env.quantities.bodies
        self._readers: dict[tuple[Any, ...], Reader] = {}

    @property
    def random(self) -> np.random.Generator:
        """Seeded by the episode's seed."""
        return self._env.random[self._index]

    @property
    def options(self) -> Any:
        """The server's options, over the task's defaults."""
        return self._env.episodes.options[self._index]

    @property
    def steps(self) -> int:
        """In this episode."""
        return int(self._env.episodes.steps[self._index])

    @property
    def succeeded(self) -> bool:
        """Like `failed`, it is set at each step before `Task.reward` is called."""
        return bool(self._env.succeeded[self._index])

    @property
    def failed(self) -> bool:
        return bool(self._env.failed[self._index])

    @property
    def ecm(self) -> Any:
        """Gazebo's EntityComponentManager, for whatever else its bindings can do."""
        return self._entities.simulator.ecm

    def position(self, name: str, frame: str | None = None) -> np.ndarray:
        """x, y and z. With a frame: from its origin, along its axes."""
        if self.entries.start is None:
            return self._read(self._bodies.position, name, frame)
        origin, axes = self._start_pose(frame)
        return (self._start_pose(name)[0] - origin) @ axes

    def orientation(self, name: str, frame: str | None = None) -> np.ndarray:
        """Roll, pitch and yaw."""
        if self.entries.start is None:
            return self._read(self._bodies.orientation, name, frame)
        return angles((self._start_pose(frame)[1].T @ self._start_pose(name)[1])[None])[0]

    def distance(self, first: str, second: str) -> float:
        return math.dist(self.position(first), self.position(second))

    def linear_velocity(self, name: str, frame: str | None = None) -> np.ndarray:
        """The velocity over the ground. A frame gives only the axes."""
        return self._read(self._bodies.linear_velocity, name, frame)

    def angular_velocity(self, name: str, frame: str | None = None) -> np.ndarray:
        return self._read(self._bodies.angular_velocity, name, frame)

    def joint_position(self, name: str) -> Any:
        """A number, or for a ball or a universal joint an array with one for each axis."""
        return self._of_joint(name, "position")

    def joint_velocity(self, name: str) -> Any:
        return self._of_joint(name, "velocity")

    def joint_limits(self, name: str) -> tuple[float, float]:
        """The lowest and highest position; infinite where the joint has no limit."""
        joint = self._entities.joints[self._joint(name)]
        return joint.low, joint.high

    def sensor(self, name: str, touching: str | None = None) -> np.ndarray:
        """The reading of this step. For a contact sensor, `touching` names the body to feel."""
        self._refuse_while_resetting()
        scoped = self._entities.find(name, "sensor")
        if scoped not in self._copy.feeds:
            raise TaskError(f'sensor "{name}" is off. Add to the Task: sensors = ("{name}",)')
        if touching is None:
            return self._copy.reading(scoped, None)
        if self._copy.feeds[scoped].spec.kind != "contact":
            raise TaskError(f'"{scoped}" is not a contact sensor, so it touches nothing.')
        return self._copy.reading(scoped, self._entities.collisions_of(touching))

    def set_joint_force(self, name: str, force: float) -> None:
        """Like the other two commands, it holds until the next one or the episode's end."""
        self._command(name, "force", force)

    def set_joint_velocity(self, name: str, velocity: float) -> None:
        self._command(name, "velocity", velocity)

    def set_joint_position(self, name: str, position: float, speed: float = 1.0) -> None:
        """Moves there at `speed` at most, within the joint's limit of effort."""
        self._command(name, "position", position, speed)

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
        start, name = self._start("place"), self._copy.movable(name)
        pairs = zip(self._model_pose(name), (x, y, z, roll, pitch, yaw), strict=True)
        start.poses[name] = [float(old if new is None else new) for old, new in pairs]

    def place_joint(self, name: str, position: Any = None, velocity: Any = None) -> None:
        """In `Task.reset`: how a joint starts. What is left out stays as it is.

        Each is a number for the first axis, or a sequence with one for each axis.
        """
        start, scoped = self._start("place_joint"), self._joint(name)
        joint = self._entities.joints[scoped]
        state = [[joint.home] + [0.0] * (joint.axes - 1), [0.0] * joint.axes]
        places = start.joint_positions, start.joint_velocities
        for values, place, given in zip(state, places, (position, velocity), strict=True):
            if given is None:
                continue
            if len(numbers := np.ravel(given).astype(float).tolist()) > joint.axes:
                raise TaskError(f'"{name}" takes {joint.axes} numbers at most, got {numbers}.')
            for spelling in [own for own in place if self._joint(own) == scoped]:
                values[:] = place.pop(spelling)
            values[: len(numbers)] = numbers
            place[name] = values
        self._copy.check_joint_start(name, *state)

    def _read(self, make: Callable[..., Reader], name: str, frame: str | None) -> np.ndarray:
        self._refuse_while_resetting()
        if (key := (make, name, frame)) not in self._readers:
            # Kept for the step, since it reads every copy.
            self._readers[key] = self._env.episodes.shared(key, lambda: make(name, frame))
        return self._readers[key]()[self._index].copy()

    def _start_pose(self, name: str | None) -> tuple[np.ndarray, np.ndarray]:
        if name is None:
            return np.zeros(3), np.eye(3)
        return self._bodies.start_pose(name, self._model_pose)

    def _model_pose(self, name: str) -> Any:
        if self._entities.find(name, "body") not in self._entities.models:
            self._refuse_while_resetting()
        return self._start("place").poses.get(name) or self._env.backend.home(name)

    def _joint(self, name: str) -> str:
        return self._entities.find(name, "moving joint")

    def _of_joint(self, name: str, method: str) -> Any:
        self._refuse_while_resetting()
        values = self._entities.joint_values(self._joint(name), method)
        return values[0] if len(values) == 1 else np.array(values)

    def _command(self, name: str, mode: str, value: float, speed: float = math.inf) -> None:
        if self.entries.start is not None:
            raise TaskError("joints are driven in Task.act. In Task.reset, use place_joint.")
        self._copy.motors.command(self._joint(name), mode, float(value), speed)

    def _refuse_while_resetting(self) -> None:
        if self.entries.start is not None:
            raise TaskError(
                "during a reset only the poses of whole models are known; "
                "anything else would still be the last episode's."
            )

    def _start(self, method: str) -> Start:
        if self.entries.start is None:
            raise TaskError(f"World.{method} works only in Task.reset.")
        return self.entries.start
