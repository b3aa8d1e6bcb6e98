"""The set points of a deployed policy, which an operator gives."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bridge_client.adapters.ros.inputs.base import Input, Unusable
from bridge_client.adapters.ros.section import Entry, Section
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Reader

_FIELDS = [f"{vector}.{axis}" for vector in ("linear", "angular") for axis in "xyz"]
_USUAL = {"vx": "linear.x", "vy": "linear.y", "yaw_rate": "angular.z"}


class Twist(Input):
    """Silence means rest, as it does to ROS's own base controllers."""

    required = is_measurement = False

    def __init__(self, entry: Entry) -> None:
        super().__init__([entry])
        kind = entry.node.choice("type", ("Twist", "TwistStamped"), "Twist")
        self.kind = f"geometry_msgs/msg/{kind}"

    def decode(self, message: Any) -> Iterator[tuple[str, Any]]:
        twist = getattr(message, "twist", message)
        values = [getattr(own, axis) for own in (twist.linear, twist.angular) for axis in "xyz"]
        if not all(map(math.isfinite, values)):
            raise Unusable(f"gives {values}.")
        yield "twist", values

    def sample(self) -> None:
        super().sample()
        self.values = dict(zip(_FIELDS, self.latest("twist") or [0.0] * 6, strict=True))


class Number(Input):
    kind = "std_msgs/msg/Float64"
    is_measurement = False

    def decode(self, message: Any) -> Iterator[tuple[str, Any]]:
        if not math.isfinite(message.data):
            raise Unusable(f"gives {message.data}.")
        yield "value", message.data

    def forget(self) -> None:
        """Its publisher need not say it again."""


class SetPoints:
    def __init__(self, section: Section) -> None:
        self._section, self._node = section, section.set_points
        self.twist = Twist(section.first("twist"))
        self.inputs: list[Input] = [self.twist]
        #: For those that the section leaves out, whether they have more than one value.
        self.unmapped: dict[str, bool] = {}

    def reader(self, name: str, low: float, high: float) -> Reader | None:
        """A value beyond the task's range is clipped, since the policy has never seen one."""
        for node in self._node.tagged(name):
            self.inputs.append(number := Number([self._section.latched(node)]))
            number.need("value")
            return lambda: np.clip([[number.values["value"]]], low, high)
        source = self._node.optional(name) or _USUAL.get(name)
        if source in _FIELDS:
            self.twist.need("twist")
            # Clipping a silence would make it a command to move.
            self.twist.required |= not low <= 0 <= high
            return lambda: np.clip([[self.twist.values[source]]], low, high)
        if source is None:
            self.unmapped[name] = low < high
        if source in (None, "task"):
            return None
        try:
            value = self._node.number(name)
        except TaskError:
            raise self._node.error(
                f"{name}: expected a number, {{topic: NAME}}, task, or a field of the Twist such "
                f'as linear.x; got "{source}".'
            ) from None
        if not low <= value <= high:
            raise self._node.error(f"{name}: the task has {low:g} to {high:g}; got {value:g}.")
        return lambda: np.array([[value]])
