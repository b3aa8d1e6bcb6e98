"""What acts on bodies from outside: wrenches, pushes and grippers."""

import mujoco
import numpy as np

from bridge_client.adapters.mujoco.parts import Kind
from bridge_client.adapters.mujoco.simulation import Simulation
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Reader, Writer
from bridge_client.tasks.terms.bodies import matrices

_POSITION, _ROTATION = mujoco.mjtSensor.mjSENS_FRAMEPOS, mujoco.mjtSensor.mjSENS_FRAMEQUAT


class Forces:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._parts = simulation, simulation.parts
        #: The link, its [N, 6] values, and its rotation if they are along its own axes.
        self._wrenches: list[tuple[int, np.ndarray, Reader | None]] = []
        simulation.on_open.append(self._open)

    def wrench(self, link: str, *, own_axes: bool) -> Writer:
        simulation, part = self._simulation, self._parts.link(link)
        if self._parts.model.body_weldid[part.id] == 0:
            raise TaskError(f'"{link}" is fixed to the world, so no force can move it.')
        held = np.zeros((simulation.count, 6))
        self._wrenches.append(
            (part.id, held, simulation.frame(_ROTATION, part) if own_axes else None)
        )
        simulation.on_start.append(lambda copies: held.__setitem__(copies, 0))
        return held.__setitem__

    def push(self, body: str) -> Writer:
        model, part = self._parts.model, self._parts.body(body)
        owners = {Kind.mjOBJ_SITE: model.site_bodyid, Kind.mjOBJ_GEOM: model.geom_bodyid}
        owners[Kind.mjOBJ_CAMERA] = model.cam_bodyid
        link = owners[part.kind][part.id] if part.kind in owners else part.id
        if (joint := self._parts.free_joint(model.body_rootid[link])) is None:
            raise TaskError(
                f'the model of "{body}" is joined to the world, so it cannot be pushed.'
            )
        first = model.jnt_dofadr[joint]

        def write(copies: np.ndarray, changes: np.ndarray) -> None:
            self._simulation.velocities[copies, first : first + 3] += changes

        return write

    def attachment(self, holder: str, model: str) -> Writer:
        simulation, link, held = (
            self._simulation,
            self._parts.link(holder),
            self._parts.whole_model(model),
        )
        if held.kind != Kind.mjOBJ_BODY or self._parts.free_joint(held.id) is None:
            raise TaskError(f'"{model}" is joined to the world, so it cannot be picked up.')
        weld = simulation.spec.add_equality(
            type=mujoco.mjtEq.mjEQ_WELD,
            objtype=Kind.mjOBJ_BODY,
            name1=link.name,
            name2=held.name,
            active=False,
            solref=[2 * simulation.tick_s, 1],
            solimp=[0.999, 0.999, 0.001, 0.5, 2],
        )
        # An anchor, the pose of the second body in the first, and the scale of torques.
        weld.data[:11] = 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1
        positions = [simulation.frame(_POSITION, part) for part in (link, held)]
        turns = [simulation.frame(_ROTATION, part) for part in (link, held)]

        def write(copies: np.ndarray, values: np.ndarray) -> None:
            active = simulation.copies.bind("eq_active")[:, weld.id]
            for copy in copies[(values[:, 0] > 0) & (active[copies] == 0)]:
                data, inverse = simulation.copies.expand("eq_data")[copy, weld.id], np.zeros(4)
                mujoco.mju_negQuat(inverse, turns[0]()[copy])
                offset = positions[1]()[copy] - positions[0]()[copy]
                mujoco.mju_rotVecQuat(data[3:6], offset, inverse)
                mujoco.mju_mulQuat(data[6:10], inverse, turns[1]()[copy])
            active[copies] = values[:, 0] > 0

        return write

    def _open(self) -> None:
        if any(rotation is not None for _, _, rotation in self._wrenches):
            self._simulation.before_tick.append(self._apply)
        elif self._wrenches:
            self._simulation.before_step.append(self._apply)

    def _apply(self, copies: np.ndarray) -> None:
        applied = self._simulation.copies.bind("xfrc_applied")
        applied[copies] = 0
        for link, held, rotation in self._wrenches:
            wrenches = held[copies]
            if rotation is not None:
                axes = matrices(rotation()[copies])
                wrenches = np.einsum("nij,nkj->nki", axes, wrenches.reshape(-1, 2, 3)).reshape(
                    -1, 6
                )
            applied[copies, link] += wrenches
