"""Adds to a world what its task needs, and what Gazebo takes only while it loads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from xml.etree.ElementTree import SubElement

from bridge_client.adapters.gazebo.world_file import edits, urdf
from bridge_client.adapters.gazebo.world_file.grid import Site
from bridge_client.adapters.gazebo.world_file.scene import Part, Scene
from bridge_client.adapters.robot_files import xml_tree
from bridge_client.errors import TaskError

CONTACT_SENSOR, WRENCH_SENSOR, ANCHOR = "bridge_contacts", "bridge_wrench", "bridge_anchor"


@dataclass
class Needs:
    """Names are scoped. A link may be one of a URDF's that Gazebo has merged into another."""

    contact_links: set[str] = field(default_factory=set)
    #: The joints whose effort only the physics engine knows.
    measured_joints: set[str] = field(default_factory=set)
    #: By the root link of a model that can be held, the link that holds it.
    holders: dict[str, str] = field(default_factory=dict)

    @property
    def sensor_kinds(self) -> set[str]:
        wanted = {"contact": self.contact_links, "wrench": self.measured_joints}
        return {kind for kind, parts in wanted.items() if parts}

    @property
    def has_messages(self) -> bool:
        return bool(self.sensor_kinds or self.holders)


def add_sensors(scene: Scene, needs: Needs, update_rate: float) -> None:
    for part in scene.parts("collision"):
        if own_link(part) in needs.contact_links:
            sensor = part.parent.find(f"sensor[@name='{CONTACT_SENSOR}']")
            if sensor is None:
                part.parent.append(sensor := xml_tree.Node("sensor", name=CONTACT_SENSOR))
                sensor.set("type", "contact")
            contact = xml_tree.find_or_add(sensor, "contact")
            SubElement(contact, "collision").text = part.node.get("name")
    for name in needs.measured_joints:
        joint = find(scene, "joint", name)
        if joint.node.findtext("parent", "").strip() == "world":
            _anchor(joint)
        sensor = SubElement(joint.node, "sensor", name=WRENCH_SENSOR)
        sensor.set("type", "force_torque")
        xml_tree.set_text(sensor, "update_rate", update_rate)
        settings = SubElement(sensor, "force_torque")
        xml_tree.set_text(settings, "frame", "sensor")
        xml_tree.set_text(settings, "measure_direction", "parent_to_child")


def _anchor(joint: Part) -> None:
    """Gazebo measures only between two links, so one that is fixed stands in for the world."""
    if joint.parent.find(f"link[@name='{ANCHOR}']") is None:
        SubElement(joint.parent, "link", name=ANCHOR)
        mount = SubElement(joint.parent, "joint", name=f"{ANCHOR}_mount", type="fixed")
        xml_tree.set_text(mount, "parent", "world")
        xml_tree.set_text(mount, "child", ANCHOR)
    xml_tree.set_text(joint.node, "parent", ANCHOR)


def add_attachments(scene: Scene, holders: Mapping[str, str], sites: Sequence[Site]) -> None:
    """To be called after the world is copied, since each copy needs topics of its own."""
    for site in sites:
        for held, holder in holders.items():
            link = find(scene, "link", site.rename(holder))
            model, _, own = site.rename(held).rpartition("::")
            plugin = edits.add_system(link.parent, "DetachableJoint")
            settings = {"parent_link": link.node.get("name"), "child_model": model}
            settings["child_link"] = own
            for end in ("attach", "detach", "output"):
                settings[f"{end}_topic"] = attachment_topic(site, holders, held, end)
            for tag, value in settings.items():
                xml_tree.set_text(plugin, tag, value)


def attachment_topic(site: Site, holders: Mapping[str, str], held: str, end: str) -> str:
    return f"/bridge/attachments/{site.number}/{sorted(holders).index(held)}/{end}"


def own_link(collision: Part) -> str:
    """The link that has this collision in the user's file."""
    own = collision.node.get(urdf.OWN_LINK)
    return f"{collision.scope.rpartition('::')[0]}::{own}" if own else collision.scope


def find(scene: Scene, tag: str, name: str) -> Part:
    for part in scene.parts(tag):
        if part.name == name:
            return part
    raise TaskError(
        f'the task needs a change to the {tag} "{name}", which must therefore be part of a model '
        "in a local file."
    )
