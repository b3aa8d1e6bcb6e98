"""JointState, matched by name."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bridge_client.adapters.ros.description import unscoped
from bridge_client.adapters.ros.inputs.base import Input, Unusable
from bridge_client.adapters.ros.section import Entry
from bridge_client.errors import listed
from bridge_client.tasks.backend import Reader


def part_of(field: str, joint: str) -> str:
    return f'{field} of "{joint}"'


class JointStates(Input):
    kind = "sensor_msgs/msg/JointState"
    comes_in_pieces = True

    def __init__(self, entries: Sequence[Entry]) -> None:
        super().__init__(entries)
        # By field of the message, and then by joint.
        self._parts: dict[str, dict[str, str]] = {}
        self._heard: frozenset[str] = frozenset()

    def reader(self, field: str, joints: Sequence[str]) -> Reader:
        parts = [part_of(field, unscoped(joint)) for joint in joints]
        self._parts.setdefault(field, {}).update(zip(map(unscoped, joints), parts, strict=True))
        self.need(*parts)
        return lambda: np.array([[self.values[part] for part in parts]])

    def decode(self, message: Any) -> Iterator[tuple[str, Any]]:
        names = message.name
        self._heard = self._heard.union(names)
        for field, parts in self._parts.items():
            values = getattr(message, field)
            for index, name in enumerate(names if values else ()):
                if (part := parts.get(name)) is None:
                    continue
                if len(values) != len(names):
                    yield part, Unusable(f"has {len(values)} of {field} for {len(names)} names.")
                elif math.isfinite(values[index]):
                    yield part, values[index]
                else:  # as from ros2_control, for an interface that the joint lacks
                    yield part, Unusable(f"gives {values[index]} for the {part}.")

    def lacking(self, part: str) -> str:
        return f"has no {part}. Its joints are: {listed(sorted(self._heard), 30) or 'none'}."
