"""The `ros` section of a task file."""

import math
from dataclasses import dataclass

from bridge_client.errors import suggest
from bridge_client.tasks.nodes import Node, YamlNode
from bridge_client.tasks.spec import Spec

#: For each kind of entry: its usual topic, and the keys that it takes besides `topic`.
_ENTRIES = {
    "joint_states": ("joint_states", ("timeout",)),
    "imu": ("imu/data", ("timeout", "body", "sensor", "rpy")),
    "odometry": ("odom", ("timeout", "body", "rpy")),
    "pose": ("pose", ("timeout", "body")),
    "scan": ("scan", ("timeout", "sensor", "rays", "angles", "far")),
    "image": ("image_raw", ("timeout", "sensor", "kind", "width", "height", "far")),
    "twist": ("cmd_vel", ("timeout", "type")),
    "command": ("", ("type", "joints")),
    "diff_drive": ("cmd_vel", ("type", "frame")),
}
_SINGLE = ("twist", "diff_drive", "set_point", "reset")
_SETTINGS = ("robot", "joints", "stop", "ease", "timeout", "stamps", "reset")
_TIMEOUT_S = 0.2
# Lidars, cameras and people are slower than encoders.
_SLOW, _SLOW_TIMEOUT_S = ("scan", "image", "twist"), 0.5


@dataclass(frozen=True)
class Entry:
    node: Node
    topic: str
    timeout_s: float


class Section:
    def __init__(self, spec: Spec) -> None:
        self.node = node = spec.section("ros")
        children = node.children((*_ENTRIES, "set_point", "reset"))
        node.allow(*_SETTINGS, *_ENTRIES, "set_point")
        for child in children:
            child.children(spec.named("set_point") if child.tag == "set_point" else ())
        for key in _SINGLE:
            for second in self._nodes(key)[1:]:
                raise second.error("may be given only once.")
        self.folder, self.step_s = spec.folder, spec.step_s
        self.timeout_s = node.positive("timeout", max(_TIMEOUT_S, 2 * spec.step_s))
        self.checks_stamps = node.choice("stamps", ("checked", "ignored"), "checked") == "checked"
        self.stop_topic = node.optional("stop") or "stop"
        self.ease_s = node.number("ease", 2.0)
        if self.ease_s < 0:
            raise node.error(f"ease: expected seconds from 0, got {self.ease_s:g}.")
        self.reset, self.reset_service = node.choice("reset", ("prompt", "pose"), "prompt"), ""
        for reset in node.tagged("reset"):
            reset.allow("service")
            self.reset, self.reset_service = "service", reset.word("service")
        if "set_point" in node.attrib:
            raise node.error("set_point: expected lines of `NAME: SOURCE`, such as vx: linear.x.")
        self.set_points = next(iter(node.tagged("set_point")), YamlNode("set_point", node.where))
        self.set_points.allow(*spec.named("set_point"))
        self._entries = {key: list(map(self._entry, self._nodes(key))) for key in _ENTRIES}
        self._refuse_unknown_names(spec)

    def entries(self, key: str) -> list[Entry]:
        return self._entries[key]

    def usual(self, key: str) -> Entry:
        """The entry that stands in where the section has none."""
        return self._entry(YamlNode(key, self.node.where))

    def first(self, key: str) -> Entry:
        return next(iter(self._entries[key]), None) or self.usual(key)

    def latched(self, node: Node) -> Entry:
        """For a topic whose latest value holds for ever."""
        node.allow("topic")
        return Entry(node, node.word("topic"), math.inf)

    def _nodes(self, key: str) -> list[Node]:
        """A bare name is short for {topic: NAME}."""
        found = self.node.tagged(key)
        for topic in self.node.words(key) if key in _ENTRIES and key in self.node.attrib else ():
            found.append(node := YamlNode(key, self.node.where))
            node.put("topic", [topic])
        return found

    def _entry(self, node: Node) -> Entry:
        topic, keys = _ENTRIES[node.tag]
        node.allow("topic", *keys)
        timeout_s = max(self.timeout_s, _SLOW_TIMEOUT_S if node.tag in _SLOW else 0)
        return Entry(node, node.optional("topic") or topic, node.positive("timeout", timeout_s))

    def _refuse_unknown_names(self, spec: Spec) -> None:
        """An entry for a misspelt body would leave the right one to the usual topic."""
        terms = [term for top in spec.node if top is not self.node for term in top.iter()]
        known = {word for term in terms for text in term.attrib.values() for word in text.split()}
        for entry in (entry for entries in self._entries.values() for entry in entries):
            for key in ("body", "sensor"):
                if (name := entry.node.optional(key)) is not None and name not in known:
                    raise entry.node.error(f'the task has no {key} "{name}".{suggest(name, known)}')
