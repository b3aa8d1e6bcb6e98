"""A task as plain data, with the line of each entry. It needs no simulator, and it pickles."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bridge_client.tasks import series
from bridge_client.tasks.nodes import Node

#: Each is one value.
SETTINGS = (
    *("control_rate", "step", "horizon", "copies", "reward_floor", "reward_scale"),
    *("python", "reset_world", "communication_step", "new_instance"),
)
OF_AN_AGENT = ("observe", "act", "reward")
LISTS = (*OF_AN_AGENT, "reset", "randomize", "push", "success", "failure")
#: Each entry has a name.
NAMED = ("option", "default_pose", "set_point", "point", "quantity", "agent")
#: Each is read by one command.
SECTIONS = ("mujoco", "gazebo", "ros")
KEYS = (*SETTINGS, *LISTS, *NAMED, *SECTIONS)


class Spec:
    """It checks the task's outline. Each term checks its own entry when it meets a simulator."""

    def __init__(self, node: Node) -> None:
        self.node = node
        #: Where the files that the task names are looked for.
        self.folder = Path(node.file).parent.absolute()
        self._check_outline()
        self.step_node = self._step_node()
        value = self.step_node.positive(None)
        self.step_s = value if self.step_node.tag == "step" else 1 / value
        if (horizon := self.setting("horizon")) is None:
            raise node.lacks("horizon", "200")
        self.horizon = horizon.whole()
        self.copies = 1 if (copies := self.setting("copies")) is None else copies.whole()
        floor, scale = self.setting("reward_floor"), self.setting("reward_scale")
        self.reward_floor = None if floor is None else floor.number(None)
        self.reward_scale = 1.0 if scale is None else scale.positive(None)
        #: The default of each.
        self.options: dict[str, Any] = {}
        for name, option in self.named("option").items():
            option.allow("name", "value", text=True)
            numbers = option.numbers(option.value_key)
            self.options[name] = numbers[0] if len(numbers) == 1 else numbers
        #: The role of each agent. It is empty if the task has no agents.
        self.roles = {n: own.optional("role") or n for n, own in self.named("agent").items()}
        #: By the name of its set point.
        self.series = series.read(self.named("set_point"), self.folder)

    def setting(self, tag: str) -> Node | None:
        return next(iter(self.node.tagged(tag)), None)

    def section(self, tag: str) -> Node:
        """What the task says to one command. It is empty if the task says nothing."""
        if (found := self.setting(tag)) is None:
            found = type(self.node)(tag)
            found.where = self.node.file
        return found

    def entries(self, tag: str, agent: str = "") -> list[Node]:
        """An agent's own come before those for every agent."""
        own = self.named("agent")[agent].tagged(tag) if agent else []
        return own + self.node.tagged(tag)

    def named(self, tag: str) -> dict[str, Node]:
        found: dict[str, Node] = {}
        for node in self.node.tagged(tag):
            (name,) = node.names("name", 1)
            if found.setdefault(name, node) is not node:
                raise node.error(f'the name "{name}" is taken already.')
        return found

    def _check_outline(self) -> None:
        self.node.allow()
        nodes = self.node.children(KEYS)
        _refuse_children(node for node in nodes if node.tag not in ("agent", *SECTIONS))
        for tag in (*SETTINGS, *SECTIONS):
            for node in self.node.tagged(tag)[1:]:
                raise node.error("may be given only once.")
        for node in nodes:
            if node.tag in SETTINGS:
                node.allow(*(("spacing", "shared") if node.tag == "copies" else ()), text=True)
        for agent in self.node.tagged("agent"):
            agent.allow("name", "role")
            _refuse_children(agent.children(OF_AN_AGENT))
            for node in self.node.tagged("act"):
                raise node.error("with several agents, it belongs inside an <agent>.")

    def _step_node(self) -> Node:
        found = self.node.tagged("control_rate") + self.node.tagged("step")
        if not found:
            raise self.node.lacks("control_rate", "10")
        if len(found) > 1:
            raise found[1].error("control_rate says the same. Give only one of the two.")
        return found[0]


def _refuse_children(nodes: Iterable[Node]) -> None:
    for node in nodes:
        node.children(())
