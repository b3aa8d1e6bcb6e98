"""What a task says to Gazebo alone, and the world that a robot gets if it comes without one."""

from pathlib import Path
from typing import Any

from bridge_client.adapters.robot_files import xml_tree
from bridge_client.tasks.nodes import Node

# DART takes the lower of two frictions, so this floor's leaves it to the robot.
_WORLD = b"""<sdf version="1.9"><world name="robot_world">
  <gravity>0 0 -9.81</gravity>
  <scene><ambient>0.6 0.6 0.6</ambient><background>0.85 0.9 0.95</background></scene>
  <light name="sun" type="directional">
    <direction>0.3 0.4 -1</direction><diffuse>0.8 0.8 0.8 1</diffuse>
  </light>
  <model name="floor"><static>true</static><link name="ground">
    <collision name="plane">
      <geometry><plane><size>200 200</size></plane></geometry>
      <surface><friction><ode><mu>1000</mu><mu2>1000</mu2></ode></friction></surface>
    </collision>
    <visual name="plane">
      <geometry><plane><size>200 200</size></plane></geometry>
      <material><ambient>0.8 0.8 0.8 1</ambient><diffuse>0.8 0.8 0.8 1</diffuse></material>
    </visual>
  </link></model>
  <include><name>robot</name></include>
</world></sdf>"""


def check_settings(settings: Node, is_robot: bool) -> None:
    """`settings` is the task's section `gazebo`."""
    settings.allow("tick", "base", "floor")
    given: list[str] = [key for key in ("base", "floor") if key in settings.attrib]
    given += [node.tag for node in settings.children(["args"])]
    if given and not is_robot:
        raise settings.error(f"{given[0]} is for a robot alone. In a world, its <include> says it.")


def is_robot(root: xml_tree.Node) -> bool:
    return root.tag == "robot" or (root.find("model") is not None and root.find("world") is None)


def around(robot: Path, settings: Node) -> xml_tree.Node:
    """The root of a world that includes it."""
    root = xml_tree.parse(_WORLD, str(robot), lines=False)
    world = root[0]
    include: Any = world[-1]
    xml_tree.set_text(include, "uri", robot.resolve())

    def choose(tag: str, text: str, **attributes: str) -> None:
        include.append(node := xml_tree.Node(tag, attributes))
        node.text, node.where = text, settings.where

    if "base" in settings.attrib:
        choose("bridge:base", settings.choice("base", ("fixed", "free"), "free"))
    for arguments in settings.tagged("args"):
        include.where = settings.where
        for name, value in arguments.attrib.items():
            choose("bridge:arg", value, name=name)
    if settings.choice("floor", ("true", "false"), "true") == "false":
        world.remove(world.findall("model")[0])
    return root
