"""The names and units of what a task observes and commands."""

from collections.abc import Sequence

from bridge_client.adapters.gazebo.simulation.world import World
from bridge_client.adapters.gazebo.tasks.quantities import ANGLES, IMU, QUANTITIES, XYZ
from bridge_client.adapters.gazebo.tasks.terms import Act, Observe
from bridge_client.adapters.robot_files.xml_tree import Node
from bridge_client.tasks.signals import declarable, elements, encoded
from bridge_client.wire.signals import Signal

_UNITS = {
    "position": "m",
    "orientation": "rad",
    "linear_velocity": "m/s",
    "angular_velocity": "rad/s",
}
_IMU_UNITS = dict(zip(IMU, ["rad"] * 3 + ["rad/s"] * 3 + ["m/s^2"] * 3, strict=True))


def observed(terms: Sequence[Observe], world: World) -> list[Signal]:
    """For the numbers of the vector. An image is known by its key."""
    signals = []
    for term in terms:
        if getattr(values := term.measure(world), "ndim", 1) == 1:
            measured = _measured(term.node, world, len(values))
            signals += encoded(measured, sin_cos=term.sin_cos, scale=term.scale)
    return signals


def commanded(terms: Sequence[Act], world: World) -> list[Signal]:
    signals = []
    for term in terms:
        if term.kind == "diff_drive":
            wheels = f"diff_drive({', '.join(term.joints)})"
            signals += [Signal(f"{wheels}.speed", "m/s"), Signal(f"{wheels}.turn", "rad/s")]
        else:
            signals += [_of_joint(name, term.kind, world) for name in term.joints]
    return signals


def shared(by_agent: Sequence[Sequence[Signal]]) -> list[Signal]:
    """A role's signals. Each of its agents may name bodies and joints of its own."""
    return declarable(
        Signal(*(" | ".join(sorted(set(texts))) for texts in zip(*alike, strict=True)))
        for alike in zip(*by_agent, strict=True)
    )


def _measured(node: Node, world: World, size: int) -> list[Signal]:
    kind = node.kind(QUANTITIES)
    if kind.startswith("joint_"):
        joints = [(_of_joint(name, kind, world), world.joint(name)) for name in node.words(kind)]
        return [each for own, joint in joints for each in elements(own.name, joint.axes, own.unit)]
    if kind == "distance":
        axes = "".join(sorted(_axes(node, XYZ)))
        along = "" if len(axes) == len(XYZ) else f".{axes}"
        return [Signal(f"distance({', '.join(sorted(node.words(kind)))}){along}", "m")]
    name = node.word(kind)
    how = [f"{key} {node.word(key)}" for key in ("from", "frame", "touching") if key in node.attrib]
    ending = f" ({', '.join(how)})" if how else ""
    if kind != "sensor":
        known = ANGLES if kind == "orientation" else XYZ
        return [Signal(f"{name}.{kind}.{a}{ending}", _UNITS[kind]) for a in _axes(node, known)]
    sensor = world.sensor_spec(name).kind
    if sensor == "imu":
        return [Signal(f"{name}.{axis}", _IMU_UNITS[axis]) for axis in _axes(node, IMU)]
    return elements(name + ending, size, "m" if sensor == "lidar" else "")


def _of_joint(name: str, kind: str, world: World) -> Signal:
    joint, quantity = world.joint(name), kind.removeprefix("joint_")
    units = {"position": joint.unit, "velocity": f"{joint.unit}/s", "force": joint.effort_unit}
    return Signal(f"{name}.{quantity}", units[quantity])


def _axes(node: Node, known: Sequence[str]) -> Sequence[str]:
    return node.words("axes") if "axes" in node.attrib else known
