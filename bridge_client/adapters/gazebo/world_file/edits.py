"""Edits a scene for training: its pace and its systems."""

import math
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from bridge_client.adapters.gazebo.world_file import plugins
from bridge_client.adapters.gazebo.world_file.scene import Scene
from bridge_client.adapters.robot_files import xml_tree
from bridge_client.tasks.spec import Spec

FENCE_IN, FENCE_OUT = "/bridge/fence/in", "/bridge/fence/out"
OVERVIEW = "bridge_overview"

_ROBOT_TICK_S = 0.002  # at most, for a robot alone
# Sensors renders the other kinds.
_SYSTEM_OF = {"contact": "Contact", "imu": "Imu", "wrench": "ForceTorque"}
_SENSING = (*_SYSTEM_OF.values(), "Sensors")
_OVERVIEW_MODEL = """<model name="{name}"><static>true</static><pose>{pose}</pose>
  <link name="mount"><sensor name="overview" type="camera"><camera>
    <horizontal_fov>1.3</horizontal_fov><image><width>640</width><height>400</height></image>
  </camera></sensor></link>
</model>"""


def set_pace(scene: Scene, spec: Spec, real_time_factor: float) -> tuple[float, int]:
    """Returns the length of a physics tick in seconds, and the ticks in a control step."""
    # Gazebo uses the first profile, whichever is marked as the default.
    physics = xml_tree.find_or_add(scene.world, "physics", name="default", type="dart")
    xml_tree.set_text(physics, "real_time_factor", real_time_factor)
    size: Any = physics.find("max_step_size")
    tick_s = 0.001 if size is None else size.positive(None)
    if scene.is_robot:
        tick_s = spec.step_s / math.ceil(spec.step_s / _ROBOT_TICK_S - 1e-6)
    tick_s = spec.section("gazebo").positive("tick", tick_s)
    xml_tree.set_text(physics, "max_step_size", tick_s)
    # Gazebo cuts a tick down to whole nanoseconds, and our clock must not drift from its.
    tick_s = max(int(tick_s * 1e9), 1) / 1e9
    exact = spec.step_s / tick_s
    ticks = max(1, round(exact))
    if not math.isclose(exact, ticks, rel_tol=1e-4):
        nearest = ticks * tick_s if spec.step_node.tag == "step" else 1 / (ticks * tick_s)
        raise spec.step_node.error(
            f"a step must last a whole number of physics ticks of {tick_s:g} s, not {exact:.4g}. "
            f"Use {nearest:.6g}, or change the tick."
        )
    return tick_s, ticks


def set_systems(scene: Scene, sensor_kinds: Iterable[str], gui: bool) -> None:
    """Loads the systems that the task needs, and leaves out the viewer's unless there is one."""
    viewer = ["SceneBroadcaster", "UserCommands"]
    wanted = ["Physics", *sorted({_SYSTEM_OF.get(kind, "Sensors") for kind in sensor_kinds})]
    wanted += viewer if gui else []
    # Models often bring these systems along, and a second instance would publish twice.
    for part in scene.parts("plugin"):
        if plugins.system(part.node) in _SENSING:
            part.parent.remove(part.node)
            scene.world.append(part.node)
    loaded = set()
    for plugin in scene.world.findall("plugin"):
        system = plugins.system(plugin)
        unneeded = system in (*viewer, "Sensors") and system not in wanted
        if unneeded or (system in loaded and system in _SENSING):
            scene.world.remove(plugin)
        loaded.add(system)
    for system in wanted:
        if system not in loaded:
            plugin = add_system(scene.world, system)
            if system == "Physics":  # Naming what each contact touches takes time in every tick.
                xml_tree.set_text(SubElement(plugin, "contacts"), "include_entity_names", "false")
    policies = xml_tree.find_or_add(scene.world, "gz:policies")
    xml_tree.set_text(policies, "include_server_config_plugins", "false")


def add_fence(scene: Scene) -> None:
    """Adds a system that echoes a message, by which to know that all contacts have arrived."""
    fence = add_system(scene.world, "TriggeredPublisher")
    SubElement(fence, "input", type="gz.msgs.Empty", topic=FENCE_IN)
    SubElement(fence, "output", type="gz.msgs.Empty", topic=FENCE_OUT)


def add_system(parent: Element, system: str) -> Element:
    dashed = "".join(f"-{letter.lower()}" if letter.isupper() else letter for letter in system)
    dashed = dashed.replace("force-torque", "forcetorque")  # the one library that is spelt so
    plugin = xml_tree.Node("plugin", filename=f"gz-sim{dashed}-system")
    plugin.set("name", f"gz::sim::systems::{system}")
    parent.append(plugin)
    return plugin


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
    scene.world.append(xml_tree.parse(camera.encode(), OVERVIEW))
    return f"{OVERVIEW}::mount::overview"
