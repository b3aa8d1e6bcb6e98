"""The models, links, joints and sensors of one copy of the world, by their scoped names."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bridge_client.adapters.gazebo.simulation.joints import Joint
from bridge_client.adapters.gazebo.simulation.simulator import NOT_LOADED, Simulator
from bridge_client.adapters.gazebo.world_file.grid import Site
from bridge_client.adapters.gazebo.world_file.needs import ANCHOR, CONTACT_SENSOR
from bridge_client.adapters.gazebo.world_file.outline import Outline
from bridge_client.adapters.gazebo.world_file.scene import resolve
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
    roots: list[str] = field(default_factory=list)  # the links that no joint carries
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
        self.simulator, self.outline = simulator, outline
        self.site, self.origin = site, site.origin
        self.models: dict[str, Model] = {}
        self.bodies: dict[str, Body] = {}
        self.links: dict[str, Any] = {}
        self.joints: dict[str, Joint] = {}  # those that move
        self.paths: dict[str, str] = {}  # of each link and sensor, in topics
        self.sensors: list[str] = []
        self.collisions: dict[int, list[str]] = {}  # entity -> its link, then its URDF's
        self._moving: set[int] = set()  # the entities of the links that are not static
        self._tracked: dict[int, Any] = {}
        self._children: dict[str, str] = {}  # of each joint
        self._parents: dict[str, str] = {}  # of each link that a joint carries
        self._before: dict[int, Any] = {}
        self._found: dict[tuple[str, str], str] = {}
        self._shapes: dict[str, set[int]] = {}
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
        for name in self.links:
            if name not in self._parents:
                self.models[name.partition("::")[0]].roots.append(name)
        self._add_merged_links()
        for name, joint in self.joints.items():
            child = self._children[name]
            if joint.effort < math.inf and child in self.links:
                carried = (link for n, link in self.links.items() if self._hangs_on(n, child))
                joint.weigh(self.links[child], carried, ecm)

    def find(self, name: str, kind: str) -> str:
        """The scoped name of a "body", a "link", a "model", a "moving joint" or a "sensor"."""
        if (name, kind) not in self._found:
            known: Any = {
                "body": self.bodies,
                "link": self.own_links(),
                "model": self.models,
                "moving joint": self.joints,
                "sensor": self.sensors,
            }[kind]
            aliases = self.outline.sensor_aliases if kind in ("body", "sensor") else None
            noun = "model, link or point" if kind == "body" else kind
            self._found[name, kind] = resolve(name, known, noun, aliases)
        return self._found[name, kind]

    def own_links(self) -> list[str]:
        """The links as the user's files have them, with those that Gazebo has merged."""
        links = [name for name in self.links if not name.endswith(f"::{ANCHOR}")]
        return links + [name for name in self.outline.merged_links if name in self.bodies]

    def holder(self, link: str) -> str:
        """The link in Gazebo that is this one, or that it has been merged into."""
        return link if link in self.links else self.outline.merged_links[link][0]

    def joint_values(self, name: str, method: str) -> list[float]:
        """The "position" or the "velocity" of each of a joint's axes."""
        joint = self.joints[name]
        values: list[float] = getattr(joint.handle, method)(self.simulator.ecm)
        if len(values) != joint.axes:
            raise TaskError(f'Gazebo\'s physics engine does not simulate the joint "{name}".')
        return values

    def collisions_of(self, body: str) -> set[int]:
        """Those of a model, or of a link and the links merged into it."""
        if body not in self._shapes:
            scope, found = self.find(body, "body") + "::", self.collisions.items()
            own = {key for key, links in found if any(f"{n}::".startswith(scope) for n in links)}
            if not own:
                raise TaskError(f'"{body}" has no <collision>, so nothing can touch it.')
            self._shapes[body] = own
        return self._shapes[body]

    def track(self, links: Iterable[Any]) -> None:
        """Before `watch`: the links whose velocities will be read. Each slows every tick."""
        self._tracked |= {link.entity(): link for link in links if link.entity() in self._moving}

    def watch(self, ecm: Any) -> None:
        """Asks physics to report joints and velocities. A reset of the world forgets this."""
        for joint in self.joints.values():
            joint.handle.enable_position_check(ecm, True)
            joint.handle.enable_velocity_check(ecm, True)
        for link in self._tracked.values():
            link.enable_velocity_checks(ecm, True)

    def note_poses(self, ecm: Any) -> None:
        """To be called before the last tick of a step, for `has_moved`."""
        self._before = {entity: link.world_pose(ecm) for entity, link in self._tracked.items()}

    def has_moved(self, link: Any, ecm: Any) -> bool:
        """Gazebo updates a link's velocity only while it moves, so one that stops keeps it."""
        before = self._before.get(link.entity())
        return before is not None and _exact(before) != _exact(link.world_pose(ecm))

    def topic(self, path: str) -> str:
        """Where Gazebo's default topics for the sensor at this path begin."""
        return f"/world/{self._world_name}/{path}".replace(" ", "_")

    def _add_model(self, handle: Any, scope: str, path: str, top: Model) -> dict[str, Any]:
        """Returns its links by name, with those of its nested models."""
        sim, ecm = self.simulator.gz.sim, self.simulator.ecm
        self.bodies[scope] = Body(sim.Link(handle.entity()), sim.Link(handle.canonical_link(ecm)))
        links = {}
        for link in map(sim.Link, handle.links(ecm)):
            name = f"{scope}::{link.name(ecm)}"
            links[name], self.paths[name] = link, f"{path}/link/{link.name(ecm)}"
            self.bodies[name] = Body(link, link)
            self.collisions.update({entity: [name] for entity in link.collisions(ecm)})
            if not top.static:
                self._moving.add(link.entity())
            for sensor in map(sim.Sensor, link.sensors(ecm)):
                own = sensor.name(ecm)
                if own == CONTACT_SENSOR:
                    continue
                self.sensors.append(f"{name}::{own}")
                self.paths[f"{name}::{own}"] = f"{self.paths[name]}/sensor/{own}"
                self.bodies[f"{name}::{own}"] = Body(sim.Link(sensor.entity()), link)
        for joint in map(sim.Joint, handle.joints(ecm)):
            top.anchored |= joint.parent_link_name(ecm) == "world"
            parent, child = joint.parent_link_name(ecm), joint.child_link_name(ecm)
            if not top.static:
                name = f"{scope}::{joint.name(ecm)}"
                self._add_joint(joint, name, f"{scope}::{parent}", f"{scope}::{child}", path)
        for nested in map(sim.Model, handle.models(ecm)):
            own = nested.name(ecm)
            links |= self._add_model(nested, f"{scope}::{own}", f"{path}/model/{own}", top)
        if not self.bodies[scope].link.valid(ecm) and links:
            # Gazebo finds a canonical link only among a model's own, not in its nested models.
            self.bodies[scope] = Body(self.bodies[scope].locator, next(iter(links.values())))
        return links

    def _add_joint(self, handle: Any, name: str, parent: str, child: str, path: str = "") -> None:
        ecm = self.simulator.ecm
        self._children[name], self._parents[child] = child, parent
        if handle.type(ecm).name != "FIXED":
            self.joints[name] = Joint(handle, ecm, f"{path}/joint/{handle.name(ecm)}")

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
