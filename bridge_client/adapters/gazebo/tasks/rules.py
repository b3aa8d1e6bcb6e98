"""A world's <bridge:task> element: what is observed, done, drawn at a reset, and rewarded."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from bridge_client.adapters.gazebo.simulation.entities import Entities
from bridge_client.adapters.gazebo.simulation.world import Point, World
from bridge_client.adapters.gazebo.tasks import terms
from bridge_client.adapters.gazebo.tasks.costs import Costs
from bridge_client.adapters.robot_files.xml_tree import Node
from bridge_client.errors import TaskError

_SINGLE = ("control_rate", "horizon", "copies", "python", "reset_world")
_OF_AN_AGENT = ("observe", "act", "reward")
_ELEMENTS = (*_SINGLE, *_OF_AN_AGENT, "reset", "option", "point", "success", "failure", "agent")

T = TypeVar("T")


def at(node: Node, function: Callable[..., T], *arguments: Any) -> T:
    """Calls `function`, and blames `node` for what it refuses."""
    try:
        return function(*arguments)
    except TaskError as error:
        if str(error).startswith(node.where):
            raise
        raise node.error(error) from None


def _tagged(nodes: Iterable[Node], tag: str) -> list[Node]:
    return [node for node in nodes if node.tag == tag]


def _by_name(nodes: Iterable[Node]) -> dict[str, Node]:
    named: dict[str, Node] = {}
    for node in nodes:
        if named.setdefault(node.word("name"), node) is not node:
            raise node.error(f'the name "{node.word("name")}" is taken already.')
    return named


class AgentRules:
    """One agent's observation, action and own reward."""

    def __init__(self, node: Node, nodes: list[Node], role: str = "") -> None:
        self.node, self.role = node, role
        self.observes = [terms.Observe(node) for node in _tagged(nodes, "observe")]
        self.acts = [terms.Act(node) for node in _tagged(nodes, "act")]
        self.rewards = [terms.Reward(node) for node in _tagged(nodes, "reward")]
        self.action: list[float] = []  # the latest
        self.earned = 0.0  # in the latest step
        self.costs = Costs(self.rewards)
        self._bounds: list[tuple[float, float]] = []

    def action_space(self, world: World) -> spaces.Box:
        self._bounds = [pair for term in self.acts for pair in at(term.node, term.bounds, world)]
        low, high = np.array(self._bounds, np.float32).reshape(-1, 2).T
        return spaces.Box(low, high)

    def dead_ranges(self, world: World) -> list[str]:
        """A message for each <act> that asks more of a joint than it allows."""
        return [str(t.node.error(found)) for t in self.acts for found in t.dead_ranges(world)]

    def depth_limits(self, world: World) -> dict[str, float]:
        """The greatest value in each depth image, by its key."""
        sensed = (term for term in self.observes if "sensor" in term.node.attrib)
        specs = ((term, world.sensor_spec(term.node.word("sensor"))) for term in sensed)
        return {term.key: spec.far * term.scale for term, spec in specs if spec.kind == "depth"}

    def failure_reward(self, met: list[terms.Ending], horizon: int) -> float:
        return self.costs.failure_reward(met, horizon, self._bounds)

    def observe(self, world: World) -> Any:
        vector: list[float] = []
        images = {}
        for term in self.observes:
            values = at(term.node, term, world)
            if getattr(values, "ndim", 1) == 1:
                vector.extend(values)
            elif term.key in images or term.key == terms.VECTOR:
                raise term.node.error(f'the key "{term.key}" is taken. Give it another name="".')
            else:
                images[term.key] = values
        if not images:
            return np.array(vector, np.float32)
        return {**images, terms.VECTOR: np.array(vector, np.float32)} if vector else images

    def act(self, world: World, action: Any) -> None:
        values = np.ravel(action).tolist()
        if len(values) != len(self._bounds):
            raise TaskError(
                f"the <act> elements take {len(self._bounds)} numbers, got {len(values)}. "
                "A Task with its own action_space needs its own act()."
            )
        pairs = zip(values, self._bounds, strict=True)
        self.action = [min(max(value, low), high) for value, (low, high) in pairs]
        start = 0
        for term in self.acts:
            at(term.node, term, world, self.action[start : start + term.size])
            start += term.size


class Rules:
    """Parsing needs no Gazebo. Terms keep state, so each copy of the world has its own Rules."""

    def __init__(self, task: Node) -> None:
        self.node = task
        task.allow()
        nodes = task.children(_ELEMENTS)
        for node in nodes:
            if node.tag != "agent":
                node.children(())
        self._read_settings(nodes)
        self.options = {}
        for name, node in _by_name(_tagged(nodes, "option")).items():
            node.allow("name", text=True)
            numbers = node.numbers(None)
            self.options[name] = numbers[0] if len(numbers) == 1 else numbers
        self._point_nodes = _by_name(_tagged(nodes, "point"))
        self.points = self._read_points()
        self.resets = [terms.Reset(node, self.options) for node in _tagged(nodes, "reset")]
        self.successes = [terms.Ending(node) for node in _tagged(nodes, "success")]
        self.failures = [terms.Ending(node) for node in _tagged(nodes, "failure")]
        self.agents = self._read_agents(nodes)
        self.has_agents = "" not in self.agents
        self.succeeded = False
        self.failures_met: list[terms.Ending] = []

    def _read_settings(self, nodes: list[Node]) -> None:
        found: dict[str, Node] = {}
        for node in nodes:
            if node.tag in _SINGLE:
                if found.setdefault(node.tag, node) is not node:
                    raise node.error("may be given only once.")
                node.allow(*(("spacing", "shared") if node.tag == "copies" else ()), text=True)
        for tag, example in (("control_rate", "10"), ("horizon", "200")):
            if tag not in found:
                raise self.node.error(f"needs a <{tag}>, such as <{tag}>{example}</{tag}>.")
        self.control_rate = found["control_rate"]
        self.horizon = found["horizon"].whole()
        self.python = found.get("python")
        self.reset_world = found.get("reset_world")
        if self.reset_world is not None and self.reset_world.word(None) not in ("true", "false"):
            raise self.reset_world.error(f'expected true or false, got "{self.reset_world.text}".')
        self.copies, self.spacing, self.shared = 1, 0.0, []
        if "copies" in found:
            node = found["copies"]
            self.copies = node.whole()
            self.spacing = node.positive("spacing") if "spacing" in node.attrib else 0.0
            self.shared = node.words("shared") if "shared" in node.attrib else []

    def _read_points(self) -> dict[str, Point]:
        points: dict[str, Point] = {}
        for name, node in self._point_nodes.items():
            point = terms.point(node)
            for other in (point.at, point.toward):
                if other in self._point_nodes and other not in points:
                    raise node.error(f'the point "{other}" must come before this one.')
            points[name] = point
        return points

    def _read_agents(self, nodes: list[Node]) -> dict[str, AgentRules]:
        agent_nodes = _by_name(_tagged(nodes, "agent"))
        if not agent_nodes:
            return {"": AgentRules(self.node, nodes)}
        for node in _tagged(nodes, "act"):
            raise node.error("with several agents, it belongs inside an <agent>.")
        agents = {}
        for name, node in agent_nodes.items():
            node.allow("name", "role")
            own = node.children(_OF_AN_AGENT)
            for child in own:
                child.children(())
            agents[name] = AgentRules(node, [*own, *nodes], node.optional("role") or name)
        return agents

    def sensor_nodes(self) -> list[Any]:
        return [node for node in self.node.iter() if "sensor" in node.attrib]

    def check(self, world: World, entities: Entities) -> None:
        for name, model in entities.models.items():
            if model.shared and not model.static:
                raise self.node.error(
                    f'"{name}" is shared by the copies, so it must be static: otherwise each '
                    "reset would move it under the others."
                )
        for name, node in self._point_nodes.items():
            if name in entities.bodies:
                raise node.error(f'the name "{name}" is taken by a model.')
            at(node, world.position, name)

    def begin(self, world: World) -> None:
        """Notes the episode's first state, from which progress counts."""
        for agent in self.agents.values():
            agent.action = []
            agent.costs.begin()
            for term in agent.rewards:
                at(term.node, term.begin, world)

    def measure(self, world: World) -> None:
        """Evaluates the rewards and endings once, whichever of them a Task then asks for."""
        for agent in self.agents.values():
            paid = [at(term.node, term, world, agent.action) for term in agent.rewards]
            agent.earned = sum(paid)
            agent.costs.add(paid)
        met = [at(term.node, term, world) for term in self.successes]
        self.succeeded = bool(met) and all(met)
        self.failures_met = [term for term in self.failures if at(term.node, term, world)]

    def observe(self, world: World) -> Any:
        return self.each_agent(lambda agent: agent.observe(world))

    def each_agent(self, value: Callable[[AgentRules], Any]) -> Any:
        """A dict by agent, or the only agent's value."""
        if self.has_agents:
            return {name: value(agent) for name, agent in self.agents.items()}
        return value(self.agents[""])
