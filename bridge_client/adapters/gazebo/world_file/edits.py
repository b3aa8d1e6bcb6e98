"""Edits a scene for training: its pace, its sensors and its systems."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from bridge_client.adapters.gazebo.world_file import sdf
from bridge_client.adapters.gazebo.world_file.scene import Part, Scene, resolve
from bridge_client.errors import TaskError

FENCE_IN, FENCE_OUT = "/bridge/fence/in", "/bridge/fence/out"
OVERVIEW = "bridge_overview"

_KINDS = {
    "camera": "camera",
    "contact": "contact",
    "depth": "depth",
    "depth_camera": "depth",
    "gpu_lidar": "lidar",
    "gpu_ray": "lidar",
    "imu": "imu",
}
_SYSTEM_OF = {"contact": "Contact", "imu": "Imu"}  # Sensors renders the other kinds
_TOPIC_TAGS = ("topic", "triggered", "camera_info_topic")
_CONTROLLERS = (
    "AckermannSteering",
    "ApplyJointForce",
    "DiffDrive",
    "JointController",
    "JointPositionController",
    "JointTrajectoryController",
    "MecanumDrive",
)
_OVERVIEW_MODEL = """<model name="{name}"><static>true</static><pose>{pose}</pose>
  <link name="mount"><sensor name="overview" type="camera"><camera>
    <horizontal_fov>1.3</horizontal_fov><image><width>640</width><height>400</height></image>
  </camera></sensor></link>
</model>"""


@dataclass(frozen=True)
class SensorSpec:
    kind: str  # camera, contact, depth, imu or lidar
    far: float = math.inf  # what a depth camera reports where it sees nothing


def set_pace(scene: Scene, control_rate: sdf.Node, real_time_factor: float) -> tuple[float, int]:
    """Returns the length of a physics tick in seconds, and the ticks in a control step."""
    # Gazebo uses the first profile, whichever is marked as the default.
    physics = sdf.find_or_add(scene.world, "physics", name="default", type="dart")
    sdf.set_text(physics, "real_time_factor", real_time_factor)
    size: Any = physics.find("max_step_size")
    tick_s = 0.001 if size is None else size.positive(None)
    # Gazebo cuts a tick down to whole nanoseconds, and our clock must not drift from its.
    tick_s = max(int(tick_s * 1e9), 1) / 1e9
    exact = 1 / (control_rate.positive(None) * tick_s)
    ticks = max(1, round(exact))
    if not math.isclose(exact, ticks, rel_tol=1e-4):
        raise control_rate.error(
            f"a step must last a whole number of physics ticks of {tick_s:g} s, not {exact:.4g}. "
            f"Use {1 / (ticks * tick_s):.6g}, or change <max_step_size>."
        )
    return tick_s, ticks


def find_sensor(scene: Scene, name: str) -> Part:
    sensors = {part.name: part for part in scene.parts("sensor")}
    part = sensors[resolve(name, sensors, "sensor")]
    kind = part.node.get("type")
    if kind not in _KINDS:
        raise TaskError(
            f'sensor "{part.name}" is of type "{kind}". A task can read: '
            "camera, contact, depth_camera, gpu_lidar, imu."
        )
    return part


def set_sensors(scene: Scene, used: Iterable[Part], step_s: float) -> dict[str, SensorSpec]:
    """Makes each used sensor report once in a step, and drops the cameras that nobody reads."""
    specs = {}
    for part in used:
        node, kind = part.node, _KINDS[part.node.attrib["type"]]
        # Gazebo's default topic holds the model's name, so copies cannot collide.
        for holder in [node, *node.findall("contact"), *node.findall("camera")]:
            holder[:] = [child for child in holder if child.tag not in _TOPIC_TAGS]
        sdf.set_text(node, "update_rate", 0 if kind == "contact" else _update_rate(step_s))
        if kind == "imu":
            _refer_to_world(node)
        far: Any = node.find("camera/clip/far")
        specs[part.name] = SensorSpec(kind, 100.0 if far is None else far.positive(None))
    for part in scene.parts("sensor"):
        rendered = any(word in part.node.get("type", "") for word in ("camera", "depth", "gpu_"))
        if rendered and part.name not in specs and part.node.get("type") != "logical_camera":
            part.parent.remove(part.node)
    return specs


def _update_rate(step_s: float) -> float:
    # Gazebo rounds a sensor's period down to milliseconds. If that changes it, the sensor would
    # drift against the steps, so it reports at every tick instead (rate 0).
    milliseconds = round(step_s * 1000)
    if not math.isclose(milliseconds, step_s * 1000, rel_tol=1e-9):
        return 0.0
    return 1000 / (milliseconds + 1e-7)


def _refer_to_world(sensor: Element) -> None:
    # By default an IMU measures from however it lay when Gazebo created it.
    imu = sdf.find_or_add(sensor, "imu")
    if imu.find("orientation_reference_frame") is None:
        sdf.set_text(SubElement(imu, "orientation_reference_frame"), "localization", "ENU")


def set_systems(scene: Scene, sensors: Iterable[SensorSpec], gui: bool) -> None:
    """Loads the systems that the task needs, and leaves out the viewer's unless there is one."""
    viewer = ["SceneBroadcaster", "UserCommands"]
    wanted = ["Physics", *sorted({_SYSTEM_OF.get(spec.kind, "Sensors") for spec in sensors})]
    wanted += viewer if gui else []
    # Models often bring these systems along, and a second instance would publish twice.
    for part in scene.parts("plugin"):
        if _system(part.node) in ("Contact", "Imu", "Sensors"):
            part.parent.remove(part.node)
            scene.world.append(part.node)
    loaded = set()
    for plugin in scene.world.findall("plugin"):
        system = _system(plugin)
        unneeded = system in (*viewer, "Sensors") and system not in wanted
        if unneeded or (system in loaded and system in ("Contact", "Imu", "Sensors")):
            scene.world.remove(plugin)
        loaded.add(system)
    for system in wanted:
        if system not in loaded:
            _add_system(scene, system)
    if "Contact" in wanted:
        fence = _add_system(scene, "TriggeredPublisher")
        SubElement(fence, "input", type="gz.msgs.Empty", topic=FENCE_IN)
        SubElement(fence, "output", type="gz.msgs.Empty", topic=FENCE_OUT)
    policies = sdf.find_or_add(scene.world, "gz:policies")
    sdf.set_text(policies, "include_server_config_plugins", "false")


def _system(plugin: Element) -> str:
    return plugin.get("name", "").rpartition("::")[2]


def _add_system(scene: Scene, system: str) -> Element:
    dashed = "".join(f"-{letter.lower()}" if letter.isupper() else letter for letter in system)
    return SubElement(
        scene.world, "plugin", filename=f"gz-sim{dashed}-system", name=f"gz::sim::systems::{system}"
    )


def drop_controllers(scene: Scene, joints: Iterable[str]) -> None:
    """Removes Gazebo's own controllers from the joints that the task drives: they would fight."""
    endings = tuple(f"::{joint}" for joint in joints)
    for part in scene.parts("plugin"):
        driven = (f"::{part.scope}::{(node.text or '').strip()}" for node in part.node)
        if _system(part.node) in _CONTROLLERS and any(name.endswith(endings) for name in driven):
            part.parent.remove(part.node)
            print(
                f"{part.node.where}: left out {_system(part.node)}: the task drives its joints.",
                file=sys.stderr,
            )


def anchored_models(scene: Scene) -> set[str]:
    """The models that a joint of the world itself holds. Gazebo's bindings do not list those."""
    children = (joint.findtext("child", "") for joint in scene.world.findall("joint"))
    return {child.strip().partition("::")[0] for child in children}


def add_overview(scene: Scene) -> str:
    """Adds a camera that looks down on the models from the side, and returns its name."""
    spots = []
    for model in scene.models():
        pose: Any = model.find("pose")
        written = pose is not None and (pose.text or "").strip()
        spots.append([*pose.numbers(None), 0, 0][:3] if written else [0, 0, 0])
    x, y, z = centre = [(min(axis) + max(axis)) / 2 for axis in zip(*spots, strict=True)]
    reach = 0.9 + max(math.dist(centre, spot) for spot in spots)
    pose = f"{x} {y - 1.2 * reach} {z + reach} 0 {math.atan2(1, 1.2)} {math.pi / 2}"
    camera = _OVERVIEW_MODEL.format(name=OVERVIEW, pose=pose)
    scene.world.append(sdf.parse(camera.encode(), OVERVIEW))
    return f"{OVERVIEW}::mount::overview"
