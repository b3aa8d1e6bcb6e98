"""Converts URDF with Gazebo's own tool, and keeps the names that the conversion would lose."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from bridge_client.adapters.robot_files import meshes, xml_tree
from bridge_client.errors import TaskError, listed

#: Gazebo merges a link on a fixed joint into its parent. On a collision or a sensor, this
#: attribute names the link that it had in the URDF. On a frame, it says that it was a link.
OWN_LINK = "bridge:link"
#: On a link or such a frame, the URDF's own mass, the pose of its centre, and its six moments.
OWN_INERTIAL = "bridge:inertial"
_MERGED = "_fixed_joint_lump__"
_NUMBERED = re.compile(r"_collision(_\d+)?$")


def convert(
    robot: xml_tree.Node, path: Path, base: str | None, staged: Path, variables: Mapping[str, str]
) -> bytes:
    """Returns the SDF. `staged` is a file to write to, and `base` is "fixed", "free" or None."""
    meshes.locate(robot, path)
    _prepare_base(robot, base)
    staged.write_bytes(tostring(robot, "utf-8"))
    command = ["gz", "sdf", "--print", str(staged), "--precision", "17"]
    try:
        done = subprocess.run(command, env=variables, capture_output=True, check=False)
    except FileNotFoundError:
        raise TaskError(f"{path}: URDF needs Gazebo's command `gz` on the PATH.") from None
    start = done.stdout.find(b"<sdf ")
    if done.returncode or start < 0:
        reason = (done.stdout + done.stderr).decode(errors="replace").strip()
        reason = reason.replace(str(staged), str(path))
        raise TaskError(f"{path}: Gazebo cannot convert this URDF:\n{reason}")
    root = xml_tree.parse(done.stdout[start:], str(path))
    _check_complete(robot, root)
    _note_own_links(robot, root)
    return tostring(root, "utf-8")


def own_name(collision: str) -> str:
    """What a converted collision was called in the URDF, or else its link."""
    return _NUMBERED.sub("", collision.rpartition(_MERGED)[2])


def _prepare_base(robot: xml_tree.Node, base: str | None) -> None:
    if base == "free":
        # Under another name, it is one more link with no mass.
        for node in [*robot.findall("link"), *robot.findall("joint/parent")]:
            for attribute in ("name", "link"):
                if node.get(attribute) == "world":
                    node.set(attribute, "bridge_world")
    if base != "fixed":
        return
    carried = {child.get("link") for child in robot.findall("joint/child")}
    for link in robot.findall("link"):
        mass: Any = link.find("inertial/mass")
        is_root = link.get("name") not in {*carried, "world"}
        if is_root and (mass is None or mass.number("value") <= 0):
            # Gazebo drops a link with no mass and all that it carries. Fixed, any mass will do.
            link[:] = [node for node in link if node.tag != "inertial"]
            inertial = SubElement(link, "inertial")
            SubElement(inertial, "mass", value="1")
            SubElement(inertial, "inertia", ixx="1", iyy="1", izz="1", ixy="0", ixz="0", iyz="0")


def _check_complete(robot: xml_tree.Node, root: xml_tree.Node) -> None:
    kept = {node.get("name") for node in root.findall("model/*")}
    lost: list[Any] = [
        joint
        for joint in robot.findall("joint")
        if joint.get("name") not in kept and joint.get("type") not in ("fixed", "floating")
    ]
    if lost:
        names = listed([joint.get("name") for joint in lost], 5)
        raise lost[0].error(
            f"Gazebo's conversion leaves out {names}. It drops a link with no mass and all that "
            "it carries, so give each link that moves an <inertial>."
        )


def _note_own_links(robot: xml_tree.Node, root: xml_tree.Node) -> None:
    links = {link.attrib["name"]: link for link in robot.findall("link")}
    owners = {name: name for name in links}
    for name, link in links.items():
        for collision in link.findall("collision[@name]"):
            owners[own_name(collision.attrib["name"])] = name
    for collision in root.findall("model/link/collision"):
        if owner := owners.get(own_name(collision.attrib["name"])):
            collision.set(OWN_LINK, owner)
    for frame in root.findall("model/frame"):
        if frame.get("name") in links:
            frame.set(OWN_LINK, "true")
    for node in [*root.findall("model/link"), *root.findall("model/frame")]:
        if node.get("name") in links:
            node.set(OWN_INERTIAL, _inertial(links[node.attrib["name"]]))
    mounts = {
        sensor.get("name"): extension.attrib["reference"]
        for extension in robot.findall("gazebo[@reference]")
        for sensor in extension.findall("sensor")
    }
    for sensor in root.findall("model/link/sensor"):
        if sensor.get("name") in mounts:
            sensor.set(OWN_LINK, mounts[sensor.get("name")])


def _inertial(link: Element) -> str:
    def value(tag: str, attribute: str, default: str = "0") -> str:
        node = link.find(f"inertial/{tag}")
        return default if node is None else node.get(attribute, "").strip() or default

    pose = [value("origin", attribute, "0 0 0") for attribute in ("xyz", "rpy")]
    moments = [value("inertia", name) for name in ("ixx", "ixy", "ixz", "iyy", "iyz", "izz")]
    return " ".join([value("mass", "value"), *pose, *moments])
