"""Writes how an episode begins into a copy's state, and into its own version of the model."""

import mujoco
import numpy as np

from bridge_client.adapters.mujoco.parts import Kind
from bridge_client.adapters.mujoco.simulation import Simulation
from bridge_client.adapters.mujoco.world_file import ROBOT
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Start

_BALL = mujoco.mjtJoint.mjJNT_BALL
_BURIED_M = 0.02


class Starts:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._parts = simulation, simulation.parts
        self._model = model = simulation.parts.model
        self._rest = model.qpos0.copy()
        for joint in np.flatnonzero(model.jnt_limited.astype(bool) & (model.jnt_type != _BALL)):
            (low, high), place = model.jnt_range[joint], model.jnt_qposadr[joint]
            if not low <= self._rest[place] <= high:
                self._rest[place] = (low + high) / 2
        urdf = simulation.file.urdf
        self._may_be_buried = urdf is not None and urdf.is_free and "floor" in self._parts.shapes
        #: By link, its shapes that collide, and the file's contact pairs that have one of them.
        self._surfaces: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def will_place(self, name: str) -> None:
        if self._parts.whole_model(name).kind != Kind.mjOBJ_BODY:
            raise TaskError(
                f'"{name}" is a shape of the world itself. To move it, put it in a <body>.'
            )

    def will_weigh(self, name: str) -> None:
        if not self._model.body_mass[self._parts.link(name).id]:
            raise TaskError(f'link "{name}" has no mass to change.')

    def will_set_friction(self, name: str) -> None:
        model, shapes = self._model, self._parts.colliding([self._parts.link(name).id])
        paired = np.isin(model.pair_geom1, shapes) | np.isin(model.pair_geom2, shapes)
        self._surfaces[name] = shapes, np.flatnonzero(paired)
        for shape in shapes:
            # Of two shapes with one priority, MuJoCo takes the higher friction.
            geom = self._simulation.spec.geoms[shape]
            geom.priority, geom.condim = model.geom_priority.max() + 1, max(geom.condim, 3)

    def write(self, copy: int, start: Start) -> None:
        """The copy must have been reset."""
        copies = self._simulation.copies
        self._simulation.positions[copy, : self._model.nq] = self._rest
        copies.bind("time")[copy] = start.time_s
        for name, pose in start.poses.items():
            self._place(copy, self._parts.whole_model(name).id, pose)
        self._set_joints(copy, start)
        if self._may_be_buried:
            self._may_be_buried = False
            self._refuse_if_buried(copy)
        for name, (scale, add) in start.masses.items():
            self._weigh(copy, name, scale, add)
        for name, friction in start.frictions.items():
            shapes, pairs = self._surfaces[name]
            copies.expand("geom_friction")[copy, shapes, 0] = friction
            if len(pairs):
                copies.expand("pair_friction")[copy, pairs, :2] = friction

    def _place(self, copy: int, body: int, pose: list[float]) -> None:
        copies, rotation = self._simulation.copies, np.zeros(4)
        mujoco.mju_euler2Quat(rotation, pose[3:], "XYZ")
        if (joint := self._parts.free_joint(body)) is not None:
            first = self._model.jnt_qposadr[joint]
            self._simulation.positions[copy, first : first + 7] = *pose[:3], *rotation
        elif (mocap := self._model.body_mocapid[body]) >= 0:
            copies.bind("mocap_pos")[copy, mocap] = pose[:3]
            copies.bind("mocap_quat")[copy, mocap] = rotation
        else:
            copies.expand("body_pos")[copy, body] = pose[:3]
            copies.expand("body_quat")[copy, body] = rotation

    def _set_joints(self, copy: int, start: Start) -> None:
        model, simulation = self._model, self._simulation
        positions, given = simulation.positions[copy], set()
        for name, values in start.joint_positions.items():
            given.add(joint := self._parts.joint_part(name).id)
            first = model.jnt_qposadr[joint]
            if len(values) == 1:
                positions[first] = values[0]
            else:
                mujoco.mju_quatIntegrate(positions[first : first + 4], values, 1)
        for name, values in start.joint_velocities.items():
            first = model.jnt_dofadr[self._parts.joint_part(name).id]
            simulation.velocities[copy, first : first + len(values)] = values
        # A joint that follows another starts in step with it.
        for link in range(model.neq):
            follower, leader = model.eq_obj1id[link], model.eq_obj2id[link]
            follows = model.eq_type[link] == mujoco.mjtEq.mjEQ_JOINT and leader >= 0
            if follows and simulation.copies.model.eq_active0[link] and follower not in given:
                own, other = model.jnt_qposadr[[follower, leader]]
                moved = positions[other] - model.qpos0[other]
                positions[own] = model.qpos0[own] + np.polyval(model.eq_data[link, 4::-1], moved)

    def _refuse_if_buried(self, copy: int) -> None:
        """A URDF's origin is often its trunk. With no height from the task, it would be shot up."""
        model, parts, data = self._model, self._parts, mujoco.MjData(self._model)
        data.qpos = self._simulation.positions[copy, : model.nq]
        mujoco.mj_kinematics(model, data)
        robot, floor = parts.whole_model(ROBOT).id, parts.shapes["floor"].id
        shapes = parts.colliding(parts.carried(robot))
        gaps = [mujoco.mj_geomDistance(model, data, floor, shape, 1, None) for shape in shapes]
        if data.xpos[robot, 2] == 0 and (depth := -min(gaps, default=0)) > _BURIED_M:
            raise TaskError(
                f"{self._simulation.file.path}: the robot starts {depth:.2f} m deep in the floor. "
                f"Lift it in the task, with `reset: [{{model: robot, z: {depth + 0.01:.2f}}}]`."
            )

    def _weigh(self, copy: int, name: str, scale: float, add: float) -> None:
        model, copies, link = self._model, self._simulation.copies, self._parts.link(name).id
        own = model.body_mass[link]
        if (mass := scale * own + add) <= 0:
            raise TaskError(f'randomize: link "{name}" has {own:g} kg, and drew {mass:g} kg.')
        copies.expand("body_mass")[copy, link] = mass
        copies.expand("body_inertia")[copy, link] = model.body_inertia[link] * mass / own
