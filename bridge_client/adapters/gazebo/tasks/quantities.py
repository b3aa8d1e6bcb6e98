"""The things that a task can measure. Observations, rewards and endings all draw on these."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from bridge_client.adapters.gazebo.simulation.world import World
from bridge_client.adapters.robot_files.xml_tree import Node
from bridge_client.errors import TaskError

Measure = Callable[[World], Any]  # gives a list or an array of numbers

XYZ = ("x", "y", "z")
ANGLES = ("roll", "pitch", "yaw")
IMU = (*ANGLES, "wx", "wy", "wz", "ax", "ay", "az")

# For each quantity, the attributes that refine it.
QUANTITIES = {
    "position": ("frame", "from", "axes"),
    "orientation": ("frame", "axes"),
    "linear_velocity": ("frame", "from", "axes"),
    "angular_velocity": ("frame", "from", "axes"),
    "distance": ("axes",),
    "joint_position": (),
    "joint_velocity": (),
    "sensor": ("touching", "axes"),
}


def measure(node: Node, kind: str, also: Sequence[str]) -> Measure:
    """Reads the quantity `kind` from `node`, which may have the attributes `also`."""
    node.allow(kind, *QUANTITIES[kind], *also)
    if kind == "distance":
        return distance(node, kind)
    if kind == "sensor":
        return _sensor(node)
    method = getattr(World, kind)
    if kind.startswith("joint_"):
        joints = node.words(kind)
        return lambda world: [value for joint in joints for value in world.joint_axes(joint, kind)]
    name, frame, origin = node.word(kind), node.optional("frame"), node.optional("from")
    axes = _axes(node, ANGLES if kind == "orientation" else XYZ)
    if origin is None:
        return lambda world: method(world, name, frame)[axes]
    return lambda world: (method(world, name, frame) - method(world, origin, frame))[axes]


def distance(node: Node, attribute: str) -> Measure:
    first, second = node.words(attribute, 2)
    axes = _axes(node, XYZ)
    return lambda world: [math.hypot(*(world.position(first) - world.position(second))[axes])]


def _sensor(node: Node) -> Measure:
    name, touching = node.word("sensor"), node.optional("touching")
    if "axes" not in node.attrib:
        return lambda world: world.sensor(name, touching)
    axes = _axes(node, IMU)

    def read_imu(world: World) -> Any:
        if world.sensor_spec(name).kind != "imu":
            raise TaskError("among sensors, only an IMU has axes.")
        return world.sensor(name, touching)[axes]

    return read_imu


def _axes(node: Node, known: Sequence[str]) -> list[int]:
    chosen = node.words("axes") if "axes" in node.attrib else known
    if not set(chosen) <= set(known) or len(set(chosen)) < len(chosen):
        raise node.error(f'axes: expected some of "{" ".join(known)}", got "{" ".join(chosen)}".')
    return [known.index(axis) for axis in chosen]
