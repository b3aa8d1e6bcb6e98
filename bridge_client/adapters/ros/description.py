"""What the robot's URDF says: its joints with their limits, and where its frames lie."""

import math
from collections.abc import Sequence

from bridge_client.adapters.ros.frames import Transform
from bridge_client.errors import TaskError, listed, suggest
from bridge_client.tasks.backend import Joint
from bridge_client.tasks.nodes import Node

_UNITS = {"revolute": "rad", "continuous": "rad", "prismatic": "m"}


def unscoped(name: str) -> str:
    """A task may call a joint robot::hinge, and ROS knows no such scopes."""
    return name.rpartition("::")[2]


class Description:
    def __init__(self, joints: Sequence[str] = ()) -> None:
        """With no URDF: `joints` turn without limits, and no frame is known."""
        self.joints = {name: Joint() for name in joints}
        self.links: list[str] = []
        # By link: the link that it is fixed to, and its place there.
        self._fixed: dict[str, tuple[str, Transform]] = {}
        self._root: str | None = None
        self._model_names = {"robot"}

    @classmethod
    def of_urdf(cls, robot: Node) -> "Description":
        if robot.tag != "robot":
            raise robot.error("expected a URDF, whose root is <robot>.")
        self = cls()
        self.links = [link.word("name") for link in robot.tagged("link")]
        self._model_names.add(robot.get("name", "robot"))
        children = set()
        for joint in robot.tagged("joint"):
            parent, child = (_part(joint, tag).word("link") for tag in ("parent", "child"))
            if child in children:
                raise joint.error(f'the link "{child}" has a parent already.')
            children.add(child)
            if (kind := joint.word("type")) in _UNITS:
                self.joints[joint.word("name")] = _limits(joint, kind)
            elif kind == "fixed":
                if self._anchor(parent)[0] == child:
                    raise joint.error("the fixed joints form a loop.")
                self._fixed[child] = parent, _origin(joint)
        self._root = next((link for link in self.links if link not in children), None)
        return self

    def joint(self, name: str) -> Joint:
        if (joint := self.joints.get(unscoped(name))) is None:
            raise TaskError(
                f'the robot has no joint "{name}" with one axis.{suggest(name, self.joints)} '
                f"It has: {listed(sorted(self.joints), 20) or 'none'}."
            )
        return joint

    def is_on_base(self, body: str) -> bool:
        """Whether it moves as one with the base, which a robot's IMU and odometry measure."""
        return self._root != "world" and self._anchor(self._link(body))[0] == self._root

    def place(self, body: str, frame: str) -> Transform | None:
        """Where the body lies in the frame, if the two are fixed to each other."""
        (anchor, own), (other, frames) = self._anchor(self._link(body)), self._anchor(frame)
        return frames.inverse().then(own) if anchor == other else None

    def _link(self, body: str) -> str:
        name = unscoped(body)
        is_model = name in self._model_names and name not in self.links
        return self._root if is_model and self._root else name

    def _anchor(self, link: str) -> tuple[str, Transform]:
        """The link nearest to the root that this one is fixed to, and its place there."""
        place = Transform.of()
        while link in self._fixed:
            link, origin = self._fixed[link]
            place = origin.then(place)
        return link, place


def _part(joint: Node, tag: str) -> Node:
    if not (found := joint.tagged(tag)):
        raise joint.error(f"needs a <{tag}>.")
    return found[0]


def _origin(joint: Node) -> Transform:
    origins = joint.tagged("origin")[:1]
    given = {key: own.numbers(key, 3) for own in origins for key in ("xyz", "rpy") if own.get(key)}
    return Transform.of(**given)


def _limits(joint: Node, kind: str) -> Joint:
    if kind == "continuous" and not joint.tagged("limit"):
        return Joint()
    limit = _part(joint, "limit")
    low, high = -math.inf, math.inf
    if kind != "continuous":
        low, high = limit.number("lower", 0.0), limit.number("upper", 0.0)
    # Exporters write 0 or -1 where nobody has filled in a limit.
    effort, speed = (max(limit.number(key, 0.0), 0) or math.inf for key in ("effort", "velocity"))
    return Joint(_UNITS[kind], low=low, high=high, effort=effort, top_speed=speed)
