"""A model that a task adds to, and then its copies, which MuJoCo steps in one call."""

import logging
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
from mujoco import batch

from bridge_client.adapters.mujoco.parts import Kind, Part, Parts
from bridge_client.adapters.mujoco.world_file import WorldFile
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Reader
from bridge_client.tasks.terms.bodies import matrices

logger = logging.getLogger("bridge_client")

#: Gets the numbers of some copies.
Hook = Callable[[np.ndarray], None]


class Simulation:
    """Whatever is added to `spec` comes last, so the numbers in `parts` stay true."""

    copies: batch.Batch
    # Rows for each copy. All but the readings can be written.
    positions: np.ndarray
    velocities: np.ndarray
    controls: np.ndarray
    readings: np.ndarray

    def __init__(self, file: WorldFile, count: int, step_s: float) -> None:
        # By default MuJoCo prints a line for each copy, and writes a log into the current folder.
        log = mujoco.MjLogConfig.get()
        log.logto_console = log.logto_file = False
        log.set()
        self.file, self.count = file, count
        self.spec = file.spec(visuals=False)
        with file.errors(warn=True):
            self.parts = Parts(file, self.spec.compile())
        self.tick_s = float(self.spec.option.timestep)
        self.ticks = round(step_s / self.tick_s)
        self.on_open: list[Callable[[], None]] = []
        self.on_start: list[Hook] = []
        self.before_step: list[Hook] = []
        #: With any of these, a step takes a call for each tick.
        self.before_tick: list[Hook] = []
        self._sensors: dict[tuple[Any, ...], slice] = {}
        self._next_reading = self.parts.model.nsensordata
        self._stage = mujoco.mjtStage.mjSTAGE_NONE
        self._reported: set[str] = set()

    def sensor(self, kind: mujoco.mjtSensor, part: Part, size: int, **more: Any) -> Reader:
        """Adds one of MuJoCo's sensors, unless it has been added already."""
        if (key := (kind, part, repr(more))) not in self._sensors:
            self.spec.add_sensor(type=kind, objtype=part.kind, objname=part.name, **more)
            self._sensors[key] = slice(self._next_reading, self._next_reading + size)
            self._next_reading += size
        columns = self._sensors[key]
        return lambda: self.readings[:, columns]

    def frame(self, kind: mujoco.mjtSensor, part: Part) -> Reader:
        """A position, rotation or velocity. Those of a free body are in the state already."""
        if part.kind == Kind.mjOBJ_BODY:
            if (joint := self.parts.free_joint(part.id)) is not None:
                return self._of_free_joint(kind, joint)
            # To a frame sensor, "body" means the centre of mass, and "xbody" the link's origin.
            part = part._replace(kind=Kind.mjOBJ_XBODY)
        self.refresh_sensors()
        return self.sensor(kind, part, 4 if kind == mujoco.mjtSensor.mjSENS_FRAMEQUAT else 3)

    def refresh_sensors(self) -> None:
        """Without this, which costs a third of a tick, sensors tell of the last tick's start."""
        self._stage = mujoco.mjtStage.mjSTAGE_VEL

    def open(self, threads: int) -> None:
        option = self.spec.option
        option.disableflags &= ~mujoco.mjtDisableBit.mjDSBL_SENSOR.value
        option.enableflags &= ~mujoco.mjtEnableBit.mjENBL_SLEEP.value
        with self.file.errors():
            self.copies = copies = batch.Batch(self.spec.compile(), self.count, threads)
        self.positions, self.velocities = copies.bind("qpos"), copies.bind("qvel")
        self.controls, self.readings = copies.bind("ctrl"), copies.bind("sensordata")
        for hook in self.on_open:
            hook()
        copies.forward()

    def start(self, copies: np.ndarray) -> None:
        """To be called when their states have been written."""
        for hook in self.on_start:
            hook(copies)
        try:
            self.copies.forward(copies)
        except batch.SimulationError as error:
            reason = self.copies.error(int(error.ids[0]))
            raise TaskError(f"{self.file.path}: MuJoCo cannot start an episode: {reason}") from None

    def step(self, copies: np.ndarray) -> list[int]:
        """Returns those in which the physics has failed."""
        for hook in self.before_step:
            hook(copies)
        broken: set[int] = set()
        for ticks in [1] * self.ticks if self.before_tick else [self.ticks]:
            for hook in self.before_tick:
                hook(copies)
            try:
                self.copies.step(copies, ticks, self._stage)
            except batch.SimulationError as error:
                broken.update(error.ids.tolist())
                self.report(self.copies.error(int(error.ids[0])))
        # MuJoCo puts a copy that diverges back to the file's state, and only counts that.
        if (counts := self.copies.warning[copies, :, 1]).any():
            for row, kind in zip(*np.nonzero(counts), strict=True):
                broken.add(int(copies[row]))
                self.report(mujoco.mju_warningText(kind, self.copies.warning[copies[row], kind, 0]))
        return sorted(broken)

    def report(self, reason: str) -> None:
        """Says once for each kind of failure why episodes are cut short."""
        if (kind := "".join(filter(str.isalpha, reason))) not in self._reported:
            self._reported.add(kind)
            logger.warning(
                "%s: an episode ends because its physics failed: %s A shorter `tick`, or lower "
                "gains and forces, may cure it. The statistic solver_failure counts such episodes.",
                self.file.path,
                reason.strip(),
            )

    def _of_free_joint(self, kind: mujoco.mjtSensor, joint: int) -> Reader:
        place, dof = self.parts.model.jnt_qposadr[joint], self.parts.model.jnt_dofadr[joint]

        def rotation() -> np.ndarray:
            return self.positions[:, place + 3 : place + 7]

        def turning() -> np.ndarray:
            own = self.velocities[:, dof + 3 : dof + 6]  # along the body's axes
            return np.einsum("nij,nj->ni", matrices(rotation()), own)

        return {
            mujoco.mjtSensor.mjSENS_FRAMEPOS: lambda: self.positions[:, place : place + 3],
            mujoco.mjtSensor.mjSENS_FRAMEQUAT: rotation,
            mujoco.mjtSensor.mjSENS_FRAMELINVEL: lambda: self.velocities[:, dof : dof + 3],
            mujoco.mjtSensor.mjSENS_FRAMEANGVEL: turning,
        }[kind]
