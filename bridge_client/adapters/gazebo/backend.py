"""A running Gazebo, as the task layer reads and commands it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from bridge_client.adapters.gazebo.running_world import RunningWorld
from bridge_client.adapters.gazebo.simulation import bodies
from bridge_client.adapters.gazebo.simulation.forces import Wrench
from bridge_client.adapters.gazebo.simulation.motors import Gains
from bridge_client.adapters.gazebo.world_copy import WorldCopy, noise_generator
from bridge_client.adapters.gazebo.world_file.needs import Needs
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Backend, Drive, Joint, Reader, Sensor, Start, Stop, Writer


class GazeboBackend(Backend):
    """To be made, and bound, in the world's first tick."""

    name = "Gazebo"
    shared_clock = True
    runs_task_class = True

    def __init__(self, running: RunningWorld) -> None:
        self.running, self.copies, self.count = running, running.copies, len(running.copies)
        #: What the world must be loaded with, for the readers and writers that were asked for.
        self.needs = Needs()
        self._entities = self.copies[0].entities
        self._wrench_keys = itertools.count()
        self._modes: dict[str, str] = {}
        self._effort_joints: set[str] = set()

    def open(self) -> None:
        # A Task may drive any joint that the task's own actions leave alone.
        unknown = "velocity" if self.running.prepared.task_class is not None else "force"
        self.needs.measured_joints = {
            name
            for name in self._effort_joints
            if self._modes.get(name, unknown) in ("velocity", "position")
        }

    def reset(self, copy: int, start: Start) -> None:
        if start.seed is not None and self.running.is_loaded:
            self.copies[copy].noise = noise_generator(start.seed)
        self.copies[copy].begin(start)

    def step(self, acting: np.ndarray, starting: np.ndarray) -> Mapping[int, Stop]:
        playing = [self.copies[index] for index in (*acting.tolist(), *starting.tolist())]
        self.running.step(playing)
        return {}

    def joint_names(self) -> Sequence[str]:
        return list(self._entities.joints)

    def link_names(self) -> Sequence[str]:
        return self._entities.own_links()

    def model_names(self) -> Sequence[str]:
        return list(self._entities.models)

    def joint(self, name: str) -> Joint:
        own = self._entities.joints[self._joint(name)]
        return Joint(own.unit, own.axes, own.low, own.high, own.effort, own.top_speed)

    def sensor(self, name: str) -> Sensor:
        spec: Any = self.running.prepared.sensors[self._sensor(name)]
        return Sensor(spec.kind, spec.shape, spec.far)

    def position(self, body: str) -> Reader:
        return self._of_body(bodies.position, body)

    def rotation(self, body: str) -> Reader:
        return self._of_body(bodies.rotation, body)

    def linear_velocity(self, body: str) -> Reader:
        return self._of_body(bodies.linear_velocity, self._tracked(body))

    def angular_velocity(self, body: str) -> Reader:
        return self._of_body(bodies.angular_velocity, self._tracked(body))

    def joint_positions(self, joints: Sequence[str]) -> Reader:
        return self._of_joints("position", joints)

    def joint_velocities(self, joints: Sequence[str]) -> Reader:
        return self._of_joints("velocity", joints)

    def joint_efforts(self, joints: Sequence[str]) -> Reader:
        names = [self._joint(name) for name in joints]
        self._effort_joints.update(names)
        return lambda: np.array([[copy.effort(name) for name in names] for copy in self.copies])

    def contacts(self, links: Sequence[str], touching: str | None) -> Reader:
        return self._of_contacts(WorldCopy.touches, links, touching)

    def contact_forces(self, links: Sequence[str], touching: str | None) -> Reader:
        return self._of_contacts(WorldCopy.contact_force, links, touching)

    def reading(self, sensor: str, touching: str | None) -> Reader:
        name, felt = self._sensor(sensor), self._collisions(touching)
        if touching is not None and self.sensor(sensor).kind != "contact":
            raise TaskError(f'"{name}" is not a contact sensor, so it touches nothing.')
        return lambda: np.array([copy.reading(name, others) for copy, others in felt])

    def drive(self, drive: Drive) -> Writer:
        names, mode, speed = [self._joint(name) for name in drive.joints], drive.mode, drive.speed
        for name in names:
            for copy in self.copies:
                copy.motors.take(name, mode)
            self._modes[name] = mode
        gains = [drive.kp.tolist(), drive.kd.tolist(), drive.effort.tolist()]

        def write(copy: WorldCopy, row: list[float]) -> None:
            for name, value in zip(names, row, strict=True):
                copy.motors.command(name, mode, value, speed)

        def write_targets(copy: WorldCopy, row: list[float]) -> None:
            kp_scales, kd_scales = copy.start.kp_scales, copy.start.kd_scales
            for name, own, value, kp, kd, effort in zip(
                names, drive.joints, row, *gains, strict=True
            ):
                kp, kd = kp * kp_scales.get(own, 1.0), kd * kd_scales.get(own, 1.0)
                copy.motors.command(name, mode, value, Gains(kp, kd, effort))

        return self._writer(write_targets if mode == "pd" else write)

    def wrench(self, link: str, *, own_axes: bool) -> Writer:
        name, key = self._entities.find(link, "link"), next(self._wrench_keys)
        self._require_moving(name, "no force can move it")

        def write(copy: WorldCopy, row: list[float]) -> None:
            copy.forces.wrenches[key] = Wrench(name, own_axes, row)

        return self._writer(write)

    def push(self, body: str) -> Writer:
        model = self._free_model(self._entities.find(body, "body"), "pushed")
        return self._writer(lambda copy, row: copy.forces.pushes.append((model, row)))

    def attachment(self, holder: str, model: str) -> Writer:
        entities = self._entities
        link = entities.holder(entities.find(holder, "link"))
        self._require_moving(link, "it can hold nothing")
        name = self._free_model(entities.find(model, "model"), "attached")
        root = entities.models[name].roots[0]
        if self.needs.holders.setdefault(root, link) != link:
            raise TaskError(f'in Gazebo, only one link can ever hold "{name}".')

        def write(copy: WorldCopy, row: list[float]) -> None:
            if copy.attachments is not None:  # The survey's world has none yet.
                copy.attachments.wanted[root] = bool(row[0])

        return self._writer(write)

    def home(self, model: str) -> Sequence[float]:
        pose = self._entities.models[self._entities.find(model, "model")].home
        return [pose.x(), pose.y(), pose.z(), pose.roll(), pose.pitch(), pose.yaw()]

    def footprint(self, model: str) -> np.ndarray:
        rectangles = bodies.footprint(self._entities, self._entities.find(model, "model"))
        return np.array(rectangles).reshape(-1, 5)

    def will_set(self, what: Literal["pose", "mass", "friction"], name: str) -> None:
        """Masses and frictions are in the world already: `prepare` has drawn them."""
        if what == "pose":
            self.copies[0].movable(name)
            return
        link = self._entities.find(name, "link")
        if self._entities.models[link.partition("::")[0]].shared:
            raise TaskError(f'"{link}" is shared by the copies, so its {what} cannot be drawn.')
        if what == "friction":
            self._require_collision(link, "no friction")

    def _joint(self, name: str) -> str:
        return self._entities.find(name, "moving joint")

    def _sensor(self, name: str) -> str:
        return self._entities.find(name, "sensor")

    def _tracked(self, body: str) -> str:
        name = self._entities.find(body, "body")
        for copy in self.copies:
            copy.entities.track([copy.entities.bodies[name].link])
        return name

    def _of_body(self, read: Callable[..., Sequence[float]], body: str) -> Reader:
        name = self._entities.find(body, "body")
        each = [(copy.entities, copy.entities.bodies[name]) for copy in self.copies]
        return lambda: np.array([read(entities, own) for entities, own in each])

    def _of_joints(self, method: str, joints: Sequence[str]) -> Reader:
        names, simulator = [self._joint(name) for name in joints], self._entities.simulator
        shape = self.count, sum(self._entities.joints[name].axes for name in names)
        calls = [getattr(c.entities.joints[n].handle, method) for c in self.copies for n in names]

        def read() -> np.ndarray:
            ecm = simulator.ecm
            values = [value for call in calls for value in call(ecm)]
            if len(values) != shape[0] * shape[1]:
                for name in names:
                    self._entities.joint_values(name, method)  # It refuses the one at fault.
            return np.array(values).reshape(shape)

        return read

    def _of_contacts(
        self, read: Callable[..., float], links: Sequence[str], touching: str | None
    ) -> Reader:
        names = [self._entities.find(name, "link") for name in links]
        for name in names:
            self._require_collision(name, "no contacts")
        self.needs.contact_links.update(names)
        felt = self._collisions(touching)
        return lambda: np.array([[read(c, n, others) for n in names] for c, others in felt], float)

    def _collisions(self, body: str | None) -> list[tuple[WorldCopy, set[int] | None]]:
        return [(c, None if body is None else c.entities.collisions_of(body)) for c in self.copies]

    def _writer(self, write: Callable[[WorldCopy, list[float]], None]) -> Writer:
        def write_all(copies: np.ndarray, values: np.ndarray) -> None:
            for index, row in zip(copies.tolist(), values.tolist(), strict=True):
                write(self.copies[index], row)

        return write_all

    def _require_collision(self, link: str, lack: str) -> None:
        if not any(owners[-1] == link for owners in self._entities.collisions.values()):
            raise TaskError(f'"{link}" has no <collision>, so it has {lack}.')

    def _require_moving(self, link: str, consequence: str) -> None:
        if self._entities.models[link.partition("::")[0]].static:
            raise TaskError(f'"{link}" is static, so {consequence}.')

    def _free_model(self, body: str, fate: str) -> str:
        name = body.partition("::")[0]
        if not self._entities.models[name].free:
            raise TaskError(f'"{name}" is fixed to the world, so it cannot be {fate}.')
        return name
