"""One class for each element of the task language."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bridge_client.adapters.gazebo.simulation.world import Point, World
from bridge_client.adapters.gazebo.tasks import quantities
from bridge_client.adapters.gazebo.tasks.quantities import QUANTITIES
from bridge_client.adapters.robot_files.xml_tree import Node
from bridge_client.errors import TaskError
from bridge_client.tasks.terms import SHAPES, Threshold, one_or_each, option_range, sin_cos

VECTOR = "vector"  # the key of everything that is not an image
_POSE = ("x", "y", "z", "roll", "pitch", "yaw")


def _numbers(values: Any) -> Any:
    if getattr(values, "ndim", 1) != 1:
        raise TaskError("an image can only be observed. Use a Python Task to compute with it.")
    return values


class Observe:
    def __init__(self, node: Node) -> None:
        self.node = node
        kind = node.kind(QUANTITIES)
        self.measure = quantities.measure(node, kind, ("scale", "encode", "name"))
        self.key = node.optional("name") or node.words(kind)[0].rpartition("::")[2]
        self.scale = node.positive("scale", 1.0)
        self.sin_cos = node.choice("encode", ("plain", "sin_cos"), "plain") == "sin_cos"

    def __call__(self, world: World) -> Any:
        values = self.measure(world)
        if self.sin_cos:
            values = sin_cos(_numbers(values))
        if self.scale == 1:
            return values
        if getattr(values, "dtype", None) == np.uint8:
            raise TaskError("a camera's image takes no scale. The server scales its bytes.")
        return np.asarray(values) * self.scale


class Act:
    """Drives some joints from its share of the action."""

    _KINDS = ("joint_force", "joint_velocity", "joint_position", "diff_drive")

    def __init__(self, node: Node) -> None:
        self.node = node
        self.kind = kind = node.kind(self._KINDS)
        extra = {"diff_drive": ("radius", "separation"), "joint_position": ("speed",)}
        node.allow(kind, "min", "max", *extra.get(kind, ()))
        self.joints = node.words(kind)
        self.size = len(self.joints)
        if kind == "diff_drive":
            if self.size % 2:
                raise node.error("diff_drive: expected pairs of wheel joints: left, then right.")
            self.size = 2
            self._radius, self._separation = node.positive("radius"), node.positive("separation")
        self._speed = node.positive("speed", 1.0)
        self._low = self._high = None
        if "max" in node.attrib or "min" in node.attrib or kind != "joint_position":
            self._high = one_or_each(node, "max", self.size)
            mirrored = [-value for value in self._high]
            self._low = one_or_each(node, "min", self.size) if "min" in node.attrib else mirrored
            if any(low >= high for low, high in zip(self._low, self._high, strict=True)):
                raise node.error(f"expected min below max, got {self._low} and {self._high}.")

    def bounds(self, world: World) -> list[tuple[float, float]]:
        limits = [world.joint_limits(joint) for joint in self.joints]
        if self._low is not None and self._high is not None:
            return list(zip(self._low, self._high, strict=True))
        for joint, (low, high) in zip(self.joints, limits, strict=True):
            if not math.isfinite(high - low):
                raise TaskError(f'"{joint}" has no limits of its own, so give a max.')
        return limits

    def dead_ranges(self, world: World) -> Iterator[str]:
        bounds = self.bounds(world)
        if self.kind == "diff_drive":
            forward, turn = (max(-low, high) for low, high in bounds)
            fastest = max(forward, turn * self._separation / 2) / self._radius
            bounds = [(-fastest, fastest)] * len(self.joints)
        for name, (low, high) in zip(self.joints, bounds, strict=True):
            joint = world.joint(name)
            what, least, most = "a speed", -joint.top_speed, joint.top_speed
            if self.kind == "joint_force":
                what, least, most = "an effort", -joint.effort, joint.effort
            elif self.kind == "joint_position":
                what, least, most = "a position", joint.low, joint.high
            if joint.effort == 0:
                yield f'"{name}" allows an effort of 0, so no action can move it.'
            elif low < least or high > most:
                unit = f" {joint.effort_unit}" if self.kind == "joint_force" else ""
                yield (
                    f'"{name}" allows {what} from {least:g} to {most:g}{unit}, but the action asks '
                    f"for {low:g} to {high:g}. What lies beyond does nothing more: narrow min and "
                    "max, or raise the joint's <limit>."
                )

    def __call__(self, world: World, values: Sequence[float]) -> None:
        if self.kind == "diff_drive":
            forward, turn = values[0], values[1] * self._separation / 2
            for index, joint in enumerate(self.joints):
                rim = forward + turn if index % 2 else forward - turn
                world.set_joint_velocity(joint, rim / self._radius)
            return
        for joint, value in zip(self.joints, values, strict=True):
            if self.kind == "joint_force":
                world.set_joint_force(joint, value)
            elif self.kind == "joint_velocity":
                world.set_joint_velocity(joint, value)
            else:
                world.set_joint_position(joint, value, self._speed)


class Reset:
    """Draws a model's or a joint's start from ranges, which may name options as $NAME."""

    def __init__(self, node: Node, options: dict[str, Any]) -> None:
        self.node = node
        self._kind = node.kind(("model", "joint"))
        self._around = node.optional("around")
        if self._kind == "joint":
            ranges: Sequence[str] = ("position", "velocity")
            node.allow("joint", *ranges)
        elif self._around is None:
            ranges = _POSE
            node.allow("model", *ranges, "around")
        else:
            ranges = ("distance", "bearing", *_POSE[2:])
            node.allow("model", "around", *ranges)
            node.words("distance")
        self._names = node.words(self._kind)
        self._ranges = [name for name in ranges if name in node.attrib]
        for name in self._ranges:
            option_range(node, name, options)

    def __call__(self, world: World) -> None:
        for name in self._names:
            ranges = {r: option_range(self.node, r, world.options) for r in self._ranges}
            if self._kind == "joint":
                axes = world.joint(name).axes
                each = {r: world.random.uniform(*bounds, axes) for r, bounds in ranges.items()}
                world.place_joint(name, **each)
                continue
            drawn = {r: world.random.uniform(*bounds) for r, bounds in ranges.items()}
            if self._around is not None:
                if "bearing" not in drawn:
                    drawn["bearing"] = world.random.uniform(-math.pi, math.pi)
                distance, bearing = drawn.pop("distance"), drawn.pop("bearing")
                x, y, _ = world.position(self._around)
                drawn.update(x=x + distance * math.cos(bearing), y=y + distance * math.sin(bearing))
            world.place(name, **drawn)


class Reward:
    _KINDS = (*QUANTITIES, "progress", "action", "constant")

    def __init__(self, node: Node) -> None:
        self.node = node
        self._kind = kind = node.kind(self._KINDS)
        if kind == "constant":
            node.allow(kind)
            self._constant = node.number(kind)
        elif kind == "progress":
            node.allow(kind, "axes", "weight")
            self._measure = quantities.distance(node, kind)
        elif kind == "action":
            node.allow(kind, "weight")
        else:
            self._measure = quantities.measure(node, kind, ("weight", "shape", "target"))
        self._weight, self._target = node.number("weight", 1.0), node.number("target", 0.0)
        shape = node.choice("action" if kind == "action" else "shape", SHAPES, "linear")
        self._shape: Any = SHAPES[shape]
        self._last_distance = 0.0
        self.is_progress = kind == "progress"
        factor = self._constant if kind == "constant" else self._weight
        self.is_cost = factor <= 0 and not self.is_progress

    def high_cost(self, bounds: Sequence[tuple[float, float]]) -> float:
        """What a step costs with the action at these bounds, or a quantity 1 from its target."""
        if self._kind == "constant":
            return -self._constant
        if self._kind == "action":
            return -self._weight * sum(max(map(self._shape, pair)) for pair in bounds)
        return -self._weight

    def begin(self, world: World) -> None:
        if self._kind == "progress":
            (self._last_distance,) = self._measure(world)

    def __call__(self, world: World, action: Sequence[float]) -> float:
        """To be called once in each step."""
        if self._kind == "constant":
            return self._constant
        if self._kind == "progress":
            before = self._last_distance
            (self._last_distance,) = self._measure(world)
            return self._weight * (before - self._last_distance)
        values = action if self._kind == "action" else _numbers(self._measure(world))
        return self._weight * float(sum(self._shape(value - self._target) for value in values))


class Ending:
    """A <success>, which every number of its quantity must meet, or a <failure>, which any may."""

    def __init__(self, node: Node) -> None:
        self.node = node
        kind, test = node.kind(QUANTITIES), node.kind(Threshold.TESTS)
        self._measure = quantities.measure(node, kind, (test, "reward"))
        self.reward = node.number("reward", 0.0)
        self._is_met = Threshold(node)

    def __call__(self, world: World) -> bool:
        return self._is_met(_numbers(self._measure(world)))


def point(node: Node) -> Point:
    node.allow("name", "at", "offset", *(("toward", "distance") if "toward" in node.attrib else ()))
    offset = node.numbers("offset", 3) if "offset" in node.attrib else [0.0] * 3
    toward = node.optional("toward")
    return Point(node.word("at"), tuple(offset), toward, node.number("distance") if toward else 0.0)
