"""Drives joints. MuJoCo computes each motor's effort at every tick, for all copies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from bridge_client.adapters.mujoco.simulation import Simulation
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Drive, Reader, Start, Writer

# The file's own actuators on a joint that the task drives go into this group, which is off.
_IDLE_GROUP = 30
# A rotor weighs on its joint as an inertia of 1 / _RATIO², so no load slows it.
_RATIO = 1e-4
_NO_LIMIT = 1e7
# The share of a joint's effort that a servo plans to brake with. The rest is for gravity and load.
_BRAKING_SHARE = 0.5


@dataclass
class _Pd:
    kp: float
    kd: float
    actuator: mujoco.MjsActuator


class Motors:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._parts = simulation, simulation.parts
        self._model = simulation.parts.model
        self._pds: dict[int, _Pd] = {}
        #: By joint, its rotor's place in the velocities.
        self._rotors: dict[int, int] = {}

    def drive(self, drive: Drive) -> Writer:
        joints = np.array([self._take(name) for name in drive.joints])
        if drive.mode == "pd":
            return self._pd(drive, joints)
        limits = [self._parts.joint(name) for name in drive.joints]
        efforts = np.array([joint.effort for joint in limits])
        if drive.mode == "force":
            return self._force(joints, efforts)
        speeds = np.array([min(joint.top_speed, drive.speed) for joint in limits])
        set_speeds = self._add_rotors(joints, efforts, speeds)
        if drive.mode == "velocity":
            return set_speeds
        low, high = np.array([(joint.low, joint.high) for joint in limits]).T
        return self._servo(joints, efforts, low, high, set_speeds)

    def efforts(self, names: Sequence[str]) -> Reader:
        simulation = self._simulation
        joints = [self._parts.joint_part(name).id for name in names]
        dofs, fields = self._model.jnt_dofadr[joints], {}
        wanted = ("qfrc_actuator", "qfrc_applied", "qfrc_constraint")
        simulation.on_open.append(
            lambda: fields.update({n: simulation.copies.bind(n) for n in wanted})
        )

        def read() -> np.ndarray:
            efforts = fields["qfrc_actuator"][:, dofs] + fields["qfrc_applied"][:, dofs]
            for column, joint in enumerate(joints if self._rotors else ()):
                if joint in self._rotors:
                    efforts[:, column] -= fields["qfrc_constraint"][:, self._rotors[joint]] / _RATIO
            return efforts

        return read

    def is_idle(self, actuator: int) -> bool:
        """Whether one of the file's own has given up its joint to the task."""
        return bool(self._simulation.spec.actuators[actuator].group == _IDLE_GROUP)

    def scale_gains(self, copy: int, start: Start) -> None:
        copies = self._simulation.copies
        if not (start.kp_scales or start.kd_scales):
            return
        gains, biases = copies.expand("actuator_gainprm"), copies.expand("actuator_biasprm")
        for name in {*start.kp_scales, *start.kd_scales}:
            pd = self._pds[self._parts.joint_part(name).id]
            kp, actuator = pd.kp * start.kp_scales.get(name, 1.0), pd.actuator.id
            gains[copy, actuator, 0] = kp
            biases[copy, actuator, 1:3] = -kp, -pd.kd * start.kd_scales.get(name, 1.0)

    def _take(self, name: str) -> int:
        spec, joint = self._simulation.spec, self._parts.joint_part(name)
        if self._parts.joint(name).axes > 1:
            raise TaskError(f'joint "{name}" has several axes. Only one axis can be driven.')
        for actuator in self._parts.actuators_of(joint.id):
            spec.actuators[actuator].group = _IDLE_GROUP
            spec.option.disableactuator |= 1 << _IDLE_GROUP
        if self._simulation.file.urdf is not None:
            for mimic in spec.equalities:
                if mimic.type == mujoco.mjtEq.mjEQ_JOINT and mimic.name1 == joint.name:
                    mimic.active = False
        return joint.id

    def _pd(self, drive: Drive, joints: np.ndarray) -> Writer:
        simulation, first = self._simulation, self._model.nu + len(self._pds)
        for joint, kp, kd, effort in zip(joints, drive.kp, drive.kd, drive.effort, strict=True):
            # The file's defaults for actuators are not meant for this one, so all is spelled out.
            actuator = simulation.spec.add_actuator(
                target=self._model.joint(joint).name,
                trntype=mujoco.mjtTrn.mjTRN_JOINT,
                dyntype=mujoco.mjtDyn.mjDYN_NONE,
                gaintype=mujoco.mjtGain.mjGAIN_FIXED,
                biastype=mujoco.mjtBias.mjBIAS_AFFINE,
                gear=[1, 0, 0, 0, 0, 0],
                forcelimited=True,
                forcerange=np.array([-1, 1]) * min(effort, _NO_LIMIT),
            )
            actuator.gainprm[0], actuator.biasprm[:3] = kp, (0, -kp, -kd)
            actuator.ctrllimited = actuator.actlimited = False
            actuator.group = actuator.inheritrange = actuator.delay = 0
            self._pds[int(joint)] = _Pd(kp, kd, actuator)
        columns, places = slice(first, first + len(joints)), self._model.jnt_qposadr[joints]

        def write(copies: np.ndarray, targets: np.ndarray) -> None:
            simulation.controls[copies, columns] = targets

        simulation.on_start.append(lambda own: write(own, simulation.positions[own][:, places]))
        return write

    def _force(self, joints: np.ndarray, efforts: np.ndarray) -> Writer:
        dofs = self._model.jnt_dofadr[joints]

        def write(copies: np.ndarray, values: np.ndarray) -> None:
            applied = self._simulation.copies.bind("qfrc_applied")
            applied[copies[:, None], dofs] = np.clip(values, -efforts, efforts)

        return write

    def _add_rotors(self, joints: np.ndarray, efforts: np.ndarray, speeds: np.ndarray) -> Writer:
        """A motor that holds a velocity is a clutch: dry friction against a turning rotor.

        The constraint solver then finds the effort, up to the limit. MuJoCo's own velocity
        actuator either lags under load or, with a high gain and a limit, chatters.
        """
        simulation, spec, first = self._simulation, self._simulation.spec, len(self._rotors)
        for joint, effort in zip(joints, efforts, strict=True):
            rotor = spec.worldbody.add_body(mass=1e-3, inertia=[1e-14] * 3, ipos=[0, 0, 0])
            rotor.explicitinertial = True
            axle = rotor.add_joint(name=f"bridge_rotor_{joint}", type=mujoco.mjtJoint.mjJNT_HINGE)
            # As above, the file's defaults must not apply.
            axle.armature, axle.frictionloss, axle.limited, axle.pos = 1, 0, False, [0, 0, 0]
            axle.damping[:] = axle.stiffness[:] = axle.springdamper[:] = 0
            clutch = spec.add_tendon(frictionloss=min(effort, _NO_LIMIT), limited=False, armature=0)
            clutch.damping[:] = clutch.stiffness[:] = 0
            clutch.solref_friction = [2 * simulation.tick_s, 1]
            clutch.solimp_friction = [0.9999, 0.9999, 0.001, 0.5, 2]
            clutch.wrap_joint(self._model.joint(joint).name, 1)
            clutch.wrap_joint(axle.name, -_RATIO)
            self._rotors[int(joint)] = self._model.nv + len(self._rotors)
        angles = slice(self._model.nq + first, self._model.nq + len(self._rotors))
        rates = slice(self._model.nv + first, self._model.nv + len(self._rotors))

        def write(copies: np.ndarray, values: np.ndarray) -> None:
            simulation.velocities[copies, rates] = np.clip(values, -speeds, speeds) / _RATIO
            simulation.positions[copies, angles] = 0  # MuJoCo takes a huge angle for divergence.

        return write

    def _servo(
        self,
        joints: np.ndarray,
        efforts: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        set_speeds: Writer,
    ) -> Writer:
        simulation, tick_s = self._simulation, self._simulation.tick_s
        places, targets = self._model.jnt_qposadr[joints], np.zeros((simulation.count, len(joints)))
        inertias = np.array([self._most_inertia(joint) for joint in joints])
        braking = _BRAKING_SHARE * np.minimum(efforts, _NO_LIMIT) / inertias
        slowing = braking * tick_s  # in each tick

        def write(copies: np.ndarray, values: np.ndarray) -> None:
            targets[copies] = np.clip(values, low, high)

        def approach(copies: np.ndarray) -> None:
            """At the speed that arrives in one tick, or the highest from which it can stop."""
            errors = targets[copies] - simulation.positions[copies[:, None], places]
            stoppable = np.sqrt(slowing**2 / 4 + 2 * braking * np.abs(errors)) - slowing / 2
            set_speeds(copies, np.clip(errors / tick_s, -stoppable, stoppable))

        simulation.on_start.append(lambda own: write(own, simulation.positions[own][:, places]))
        simulation.before_tick.append(approach)
        return write

    def _most_inertia(self, joint: int) -> float:
        """That of the links that it moves, about any axis through it."""
        model, data = self._model, self._parts.data
        links = self._parts.carried(model.jnt_bodyid[joint])
        masses, own = model.body_mass[links], model.dof_armature[model.jnt_dofadr[joint]]
        if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE:
            return float(own + masses.sum())
        levers = np.square(data.xipos[links] - data.xanchor[joint]).sum(axis=1)
        return float(own + math.fsum(model.body_inertia[links].max(axis=1) + masses * levers))
