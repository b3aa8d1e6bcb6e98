"""The models, links, joints and sensors of one copy of the world, by their scoped names."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from bridge_client.adapters.gazebo.simulation.simulator import Simulator
from bridge_client.adapters.gazebo.world_file.copies import Site


@dataclass(frozen=True)
class Body:
    """Anything with a pose: a model, a link or a sensor."""

    # Link.world_pose is the only way to a pose in the bindings, and it takes any entity.
    locator: Any
    link: Any  # the link that carries it


@dataclass
class Model:
    """A model directly in the world: the unit that a reset can move."""

    handle: Any
    home: Any  # its pose in the file
    static: bool
    anchored: bool  # held by a joint to the world
    roots: list[Any] = field(default_factory=list)  # the links that no joint carries
    shared: bool = False  # one for all copies, so no copy's reset may touch it
    moved: bool = False  # some reset has placed it, though it is static

    @property
    def free(self) -> bool:
        return not self.static and not self.anchored


class Entities:
    """Must be built before the first tick, while everything is where the file puts it."""

    def __init__(
        self, simulator: Simulator, site: Site, sites: Sequence[Site], anchored: Collection[str]
    ) -> None:
        sim, ecm = simulator.gz.sim, simulator.ecm
        self.simulator, self.origin = simulator, site.origin
        self.models: dict[str, Model] = {}
        self.bodies: dict[str, Body] = {}
        self.joints: dict[str, Any] = {}  # those that move
        self.sensors: dict[str, str] = {}  # name -> its path in topics
        self.collisions: dict[int, str] = {}  # entity -> the name of its link
        self._moving_links: list[Any] = []
        self._carried: set[str] = set()  # the links that are a joint's child
        self._before: dict[int, Any] = {}
        own = {actual: written for written, actual in site.names.items()}
        foreign = {name for other in sites for name in other.names.values()} | set(site.names)
        world = sim.World(sim.world_entity(ecm))
        self._world_name = world.name(ecm)
        for entity in world.models(ecm):
            handle = sim.Model(entity)
            actual = handle.name(ecm)
            if actual in own or actual not in foreign:
                name = own.get(actual, actual)
                home = sim.Link(entity).world_pose(ecm)
                model = Model(handle, home, handle.static(ecm), name in anchored)
                model.shared = len(sites) > 1 and name not in sites[-1].names
                self.models[name] = model
                links = self._add_model(handle, name, f"model/{actual}", model)
                model.roots = [links[scoped] for scoped in links if scoped not in self._carried]

    def watch(self, ecm: Any) -> None:
        """Asks physics to report joints and velocities. A reset of the world forgets this."""
        for joint in self.joints.values():
            joint.enable_position_check(ecm, True)
            joint.enable_velocity_check(ecm, True)
        for link in self._moving_links:
            link.enable_velocity_checks(ecm, True)

    def note_poses(self, ecm: Any) -> None:
        """To be called before the last tick of a step, for `has_moved`."""
        self._before = {link.entity(): link.world_pose(ecm) for link in self._moving_links}

    def has_moved(self, link: Any, ecm: Any) -> bool:
        """Gazebo updates a link's velocity only while it moves, so one that stops keeps it."""
        before = self._before.get(link.entity())
        return before is not None and _exact(before) != _exact(link.world_pose(ecm))

    def topic(self, sensor: str) -> str:
        """Where Gazebo's default topics for a sensor begin."""
        return f"/world/{self._world_name}/{self.sensors[sensor]}".replace(" ", "_")

    def _add_model(self, handle: Any, scope: str, path: str, top: Model) -> dict[str, Any]:
        """Returns its links by name, with those of its nested models."""
        sim, ecm = self.simulator.gz.sim, self.simulator.ecm
        self.bodies[scope] = Body(sim.Link(handle.entity()), sim.Link(handle.canonical_link(ecm)))
        links = {}
        for link in map(sim.Link, handle.links(ecm)):
            name = f"{scope}::{link.name(ecm)}"
            links[name] = link
            self.bodies[name] = Body(link, link)
            self.collisions.update(dict.fromkeys(link.collisions(ecm), name))
            if not top.static:
                self._moving_links.append(link)
            for sensor in map(sim.Sensor, link.sensors(ecm)):
                own = sensor.name(ecm)
                self.sensors[f"{name}::{own}"] = f"{path}/link/{link.name(ecm)}/sensor/{own}"
                self.bodies[f"{name}::{own}"] = Body(sim.Link(sensor.entity()), link)
        for joint in map(sim.Joint, handle.joints(ecm)):
            self._carried.add(f"{scope}::{joint.child_link_name(ecm)}")
            top.anchored |= joint.parent_link_name(ecm) == "world"
            if joint.type(ecm).name != "FIXED" and not top.static:
                self.joints[f"{scope}::{joint.name(ecm)}"] = joint
        for nested in map(sim.Model, handle.models(ecm)):
            own = nested.name(ecm)
            links |= self._add_model(nested, f"{scope}::{own}", f"{path}/model/{own}", top)
        if not self.bodies[scope].link.valid(ecm) and links:
            # Gazebo finds a canonical link only among a model's own, not in its nested models.
            self.bodies[scope] = Body(self.bodies[scope].locator, next(iter(links.values())))
        return links


def _exact(pose: Any) -> tuple[float, ...]:
    # A pose's own == allows a millimetre.
    turn = pose.rot()
    return pose.x(), pose.y(), pose.z(), turn.w(), turn.x(), turn.y(), turn.z()
