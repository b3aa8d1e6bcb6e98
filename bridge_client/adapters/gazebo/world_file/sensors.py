"""Sets up the sensors that a task reads."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from bridge_client.adapters.gazebo.world_file import urdf
from bridge_client.adapters.gazebo.world_file.scene import Part, Scene, resolve
from bridge_client.adapters.robot_files import xml_tree
from bridge_client.errors import TaskError, listed, suggest

_KINDS = {
    "camera": "camera",
    "contact": "contact",
    "depth": "depth",
    "depth_camera": "depth",
    "gpu_lidar": "lidar",
    "gpu_ray": "lidar",
    "imu": "imu",
    # Gazebo Classic's, which later releases only have on the GPU.
    "lidar": "lidar",
    "ray": "lidar",
}
_TOPIC_TAGS = ("topic", "triggered", "camera_info_topic")
# The elements that may hold a <noise>: one for each number of an IMU's reading after its angles.
_NOISY = {
    "camera": ["camera"],
    "depth": ["camera"],
    "imu": [f"imu/{v}/{a}" for v in ("angular_velocity", "linear_acceleration") for a in "xyz"],
    "lidar": ["lidar", "ray"],
}


@dataclass(frozen=True)
class NoiseSpec:
    """SDF's Gaussian <noise>, under its own names."""

    mean: float = 0.0
    stddev: float = 0.0
    bias_mean: float = 0.0
    bias_stddev: float = 0.0
    dynamic_bias_stddev: float = 0.0
    dynamic_bias_correlation_time: float = 0.0
    precision: float = 0.0


@dataclass(frozen=True)
class SensorSpec:
    kind: str  # camera, contact, depth, imu, lidar or wrench
    shape: tuple[int, ...] = ()  # of a reading
    far: float = math.inf  # how far a camera or a lidar sees
    #: By the index in an IMU's reading. The other kinds have one for all their numbers.
    noise: dict[int, NoiseSpec] = field(default_factory=dict)

    @property
    def rendered(self) -> bool:
        return self.kind in ("camera", "depth", "lidar")


def aliases(scene: Scene) -> dict[str, str]:
    """The scoped name in Gazebo of each sensor of a URDF, by the one that it had there."""
    return {
        f"{part.scope.rpartition('::')[0]}::{link}::{part.node.get('name')}": part.name
        for part in scene.parts("sensor")
        if (link := part.node.get(urdf.OWN_LINK))
    }


def find(scene: Scene, name: str) -> Part:
    sensors = {part.name: part for part in scene.parts("sensor")}
    part = sensors[resolve(name, sensors, "sensor", aliases(scene))]
    kind = part.node.get("type")
    if kind not in _KINDS:
        raise TaskError(
            f'sensor "{part.name}" is of type "{kind}". A task can read: '
            "camera, contact, depth_camera, gpu_lidar, imu."
        )
    return part


def set_up(scene: Scene, used: Iterable[Part], step_s: float) -> dict[str, SensorSpec]:
    """Makes each used sensor report once in a step, and drops the cameras that nobody reads."""
    specs = {}
    for name, part in {part.name: part for part in used}.items():
        node, kind = part.node, _KINDS[part.node.attrib["type"]]
        # Gazebo's default topic holds the model's name, so copies cannot collide.
        for holder in [node, *node.findall("contact"), *node.findall("camera")]:
            holder[:] = [child for child in holder if child.tag not in _TOPIC_TAGS]
        xml_tree.set_text(node, "update_rate", 0 if kind == "contact" else update_rate(step_s))
        if kind == "imu":
            _refer_to_world(node)
        elif kind == "contact":
            _name_collisions(part)
        elif kind == "lidar":
            node.set("type", "gpu_lidar")
        far: Any = node.find("*/range/max" if kind == "lidar" else "camera/clip/far")
        reach = 100.0 if far is None else far.positive(None)
        specs[name] = SensorSpec(kind, _shape(node, kind), reach, _take_noise(node, kind))
    for part in scene.parts("sensor"):
        rendered = any(word in part.node.get("type", "") for word in ("camera", "depth", "gpu_"))
        if rendered and part.name not in specs and part.node.get("type") != "logical_camera":
            part.parent.remove(part.node)
    return specs


def update_rate(step_s: float) -> float:
    # Gazebo rounds a sensor's period down to milliseconds. If that changes it, the sensor would
    # drift against the steps, so it reports at every tick instead (rate 0).
    milliseconds = round(step_s * 1000)
    if not math.isclose(milliseconds, step_s * 1000, rel_tol=1e-9):
        return 0.0
    return 1000 / (milliseconds + 1e-7)


def _shape(sensor: Element, kind: str) -> tuple[int, ...]:
    def number(path: str, default: float) -> float:
        node: Any = sensor.find(path)
        return default if node is None else node.number(None)

    def rays(way: str, default: int) -> int:
        samples = number(f"*/scan/{way}/samples", default)
        return max(1, int(samples * number(f"*/scan/{way}/resolution", 1)))

    if kind == "lidar":
        return (rays("horizontal", 640) * rays("vertical", 1),)
    if kind in ("contact", "imu"):
        return (9 if kind == "imu" else 1,)
    is_grey = sensor.findtext("camera/image/format", "").strip() in ("L8", "L_INT8")
    height, width = number("camera/image/height", 240), number("camera/image/width", 320)
    return int(height), int(width), 1 if is_grey or kind == "depth" else 3


def _refer_to_world(sensor: Element) -> None:
    # By default an IMU measures from however it lay when Gazebo created it.
    imu = xml_tree.find_or_add(sensor, "imu")
    if imu.find("orientation_reference_frame") is None:
        xml_tree.set_text(SubElement(imu, "orientation_reference_frame"), "localization", "ENU")


def _name_collisions(sensor: Part) -> None:
    """Gazebo skips a collision that the link lacks, and the sensor then never feels anything."""
    known = [node.get("name", "") for node in sensor.parent.findall("collision")]
    has = f"Its link has: {listed(known, 20) or 'none'}."
    contact = xml_tree.find_or_add(sensor.node, "contact")
    entries = contact.findall("collision")
    if not entries:
        raise sensor.node.error(f'"{sensor.name}" needs a <contact><collision>. {has}')
    for entry in entries:
        name = (entry.text or "").strip()
        matches = [name] if name in known else []
        if not matches and urdf.OWN_LINK in sensor.node.attrib:
            matches = [other for other in known if urdf.own_name(other) == urdf.own_name(name)]
        if not matches:
            raise sensor.node.error(
                f'"{sensor.name}" feels with the collision "{name}", which does not exist.'
                f"{suggest(name, known)} {has}"
            )
        contact.remove(entry)
        for match in matches:
            SubElement(contact, "collision").text = match


def _take_noise(sensor: Element, kind: str) -> dict[int, NoiseSpec]:
    """Gazebo's sensors share one generator across threads and copies, so the bridge adds it."""
    found = {}
    for index, path in enumerate(_NOISY.get(kind, ()), start=3):
        for holder in sensor.findall(f"{path}[noise]"):
            noise: Any = holder.find("noise")
            holder.remove(noise)
            # SDF gives the type of an IMU's noise as an attribute, and of others as an element.
            default = "none" if kind == "imu" else "gaussian"
            if (noise.get("type") or noise.findtext("type", default)).strip() == "none":
                continue
            names = {each.name for each in fields(NoiseSpec)}
            spec = NoiseSpec(**{n.tag: n.number(None) for n in noise if n.tag in names})
            if spec != NoiseSpec():
                found[index if kind == "imu" else 0] = spec
    return found
