"""What a joint allows, read once from Gazebo."""

import math
from collections.abc import Iterable
from typing import Any

_AXES = {"BALL": 3, "REVOLUTE2": 2, "UNIVERSAL": 2}  # other moving joints have one
# The share of a joint's effort that a servo plans to brake with. The rest is for gravity and load.
_BRAKING_SHARE = 0.5


class Joint:
    """A joint that moves. Its limits are those of its first axis."""

    def __init__(self, handle: Any, ecm: Any, path: str) -> None:
        self.handle, self.path = handle, path  # The path is the one in topics.
        self.axes = _AXES.get(handle.type(ecm).name, 1)
        self.slides = handle.type(ecm).name == "PRISMATIC"
        self.unit = "m" if self.slides else "rad"
        self.low, self.high = -math.inf, math.inf
        self.effort = self.top_speed = math.inf
        self.damping, self.direction = 0.0, [0.0, 0.0, 1.0]  # along the joint's own axes
        self.braking = math.inf  # the deceleration that its effort can be trusted to give
        for axis in (handle.axis(ecm) or [])[:1]:
            way = axis.xyz()
            self.damping, self.direction = axis.damping(), [way.x(), way.y(), way.z()]
            # Old SDF writes "no limit" as 1e16, or as a negative effort or velocity.
            self.low = axis.lower() if axis.lower() > -1e15 else -math.inf
            self.high = axis.upper() if axis.upper() < 1e15 else math.inf
            self.effort = axis.effort() if 0 <= axis.effort() < 1e15 else math.inf
            self.top_speed = axis.max_velocity() if 0 <= axis.max_velocity() < 1e15 else math.inf

    @property
    def home(self) -> float:
        """Where it starts: at 0, unless its limits exclude that."""
        if self.low <= 0 <= self.high:
            return 0.0
        middle = (self.low + self.high) / 2
        return middle if math.isfinite(middle) else min(self.low, self.high, key=abs)

    def weigh(self, child: Any, carried: Iterable[Any], ecm: Any) -> None:
        """Sets `braking` from the links that it moves, as they lie in the file."""
        pivot = (child.world_pose(ecm) * self.handle.pose(ecm)).pos()
        inertia = 0.0
        for link in carried:
            inertial = link.world_inertial(ecm)
            body = inertial.mass_matrix()
            lever = inertial.pose().pos().distance(pivot)
            own = body.diagonal_moments().max()
            inertia += body.mass() if self.slides else own + body.mass() * lever**2
        self.braking = _BRAKING_SHARE * self.effort / inertia
