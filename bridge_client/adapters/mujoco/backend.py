"""MuJoCo as a backend of the task layer."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import mujoco
import numpy as np

from bridge_client.adapters.mujoco.forces import Forces
from bridge_client.adapters.mujoco.motors import Motors
from bridge_client.adapters.mujoco.parts import Kind, Part
from bridge_client.adapters.mujoco.sensors import Native, Sensors
from bridge_client.adapters.mujoco.settings import Settings
from bridge_client.adapters.mujoco.simulation import Simulation
from bridge_client.adapters.mujoco.starts import Starts
from bridge_client.adapters.mujoco.world_file import WorldFile
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import (
    Backend,
    Drive,
    Joint,
    Reader,
    Sensor,
    Start,
    Stop,
    Use,
    Variable,
    Writer,
)
from bridge_client.tasks.terms.bodies import angles


class MujocoBackend(Backend):
    """The variables of an MJCF file are its own sensors, and its actuators' controls."""

    name = "MuJoCo"
    may_break = True

    def __init__(self, path: Path, settings: Settings, count: int, threads: int = 1) -> None:
        self.count, self._threads, self._closing = count, threads, contextlib.ExitStack()
        self.simulation = simulation = Simulation(WorldFile(path, settings), count, settings.step_s)
        self._parts, self._model = simulation.parts, simulation.parts.model
        self._motors, self._forces = Motors(simulation), Forces(simulation)
        self._starts, self._sensors = Starts(simulation), Sensors(simulation, self._closing)
        self._staged: dict[int, Start] = {}
        self._written: list[Part] = []
        self._own_sensors = self._parts.named(Kind.mjOBJ_SENSOR, self._model.nsensor)
        self._own_actuators = self._parts.named(
            Kind.mjOBJ_ACTUATOR, len(self._model.actuator_trnid)
        )
        self._inputs = {name: self._input(part) for name, part in self._own_actuators.items()}
        self._outputs = self._inputs | {
            name: Variable(int(self._model.sensor_dim[part.id]))
            for name, part in self._own_sensors.items()
        }

    def open(self) -> None:
        for actuator in self._written:
            if self._motors.is_idle(actuator.id):
                raise TaskError(
                    f'The task acts on the actuator "{actuator.name}", and drives its joint too. '
                    "Keep one of the two."
                )
        self.simulation.open(self._threads)

    def close(self) -> None:
        self._closing.close()

    def reset(self, copy: int, start: Start) -> None:
        self._staged[copy] = start

    def step(self, acting: np.ndarray, starting: np.ndarray) -> Mapping[int, Stop]:
        if len(starting):
            self._start(starting)
            self._sensors.update(starting)
        if not len(acting):
            return {}
        broken = self.simulation.step(acting)
        self._sensors.update(acting)
        return dict.fromkeys(broken, Stop.BROKE)

    def diverged(self, copy: int, message: str) -> None:
        self.simulation.report(message)

    def _start(self, starting: np.ndarray) -> None:
        copies = self.simulation.copies
        copies.reset(starting, stage=mujoco.mjtStage.mjSTAGE_NONE)
        starts = [self._staged.pop(copy) for copy in starting.tolist()]
        for copy, start in zip(starting.tolist(), starts, strict=True):
            self._starts.write(copy, start)
            self._motors.scale_gains(copy, start)
        if any(start.masses for start in starts):
            copies.set_const(starting)
        self.simulation.start(starting)

    # Names

    def joint_names(self) -> Sequence[str]:
        owners = self._model.jnt_bodyid
        return [
            self._parts.scoped(name, owners[own.id]) for name, own in self._parts.joints.items()
        ]

    def link_names(self) -> Sequence[str]:
        return [self._parts.scoped(name, own.id) for name, own in self._parts.links.items()]

    def model_names(self) -> Sequence[str]:
        return list(self._parts.models)

    def joint(self, name: str) -> Joint:
        return self._parts.joint(name)

    def sensor(self, name: str) -> Sensor:
        return self._sensors.describe(name)

    def variables(self, use: Use) -> Mapping[str, Variable]:
        return {"read": self._outputs, "write": self._inputs, "start": {}}[use]

    # Readers

    def position(self, body: str) -> Reader:
        return self.simulation.frame(Native.mjSENS_FRAMEPOS, self._parts.body(body))

    def rotation(self, body: str) -> Reader:
        return self.simulation.frame(Native.mjSENS_FRAMEQUAT, self._parts.body(body))

    def linear_velocity(self, body: str) -> Reader:
        return self.simulation.frame(Native.mjSENS_FRAMELINVEL, self._parts.body(body))

    def angular_velocity(self, body: str) -> Reader:
        return self.simulation.frame(Native.mjSENS_FRAMEANGVEL, self._parts.body(body))

    def joint_positions(self, joints: Sequence[str]) -> Reader:
        simulation = self.simulation
        firsts = [self._model.jnt_qposadr[self._parts.joint_part(name).id] for name in joints]
        is_ball = [self.joint(name).axes == 3 for name in joints]
        if not any(is_ball):
            places = np.array(firsts)
            return lambda: simulation.positions[:, places]

        def read(first: int, ball: bool) -> np.ndarray:
            own = simulation.positions[:, first : first + (4 if ball else 1)]
            return _rotation_vectors(own) if ball else own

        return lambda: np.hstack(list(map(read, firsts, is_ball)))

    def joint_velocities(self, joints: Sequence[str]) -> Reader:
        owners, ids = self._model.dof_jntid, [self._parts.joint_part(name).id for name in joints]
        dofs = np.concatenate([np.flatnonzero(owners == joint) for joint in ids])
        return lambda: self.simulation.velocities[:, dofs]

    def joint_efforts(self, joints: Sequence[str]) -> Reader:
        return self._motors.efforts(joints)

    def contacts(self, links: Sequence[str], touching: str | None) -> Reader:
        return self._sensors.contacts(links, touching)

    def contact_forces(self, links: Sequence[str], touching: str | None) -> Reader:
        return self._sensors.contact_forces(links, touching)

    def reading(self, sensor: str, touching: str | None) -> Reader:
        return self._sensors.reading(sensor, touching)

    def values(self, variable: str) -> Reader:
        if variable not in self._own_sensors:
            controls = self._controls(self._own_actuators[variable])
            return lambda: self.simulation.controls[:, controls]
        self.simulation.refresh_sensors()
        first = self._model.sensor_adr[self._own_sensors[variable].id]
        columns = slice(first, first + self._outputs[variable].size)
        return lambda: self.simulation.readings[:, columns]

    # Writers

    def drive(self, drive: Drive) -> Writer:
        return self._motors.drive(drive)

    def wrench(self, link: str, *, own_axes: bool) -> Writer:
        return self._forces.wrench(link, own_axes=own_axes)

    def push(self, body: str) -> Writer:
        return self._forces.push(body)

    def attachment(self, holder: str, model: str) -> Writer:
        return self._forces.attachment(holder, model)

    def inputs(self, variable: str) -> Writer:
        self._written.append(actuator := self._own_actuators[variable])
        controls = self._controls(actuator)

        def write(copies: np.ndarray, values: np.ndarray) -> None:
            self.simulation.controls[copies, controls] = values

        return write

    # What a Start may hold

    def home(self, model: str) -> Sequence[float]:
        position, axes = self._parts.pose(self._parts.whole_model(model))
        return [*position.tolist(), *angles(axes[None])[0].tolist()]

    def footprint(self, model: str) -> np.ndarray:
        return self._parts.footprint(self._parts.whole_model(model))

    def will_set(self, what: Literal["pose", "mass", "friction"], name: str) -> None:
        if what == "pose":
            self._starts.will_place(name)
        elif what == "mass":
            self._starts.will_weigh(name)
        else:
            self._starts.will_set_friction(name)

    def _controls(self, actuator: Part) -> slice:
        first = self._model.actuator_ctrladr[actuator.id]
        return slice(first, first + self._model.actuator_ctrlnum[actuator.id])

    def _input(self, actuator: Part) -> Variable:
        controls = self._controls(actuator)
        is_limited = self._model.actuator_ctrllimited[controls].all()
        ranges = self._model.actuator_ctrlrange[controls]
        low, high = (ranges.min(), ranges.max()) if is_limited else (-math.inf, math.inf)
        return Variable(len(ranges), low=float(low), high=float(high))


def _rotation_vectors(quaternions: np.ndarray) -> np.ndarray:
    scalar, vector = quaternions[:, :1], quaternions[:, 1:]
    sine = np.linalg.norm(vector, axis=1, keepdims=True)
    angle = np.copysign(2 * np.arctan2(sine, np.abs(scalar)), scalar)
    return vector * angle / np.maximum(sine, 1e-300)
