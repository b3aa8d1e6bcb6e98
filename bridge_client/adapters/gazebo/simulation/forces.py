"""Forces on one copy's links. Gazebo forgets a force after one tick."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bridge_client.adapters.gazebo.simulation import bodies
from bridge_client.adapters.gazebo.simulation.entities import Entities


class Wrench(NamedTuple):
    link: str
    own_axes: bool
    values: Sequence[float]  # a force at the link's centre of mass, and a torque


class Forces:
    def __init__(self, entities: Entities) -> None:
        self._entities, self._math = entities, entities.simulator.gz.math
        self.wrenches: dict[int, Wrench] = {}  # by whoever commands each
        #: Each model's change of velocity in the coming tick.
        self.pushes: list[tuple[str, Sequence[float]]] = []
        self._centres: dict[str, Any] = {}

    def release(self) -> None:
        self.wrenches.clear()
        self.pushes.clear()

    def apply(self) -> None:
        entities, simulator, vector = self._entities, self._entities.simulator, self._math.Vector3d
        for name, own_axes, values in self.wrenches.values():
            body, force, torque = entities.bodies[name], vector(*values[:3]), vector(*values[3:])
            if own_axes:
                pose = bodies.pose(entities, body)
                force, torque = pose.rot().rotate_vector(force), pose.rot().rotate_vector(torque)
            body.link.add_world_wrench(simulator.ecm, force, torque, self._centre(name))
        while self.pushes:
            model, change = self.pushes.pop()
            # Each link gets its own share, so that the push bends no joint.
            for name, link in entities.links.items():
                if name.partition("::")[0] == model:
                    mass = link.world_inertial(simulator.ecm).mass_matrix().mass()
                    link.add_world_force(simulator.ecm, vector(*change) * (mass / simulator.tick_s))

    def _centre(self, name: str) -> Any:
        """A link's centre of mass, in the frame of the link that Gazebo has for it."""
        if name not in self._centres:
            body, ecm = self._entities.bodies[name], self._entities.simulator.ecm
            if (own := self._entities.outline.own_centres.get(name)) is None:
                pose = body.link.world_pose(ecm).inverse() * body.link.world_inertial_pose(ecm)
            else:
                pose = self._math.Pose3d(*own, 0, 0, 0)
                pose = pose if body.offset is None else body.offset * pose
            self._centres[name] = self._math.Vector3d(pose.pos())
        return self._centres[name]
