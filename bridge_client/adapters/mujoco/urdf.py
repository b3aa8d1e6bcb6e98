"""Prepares a URDF for MuJoCo's own reader, so that the robot behaves as it does in Gazebo."""

import copy
import logging
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import SubElement, tostring

import mujoco
import numpy as np

from bridge_client.adapters.robot_files import meshes, xml_tree
from bridge_client.errors import TaskError, listed

logger = logging.getLogger("bridge_client")

#: Pictures leave this group of shapes out.
HIDDEN_GROUP = 3
_MESH_FORMATS = (".stl", ".obj", ".msh")
_WORLD = "bridge_world"
# MuJoCo's own message would give a line of the text that we generate.
_NUMBERS = {
    "origin": {"xyz": 3, "rpy": 3},
    "axis": {"xyz": 3},
    "mass": {"value": 1},
    "box": {"size": 3},
    "sphere": {"radius": 1},
    "cylinder": {"radius": 1, "length": 1},
    "limit": {"lower": 1, "upper": 1, "effort": 1, "velocity": 1},
}


class Urdf:
    def __init__(self, robot: xml_tree.Node, path: Path, base: str | None) -> None:
        self._robot: Any = robot
        for part in [*robot.findall("link"), *robot.findall("joint")]:
            _check_numbers(part)
        _apply_mesh_folder(robot)
        meshes.locate(robot, path)
        _drop_unusable_shapes(robot)
        _report_impossible_inertias(robot, path)
        in_file = _detach_from_world(robot)
        self.is_free = (base or in_file) == "free"
        carried = {child.get("link") for child in robot.findall("joint/child")}
        roots = [
            name for link in robot.findall("link") if (name := link.get("name")) not in carried
        ]
        if len(roots) != 1:
            raise TaskError(
                f"{path}: a robot needs one link that is no joint's child, and this one has "
                f"{listed(list(map(str, roots)), 5) or 'none'}."
            )
        self.root = str(roots[0])

    def top_speeds(self) -> dict[str, float]:
        limits = {j.get("name"): j.find("limit[@velocity]") for j in self._robot.findall("joint")}
        speeds = {
            name: node.number("velocity") for name, node in limits.items() if node is not None
        }
        return {name: speed for name, speed in speeds.items() if speed > 0}

    def sensors(self) -> dict[str, tuple[str, xml_tree.Node]]:
        """By name, the link and the element of each that is written for Gazebo."""
        links = {link.get("name") for link in self._robot.findall("link")}
        return {
            sensor.word("name"): (link, sensor)
            for extension in self._robot.findall("gazebo")
            if (link := extension.get("reference")) in links
            for sensor in extension.findall("sensor")
        }

    def spec(self, *, visuals: bool) -> mujoco.MjSpec:
        robot = copy.deepcopy(self._robot)
        compiler = xml_tree.find_or_add(xml_tree.find_or_add(robot, "mujoco"), "compiler")
        # A link on a fixed joint keeps its name, and one with no <inertial> has no mass.
        compiler.attrib |= {"fusestatic": "false", "inertiafromgeom": "false"}
        compiler.attrib |= {"balanceinertia": "true", "discardvisual": "false"}
        for link in robot.findall("link"):
            link[:] = [node for node in link if visuals or node.tag != "visual"]
        spec = mujoco.MjSpec.from_string(tostring(robot, "unicode"))
        for mesh in spec.meshes:
            mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # A mesh may have no volume.
        for body in spec.bodies:
            has_visual = any(not geom.contype for geom in body.geoms)
            for geom in (geom for geom in body.geoms if geom.contype):
                geom.group = HIDDEN_GROUP if has_visual else 0
                geom.friction[0] = float(self._extension(body.name, "mu1", "mu") or 1)
                collides = self._extension(body.name, "selfCollide", "self_collide")
                geom.conaffinity = int(collides in ("true", "1"))
        for name, (link, node) in self.sensors().items():
            _mount(spec.body(link), name, node)
        if self.is_free:
            spec.body(self.root).add_freejoint()
        return spec

    def _extension(self, link: str, *tags: str) -> str | None:
        """What a <gazebo> element says of this link, or else of the whole robot."""
        for reference in (link, None):
            for extension in self._robot.findall("gazebo"):
                for node in extension if extension.get("reference") == reference else ():
                    if node.tag in tags:
                        attribute = "value" if "value" in node.attrib else None
                        if node.tag.startswith("mu"):
                            node.number(attribute)
                        return node.word(attribute).lower()
        return None


def _mount(link: mujoco.MjsBody, name: str, sensor: Any) -> None:
    """Marks a sensor's place with a site, and gives a camera its lens."""
    pose = [0.0] * 6 if (node := sensor.find("pose")) is None else node.numbers(None, 6)
    rotation = np.zeros(4)
    mujoco.mju_euler2Quat(rotation, pose[3:], "XYZ")
    link.add_site(name=name, pos=pose[:3], quat=rotation, group=HIDDEN_GROUP)
    if sensor.find("camera") is not None:
        width = int(number_at(sensor, "camera/image/width", 320))
        height = int(number_at(sensor, "camera/image/height", 240))
        across = number_at(sensor, "camera/horizontal_fov", 1.047)
        upright = 2 * np.arctan(np.tan(across / 2) * height / width)
        # Gazebo's camera looks along x with z up, and MuJoCo's along -z with y up.
        mujoco.mju_mulQuat(turned := np.zeros(4), rotation, np.array([0.5, 0.5, -0.5, -0.5]))
        camera = link.add_camera(name=name, pos=pose[:3], quat=turned, fovy=np.degrees(upright))
        camera.resolution = width, height


def number_at(holder: Any, path: str, default: float) -> float:
    node = holder.find(path)
    return default if node is None else float(node.number(None))


def _check_numbers(part: Any) -> None:
    for node in part.iter():
        for attribute, count in _NUMBERS.get(node.tag, {}).items():
            if attribute in node.attrib:
                node.numbers(attribute, count)


def _apply_mesh_folder(robot: Any) -> None:
    """A URDF that was adapted to MuJoCo may say where its meshes are."""
    for compiler in robot.findall("mujoco/compiler"):
        folder, strips = compiler.attrib.pop("meshdir", ""), compiler.attrib.pop("strippath", "")
        for mesh in robot.findall("link/*/geometry/mesh[@filename]"):
            name = Path(mesh.get("filename")).name if strips == "true" else mesh.get("filename")
            if "://" not in name and not name.startswith(("$(", folder)):
                name = str(Path(folder, name))
            mesh.set("filename", name)


def _drop_unusable_shapes(robot: Any) -> None:
    for link in robot.findall("link"):
        for holder in [*link.findall("visual"), *link.findall("collision")]:
            for shape in holder.findall("geometry/*"):
                sizes = _NUMBERS.get(shape.tag, {})
                is_empty = any(min(shape.numbers(attribute)) <= 0 for attribute in sizes)
                file = Path(shape.get("filename", ""))
                is_foreign = shape.tag == "mesh" and file.suffix.lower() not in _MESH_FORMATS
                if is_foreign and holder.tag == "collision":
                    raise shape.error(
                        f"MuJoCo cannot read {file.name}. Convert it to binary STL or to OBJ."
                    )
                if is_empty or is_foreign:
                    link.remove(holder)


def _report_impossible_inertias(robot: Any, path: Path) -> None:
    impossible = []
    for link in robot.findall("link"):
        for node in link.findall("inertial/inertia"):
            matrix = [[node.number("i" + "".join(sorted(a + b)), 0) for a in "xyz"] for b in "xyz"]
            least, middle, most = np.linalg.eigvalsh(matrix)
            if least + middle < most * (1 - 1e-9):
                impossible.append(link.get("name"))
    if impossible:
        logger.warning(
            "%s: no body can have the inertia of %s, so each gets the mean of its three moments.",
            path,
            listed(impossible, 5),
        )


def _detach_from_world(robot: Any) -> str:
    """Makes `world` one more link, so that the robot has one root. Returns the file's base."""
    mounts = [j for j in robot.findall("joint") if j.find("parent[@link='world']") is not None]
    if not mounts:
        return "free"
    if len(mounts) == 1 and mounts[0].get("type") == "floating":
        robot[:] = [node for node in robot if node is not mounts[0]]
        robot[:] = [node for node in robot if (node.tag, node.get("name")) != ("link", "world")]
        return "free"
    for mount in mounts:
        mount.find("parent").set("link", _WORLD)
    if (world := robot.find("link[@name='world']")) is None:
        world = SubElement(robot, "link")
    world.set("name", _WORLD)
    return "fixed"
