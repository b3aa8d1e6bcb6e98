"""What is known about a world's plugins, and how they give up the joints that a task drives.

The lists only say which fast ways are worth a probe. A plugin on none of them is taken to keep
state, and to reach anything in its world.
"""

from collections.abc import Collection
from typing import Any
from xml.etree.ElementTree import Element

from bridge_client.adapters.gazebo.world_file.scene import Part, Scene
from bridge_client.adapters.robot_files import xml_tree

# They run the simulation or report on it, and move nothing themselves.
_PASSIVE = {
    *("AirPressure", "AirSpeed", "Altimeter", "Contact", "ForceTorque", "Imu", "Magnetometer"),
    *("NavSat", "LogicalCamera", "Sensors", "Label", "Physics", "SceneBroadcaster"),
    *("JointStatePublisher", "OdometryPublisher", "PosePublisher", "UserCommands"),
}
# Physics takes a force in place of a velocity, so these can overrule the task.
_FORCE_DRIVERS = {
    *("ApplyJointForce", "JointController", "JointPositionController"),
    *("JointTrajectoryController", "Thruster"),
}
_VELOCITY_DRIVERS = {"AckermannSteering", "DiffDrive", "MecanumDrive"}
# They follow no clock, and store nothing that would take more than a few steps to show.
_FORGETFUL = {
    *(_FORCE_DRIVERS - {"Thruster"}),
    *_VELOCITY_DRIVERS,
    *("AdvancedLiftDrag", "ApplyLinkWrench", "Buoyancy", "DetachableJoint", "LiftDrag"),
    *("VelocityControl", "WheelSlip"),
}
# A JointTrajectoryController has one of each for each joint, in the joints' order.
_PER_JOINT = ("joint_name", "initial_position", "position_", "velocity_")


def system(plugin: Element) -> str:
    """The class of one of Gazebo's own systems, or "" for any other plugin."""
    space, _, name = plugin.get("name", "").rpartition("::")
    return name if space in ("gz::sim::systems", "ignition::gazebo::systems") else ""


def active(scene: Scene) -> list[Part]:
    """The plugins that may move something."""
    return [part for part in scene.plugins() if system(part.node) not in _PASSIVE]


def unknown(scene: Scene) -> list[str]:
    """Whatever may keep state or follow the clock, each as a message would name it."""
    found = [describe(part) for part in active(scene) if system(part.node) not in _FORGETFUL]
    return found + [f"the <{node.tag}> at {node.where}" for node in scene.opaque()]


def survives_world_reset(scene: Scene) -> bool:
    """Gazebo 10.1's Buoyancy and Contact look only for new entities, and find none after it.

    A probe would miss that whenever its bodies stay out of the water, or touch nothing.
    """
    systems = {system(part.node) for part in scene.plugins()}
    feels = any(part.node.get("type") == "contact" for part in scene.parts("sensor"))
    return "Buoyancy" not in systems and not (feels and "Contact" in systems)


def describe(part: Part) -> str:
    return f"{system(part.node) or part.node.get('name')} ({part.node.where})"


def drop_ros_plugins(scene: Scene) -> list[str]:
    """Removes what only Gazebo Classic can load, or waits for ROS. Returns what to tell."""
    notes = []
    for part in scene.plugins():
        file = part.node.get("filename", "")
        if file.startswith("libgazebo_") or "_ros2_control" in file:
            part.parent.remove(part.node)
            needs = "Gazebo Classic" if file.startswith("libgazebo_") else "ROS"
            notes.append(f"{part.node.where}: left out {file}, which needs {needs}.")
    return notes


def drop_batteries(scene: Scene) -> None:
    """An empty battery stops its model's joints, which would look like a plugin's hold on them."""
    for part in scene.plugins():
        if system(part.node) == "LinearBatteryPlugin":
            part.parent.remove(part.node)


def run_before_the_task(scene: Scene) -> None:
    """The last command in a tick counts, and a reset of the world puts plugins after ours."""
    priorities = {}
    for part in active(scene):
        given: Any = next((n for n in part.node if n.tag == "gz:system_priority"), None)
        priorities[part.node] = 0 if given is None else int(given.number(None))
    shift = max([-1, *priorities.values()]) + 1
    for plugin, priority in priorities.items():
        xml_tree.set_text(plugin, "gz:system_priority", priority - shift)


def step_aside(scene: Scene, driven: Collection[str], contested: Collection[str]) -> list[str]:
    """Takes the `driven` joints from Gazebo's controllers, and the `contested` from any plugin.

    Returns what to tell the user.
    """
    notes = []
    joints = {part.name: part.node for part in scene.parts("joint")}
    for part in active(scene):
        kind = system(part.node)
        if kind == "JointTrajectoryController" and part.node.find("joint_name") is None:
            _name_all_joints(part, joints)
        named = {node: _joint_named(node, part.scope, joints) for node in part.node.iter()}
        named = {node: joint for node, joint in named.items() if joint}
        if kind in _FORCE_DRIVERS | _VELOCITY_DRIVERS:
            wanted = driven
        else:
            wanted = () if kind in _FORGETFUL else contested
        taken = [node for node, joint in named.items() if joint in wanted]
        if not taken:
            continue
        label = kind or part.node.get("name")
        if len(taken) == len(named):
            part.parent.remove(part.node)
            notes.append(f"{part.node.where}: left out {label}: the task drives its joints.")
            continue
        if kind not in _VELOCITY_DRIVERS:  # The task's command replaces theirs.
            for node in taken:
                _remove_entry(part.node, node)
        names = ", ".join(named[node] for node in taken)
        notes.append(f"{part.node.where}: {label} leaves {names} to the task.")
    return notes


def _joint_named(node: Element, scope: str, joints: Collection[str]) -> str:
    if "link" in node.tag.lower() or "topic" in node.tag.lower():
        return ""
    text = (node.text or "").strip()
    return next((name for name in (f"{scope}::{text}", text) if name in joints), "")


def _name_all_joints(controller: Part, joints: dict[str, xml_tree.Node]) -> None:
    for name, joint in joints.items():
        scope, _, own = name.rpartition("::")
        kinds = ("continuous", "gearbox", "prismatic", "revolute")
        if scope == controller.scope and joint.get("type") in kinds:
            entry = xml_tree.Node("joint_name")
            entry.text = own
            controller.node.append(entry)


def _remove_entry(plugin: Element, entry: Element) -> None:
    if system(plugin) != "JointTrajectoryController":
        next(parent for parent in plugin.iter() if entry in list(parent)).remove(entry)
        return
    index = plugin.findall("joint_name").index(entry)
    for tag in {node.tag for node in plugin if node.tag.startswith(_PER_JOINT)}:
        for node in plugin.findall(tag)[index : index + 1]:
            plugin.remove(node)
