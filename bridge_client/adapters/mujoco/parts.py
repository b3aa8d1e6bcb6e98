"""Finds the joints, links and models that a task names."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import mujoco
import numpy as np

from bridge_client.adapters.mujoco.world_file import ROBOT, WorldFile
from bridge_client.errors import TaskError, listed, suggest
from bridge_client.tasks.backend import Joint

Kind = mujoco.mjtObj
JointType = mujoco.mjtJoint


class Part(NamedTuple):
    kind: mujoco.mjtObj
    name: str
    id: int


class Parts:
    """A link is a MuJoCo body. A model is a body, or a shape, directly in the world."""

    def __init__(self, file: WorldFile, model: mujoco.MjModel) -> None:
        self.model = model
        #: The world as the file has it.
        self.data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, self.data)
        self._top_speeds = file.urdf.top_speeds() if file.urdf else {}
        self.links = self.named(Kind.mjOBJ_BODY, model.nbody)
        del self.links["world"]
        self.joints = {
            name: part
            for name, part in self.named(Kind.mjOBJ_JOINT, model.njnt).items()
            if model.jnt_type[part.id] != JointType.mjJNT_FREE
        }
        self.sites = self.named(Kind.mjOBJ_SITE, model.nsite)
        self.cameras = self.named(Kind.mjOBJ_CAMERA, model.ncam)
        self.shapes = self.named(Kind.mjOBJ_GEOM, model.ngeom)
        self.models = {n: p for n, p in self.shapes.items() if model.geom_bodyid[p.id] == 0}
        self.models |= {n: p for n, p in self.links.items() if model.body_parentid[p.id] == 0}
        if file.urdf:
            self.models[ROBOT] = self.models.pop(file.urdf.root)

    def named(self, kind: mujoco.mjtObj, count: int) -> dict[str, Part]:
        names = ((mujoco.mj_id2name(self.model, kind, index), index) for index in range(count))
        return {name: Part(kind, name, index) for name, index in names if name}

    def find(self, noun: str, name: str, *tables: Mapping[str, Part]) -> Part:
        """Names are unique in MuJoCo, but may have their model before them, as in Gazebo."""
        scope, _, own = name.partition("::")
        for wanted in (name, own.rpartition("::")[2]) if scope in self.models else (name,):
            for table in tables:
                if wanted in table:
                    return table[wanted]
        known = sorted({each for table in tables for each in table})
        raise TaskError(
            f'there is no {noun} "{name}".{suggest(name, known)} '
            f"The world has: {listed(known, 20) or 'none'}."
        )

    def scoped(self, name: str, body: int) -> str:
        root = self.model.body_rootid[body]
        owners = (scope for scope, own in self._moving_models().items() if own.id == root)
        return "::".join([*owners, name])

    def link(self, name: str) -> Part:
        return self.find("link", name, self.links, self._moving_models())

    def whole_model(self, name: str) -> Part:
        return self.find("model", name, self.models)

    def body(self, name: str) -> Part:
        """Anything that has a pose."""
        tables = self.links, self.models, self.sites, self.cameras, self.shapes
        return self.find("body", name, *tables)

    def joint_part(self, name: str) -> Part:
        return self.find("joint", name, self.joints)

    def joint(self, name: str) -> Joint:
        model, part = self.model, self.joint_part(name)
        if model.jnt_type[part.id] == JointType.mjJNT_BALL:
            return Joint(axes=3)
        low, high = (
            model.jnt_range[part.id] if model.jnt_limited[part.id] else (-math.inf, math.inf)
        )
        return Joint(
            "m" if model.jnt_type[part.id] == JointType.mjJNT_SLIDE else "rad",
            low=float(low),
            high=float(high),
            effort=self._effort(part.id),
            top_speed=self._top_speeds.get(part.name, math.inf),
        )

    def actuators_of(self, joint: int) -> np.ndarray:
        """Those of the file that act on it directly."""
        kinds = mujoco.mjtTrn.mjTRN_JOINT.value, mujoco.mjtTrn.mjTRN_JOINTINPARENT.value
        on_joints = np.isin(self.model.actuator_trntype, kinds)
        return np.flatnonzero(on_joints & (self.model.actuator_trnid[:, 0] == joint))

    def free_joint(self, body: int) -> int | None:
        first = self.model.body_jntadr[body]
        is_free = first >= 0 and self.model.jnt_type[first] == JointType.mjJNT_FREE
        return int(first) if is_free else None

    def carried(self, body: int) -> list[int]:
        """The body and all that hang from it. A parent's number is below its children's."""
        found = [body]
        for other in range(body + 1, self.model.nbody):
            if self.model.body_parentid[other] in found:
                found.append(other)
        return found

    def colliding(self, bodies: list[int]) -> np.ndarray:
        """Their shapes that can touch something."""
        model = self.model
        collides = (model.geom_contype | model.geom_conaffinity) != 0
        collides[model.pair_geom1] = collides[model.pair_geom2] = True
        return np.flatnonzero(collides & np.isin(model.geom_bodyid, bodies))

    def pose(self, model: Part) -> tuple[np.ndarray, np.ndarray]:
        """Its position and its rotation matrix in the file."""
        data, is_shape = self.data, model.kind == Kind.mjOBJ_GEOM
        positions, matrices = (
            (data.geom_xpos, data.geom_xmat) if is_shape else (data.xpos, data.xmat)
        )
        return positions[model.id], matrices[model.id].reshape(3, 3)

    def footprint(self, whole: Part) -> np.ndarray:
        model, (origin, axes) = self.model, self.pose(whole)
        if whole.kind == Kind.mjOBJ_GEOM:
            shapes = np.intersect1d(self.colliding([0]), [whole.id])
        else:
            shapes = self.colliding(self.carried(whole.id))
        # Only the model's yaw is taken out, so that "from above" stays so for one that lies tilted.
        yaw = math.atan2(axes[1, 0], axes[0, 0])
        rectangles = []
        for shape in shapes[model.geom_type[shapes] != mujoco.mjtGeom.mjGEOM_PLANE]:
            matrix = _about_z(-yaw) @ self.data.geom_xmat[shape].reshape(3, 3)
            centre, half = model.geom_aabb[shape].reshape(2, 3)
            x, y, _ = _about_z(-yaw) @ (self.data.geom_xpos[shape] - origin) + matrix @ centre
            longest = (matrix * half)[:2, np.hypot(*(matrix * half)[:2]).argmax()]
            heading = math.atan2(longest[1], longest[0])
            rectangles.append([x, y, heading, *(np.abs(_about_z(-heading) @ matrix) @ half)[:2]])
        return np.reshape(rectangles, (-1, 5))

    def _moving_models(self) -> dict[str, Part]:
        return {name: part for name, part in self.models.items() if part.kind == Kind.mjOBJ_BODY}

    def _effort(self, joint: int) -> float:
        """MJCF often limits a joint's actuators, and not the joint."""
        model, totals = self.model, []
        for actuator in self.actuators_of(joint):
            control, output = model.actuator_ctrladr[actuator], model.actuator_outadr[actuator]
            most = math.inf
            if model.actuator_forcelimited[actuator]:
                most = np.abs(model.actuator_forcerange[actuator]).max()
            is_motor = (
                model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE
                and model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED
            )
            if is_motor and model.actuator_ctrllimited[control]:
                gain = abs(model.actuator_gainprm[actuator, 0])
                most = min(most, gain * np.abs(model.actuator_ctrlrange[control]).max())
            totals.append(most * abs(model.actuator_gear[output, 0]))
        own = np.abs(model.jnt_actfrcrange[joint]).max()
        return float(
            min(own if model.jnt_actfrclimited[joint] else math.inf, sum(totals) or math.inf)
        )


def _about_z(angle: float) -> np.ndarray:
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
