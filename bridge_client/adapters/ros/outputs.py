"""The command topics: which joints each one carries, in what type and what order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bridge_client.adapters.ros.node import RosNode, full_name, interface
from bridge_client.adapters.ros.section import Entry, Section
from bridge_client.errors import BridgeError, TaskError, suggest
from bridge_client.tasks import names

POSITION, VELOCITY, EFFORT, TWIST = "position", "velocity", "effort", "twist"
#: The channels of a differential drive. No joint has such a name.
FORWARD, TURN = "linear x", "angular z"
_ARRAY, _STATE = "std_msgs/msg/Float64MultiArray", "sensor_msgs/msg/JointState"
_TRAJECTORY = "trajectory_msgs/msg/JointTrajectory"
_TWIST, _STAMPED = "geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped"
_KINDS = {
    POSITION: (_ARRAY, _STATE, _TRAJECTORY),
    VELOCITY: (_ARRAY, _STATE),
    EFFORT: (_ARRAY, _STATE),
    TWIST: (_TWIST, _STAMPED),
}


@dataclass(frozen=True)
class Channel:
    """One commanded number."""

    mode: str
    #: NaN stands for the joint's present position.
    safe: float
    #: For a position: how fast it may change, and how far it may lie from the joint's own.
    speed: float = math.inf
    reach: float = math.inf
    #: How fast its joint may move on the way to the start pose.
    top_speed: float = math.inf


class Output:
    def __init__(self, entry: Entry, topic: str, joints: Sequence[str], mode: str) -> None:
        self.topic, self.joints, self._mode = topic, list(joints), mode
        self._entry = node = entry.node
        by_name = {kind.rpartition("/")[2]: kind for kind in _KINDS[mode]}
        self._kinds = _KINDS[mode]
        if "type" in node.attrib:
            self._kinds = (by_name[node.choice("type", by_name, "")],)
        self._has_order = len(joints) == 1 or node.get("joints", "").split() == self.joints
        self._frame = node.optional("frame") or "base_link"
        self.kind = self.resolved = ""
        self._publisher: Any = None

    def open(self, node: RosNode, step_s: float) -> None:
        self._node, self._step_s = node, step_s
        with self._entry.blamed():
            self.resolved = node.resolve(self.topic)

    def find_controller(self) -> str:
        """Learns the type and the order from whoever subscribes. Says what is still missing."""
        if self.kind:
            return ""
        if not (subscribers := self._node.subscribers(self.topic)):
            return f"Nothing subscribes to {self.resolved}. {self._node.existing(published=False)}"
        taken = sorted({each.topic_type for each in subscribers})
        if len(fitting := [kind for kind in taken if kind in self._kinds]) != 1:
            raise self._entry.error(
                f"{self.resolved} takes {' and '.join(taken)}; "
                f"expected one of {', '.join(self._kinds)}."
            )
        if fitting == [_ARRAY] and not (self._learn_order(subscribers) or self._has_order):
            return (
                f"The numbers on {self.resolved} have no names, and no subscriber has the "
                "parameter `joints`. List them in the controller's order, in the ros section: "
                f"command: {{topic: {self.topic}, joints: [...]}}."
            )
        (self.kind,) = fitting
        return ""

    def connect(self) -> str:
        """The same, and it makes the publisher. Until it is matched, commands would be lost."""
        if missing := self.find_controller():
            return missing
        if self._publisher is None:
            if self._node.namesakes(self.topic):
                raise BridgeError(self._taken())
            self._publisher = self._node.publisher(self.kind, self.topic)
        elif self._node.namesakes(self.topic) > 1:
            raise BridgeError(self._taken())
        return self.fault()

    def _taken(self) -> str:
        return f"Another bridge-client sends commands on {self.resolved}. Stop it first."

    def fault(self) -> str:
        # Discovery has no end, so the other may show only after both have begun.
        if self._node.namesakes(self.topic) > 1:
            return self._taken()
        matched = self._publisher.get_subscription_count() and self._node.subscribers(self.topic)
        return "" if matched else f"No subscriber is connected to {self.resolved}."

    def rivals(self) -> list[str]:
        """The other nodes that may send commands there."""
        return sorted(set(map(full_name, self._node.publishers(self.topic))))

    def publish(self, commands: Mapping[str, float]) -> None:
        values = [float(commands[name]) for name in self.joints]
        message = self._publisher.msg_type()
        if self.kind == _ARRAY:
            message.data = values
        elif self.kind == _STATE:
            message.header.stamp, message.name = self._node.stamp(), self.joints
            setattr(message, self._mode, values)
        elif self.kind == _TRAJECTORY:
            # With no stamp it begins on arrival. With one, a late command would be dropped.
            point = interface(f"{_TRAJECTORY}Point")(positions=values)
            due = point.time_from_start
            due.sec, due.nanosec = divmod(round(self._step_s * 1e9), 10**9)
            message.joint_names, message.points = self.joints, [point]
        else:
            twist = getattr(message, "twist", message)
            twist.linear.x, twist.angular.z = values
            if self.kind == _STAMPED:
                message.header.stamp, message.header.frame_id = self._node.stamp(), self._frame
        self._publisher.publish(message)

    def flush(self) -> None:
        if self._publisher is not None:
            self._node.flush(self._publisher)

    def _learn_order(self, subscribers: Sequence[Any]) -> bool:
        """ros2_control's forward controllers have it as a parameter."""
        for owner in sorted(set(map(full_name, subscribers))):
            # Until a node is discovered, its endpoints have a name that is not valid.
            value = None if "_UNKNOWN_" in owner else self._node.parameter(owner, "joints")
            if value is None or not (order := list(value.string_array_value)):
                continue
            if sorted(order) != sorted(self.joints) or (self._has_order and order != self.joints):
                raise self._entry.error(
                    f"{owner} takes the joints [{', '.join(order)}], and the task would send "
                    f"[{', '.join(self.joints)}]."
                )
            value = self._node.parameter(owner, "interface_name")
            if value is not None and value.string_value in _KINDS.keys() - {self._mode}:
                raise self._entry.error(
                    f"{owner} takes each joint's {value.string_value}, and the task would send "
                    f"its {self._mode}."
                )
            self.joints = order
            return True
        return False


def listed_joints(section: Section, known: Sequence[str]) -> set[str]:
    entries = [each.node for each in section.entries("command") if "joints" in each.node.attrib]
    return {name for node in entries for name in names.matching(node, "joints", known)}


def plan(section: Section, channels: Mapping[str, Channel]) -> list[Output]:
    """An entry with no `joints` takes all that the others leave."""
    left = {name: own.mode for name, own in channels.items() if own.mode != TWIST}
    driven, outputs = list(left), []
    for entry in sorted(section.entries("command"), key=lambda e: "joints" not in e.node.attrib):
        node = entry.node
        joints = names.matching(node, "joints", driven) if "joints" in node.attrib else list(left)
        modes = set()
        for name in joints:
            if name not in left:
                why = "is listed twice." if name in driven else "is driven by no `act` entry."
                raise node.error(f'"{name}" {why}{suggest(name, left)}')
            modes.add(left.pop(name))
        if len(modes) != 1:
            got = " and ".join(sorted(modes)) or "no joints"
            raise node.error(f"a topic carries one kind of command, and this would get {got}.")
        outputs.append(_of_joints(entry, joints, modes.pop()))
    for mode in dict.fromkeys(left.values()):
        joints = [name for name, own in left.items() if own == mode]
        outputs.append(_of_joints(section.usual("command"), joints, mode))
    if FORWARD in channels:
        entry = section.first("diff_drive")
        outputs.append(Output(entry, entry.topic, (FORWARD, TURN), TWIST))
    elif section.entries("diff_drive"):
        raise TaskError(f"{section.node.where}: ros: diff_drive: the task sends no Twist.")
    return outputs


def _of_joints(entry: Entry, joints: Sequence[str], mode: str) -> Output:
    return Output(entry, entry.topic or f"forward_{mode}_controller/commands", joints, mode)
