"""The models, links, joints and sensors of one copy of the world, by their scoped names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bridge_client.adapters.gazebo.simulation.joints import Joint
from bridge_client.adapters.gazebo.simulation.simulator import NOT_LOADED, Simulator
from bridge_client.adapters.gazebo.world_file.grid import Site
from bridge_client.adapters.gazebo.world_file.outline import Outline
from bridge_client.errors import TaskError

_MOST_ENTITIES = 1_000_000


@dataclass(frozen=True)
class Body:
    """Anything with a pose: a model, a link or a sensor."""

    # Link.world_pose is the only way to a pose in the bindings, and it takes any entity.
    locator: Any
    link: Any  # the link that carries it
    offset: Any = None  # its pose in the frame of `locator`, if it is not an entity


@dataclass
class Model:
    """A model directly in the world: the unit that a reset can move."""

    handle: Any
    locator: Any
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
        self, simulator: Simulator, site: Site, sites: Sequence[Site], outline: Outline
    ) -> None:
        sim, ecm = simulator.gz.sim, simulator.ecm
        self.simulator, self.origin, self.outline = simulator, site.origin, outline
        self.models: dict[str, Model] = {}
        self.bodies: dict[str, Body] = {}
        self.links: dict[str, Any] = {}
        self.joints: dict[str, Joint] = {}  # those that move
        self.sensors: dict[str, str] = {}  # name -> its path in topics
        self.collisions: dict[int, list[str]] = {}  # entity -> the names of its link
        self._moving_links: list[Any] = []
        self._children: dict[str, str] = {}  # of each joint
        self._parents: dict[str, str] = {}  # of each link that a joint carries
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
                locator = sim.Link(entity)
                held = name in outline.world_joints.values()
                model = Model(handle, locator, locator.world_pose(ecm), handle.static(ecm), held)
                model.shared = len(sites) > 1 and name not in sites[-1].names
                self.models[name] = model
                self.links |= self._add_model(handle, name, f"model/{actual}", model)
        if not self.models:  # Jetty goes on with an empty world
            raise TaskError(NOT_LOADED)
        self._add_world_joints(site, own)
        for name, link in self.links.items():
            if name not in self._parents:
                self.models[name.partition("::")[0]].roots.append(link)
        self._add_merged_links()
        for name, joint in self.joints.items():
            child = self._children[name]
            if joint.effort < math.inf and child in self.links:
                carried = (link for n, link in self.links.items() if self._hangs_on(n, child))
                joint.weigh(self.links[child], carried, ecm)

    def watch(self, ecm: Any) -> None:
        """Asks physics to report joints and velocities. A reset of the world forgets this."""
        for joint in self.joints.values():
            joint.handle.enable_position_check(ecm, True)
            joint.handle.enable_velocity_check(ecm, True)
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
            self.collisions.update({entity: [name] for entity in link.collisions(ecm)})
            if not top.static:
                self._moving_links.append(link)
            for sensor in map(sim.Sensor, link.sensors(ecm)):
                own = sensor.name(ecm)
                self.sensors[f"{name}::{own}"] = f"{path}/link/{link.name(ecm)}/sensor/{own}"
                self.bodies[f"{name}::{own}"] = Body(sim.Link(sensor.entity()), link)
        for joint in map(sim.Joint, handle.joints(ecm)):
            top.anchored |= joint.parent_link_name(ecm) == "world"
            parent, child = joint.parent_link_name(ecm), joint.child_link_name(ecm)
            if not top.static:
                name = f"{scope}::{joint.name(ecm)}"
                self._add_joint(joint, name, f"{scope}::{parent}", f"{scope}::{child}")
        for nested in map(sim.Model, handle.models(ecm)):
            own = nested.name(ecm)
            links |= self._add_model(nested, f"{scope}::{own}", f"{path}/model/{own}", top)
        if not self.bodies[scope].link.valid(ecm) and links:
            # Gazebo finds a canonical link only among a model's own, not in its nested models.
            self.bodies[scope] = Body(self.bodies[scope].locator, next(iter(links.values())))
        return links

    def _add_joint(self, handle: Any, name: str, parent: str, child: str) -> None:
        ecm = self.simulator.ecm
        self._children[name], self._parents[child] = child, parent
        if handle.type(ecm).name != "FIXED":
            self.joints[name] = Joint(handle, ecm)

    def _add_world_joints(self, site: Site, own: dict[str, str]) -> None:
        """The bindings do not list a world's joints, but entities are numbered in a row."""
        sim, ecm = self.simulator.gz.sim, self.simulator.ecm
        wanted = {site.names.get(name, name): name for name in self.outline.world_joints}

        def written(scoped: str) -> str:
            head, separator, rest = scoped.partition("::")
            return own.get(head, head) + separator + rest

        for joint in map(sim.Joint, range(1, _MOST_ENTITIES)):
            if not wanted:
                return
            named = joint.valid(ecm) and joint.name(ecm) in wanted
            if named and not joint.parent_model(ecm).link_count(ecm):  # the world has no links
                ends = written(joint.parent_link_name(ecm)), written(joint.child_link_name(ecm))
                self._add_joint(joint, wanted.pop(joint.name(ecm)), *ends)
        raise TaskError(f"Gazebo has not created the world's joints {', '.join(wanted)}.")

    def _add_merged_links(self) -> None:
        ecm, gz_math = self.simulator.ecm, self.simulator.gz.math
        for name, (holder, poses) in self.outline.merged_links.items():
            if holder in self.bodies:
                offset = gz_math.Pose3d()
                for pose in poses:
                    offset = offset * gz_math.Pose3d(*pose)
                self.bodies[name] = replace(self.bodies[holder], offset=offset)
        for (link, collision), own in self.outline.collision_owners.items():
            entity = self.links[link].collision_by_name(ecm, collision)
            self.collisions.get(entity, []).append(own)

    def _hangs_on(self, link: str, ancestor: str) -> bool:
        for _ in range(len(self._parents)):  # bounded, since joints may close a loop
            if link == ancestor or link not in self._parents:
                break
            link = self._parents[link]
        return link == ancestor


def _exact(pose: Any) -> tuple[float, ...]:
    # A pose's own == allows a millimetre.
    turn = pose.rot()
    return pose.x(), pose.y(), pose.z(), turn.w(), turn.x(), turn.y(), turn.z()
