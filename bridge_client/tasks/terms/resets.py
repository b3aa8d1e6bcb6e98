"""The kinds of `reset` entry. Each draws a part of an episode's start."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from bridge_client.tasks import names
from bridge_client.tasks.backend import Start, Variable
from bridge_client.tasks.nodes import Node
from bridge_client.tasks.ranges import Options, Range
from bridge_client.tasks.terms import variables
from bridge_client.tasks.terms.quantities import Quantities

_POSE = ("x", "y", "z", "roll", "pitch", "yaw")
_MOST_TRIES = 1000


class Reset(Protocol):
    node: Node

    def __call__(self, start: Start, random: np.random.Generator, options: Options) -> None: ...


def bind(nodes: Sequence[Node], quantities: Quantities) -> list[Reset]:
    kinds: dict[str, Callable[[Node, Quantities], Reset]]
    kinds = {"model": ModelReset, "joint": JointReset, "variable": VariableReset}
    resets: list[Reset] = []
    for node in nodes:
        if (kind := node.kind(kinds)) != "model" or quantities.episodes.backend.simulated:
            with node.blamed():
                resets.append(kinds[kind](node, quantities))
    placed = [(own, name) for own in resets if isinstance(own, ModelReset) for name in own.models]
    for index, (own, name) in enumerate(placed):
        for later, other in placed[index + 1 :]:
            if other != name and own.avoids(other) and later.may_move_onto(name):
                raise own.node.error(
                    f'"{name}" avoids "{other}", which is placed only after it, at '
                    f'{later.node.where}. Place "{other}" first, or let it avoid "{name}" too.'
                )
    return resets


def _ranges(node: Node, keys: Sequence[str], quantities: Quantities) -> dict[str, Range]:
    defaults = quantities.episodes.spec.options
    return {key: Range(node, key, defaults) for key in keys if key in node.attrib}


class ModelReset:
    def __init__(self, node: Node, quantities: Quantities) -> None:
        self.node, self._bodies = node, quantities.bodies
        self._backend = backend = quantities.episodes.backend
        self._around = node.optional("around")
        keys = _POSE if self._around is None else ("distance", "bearing", *_POSE[2:])
        node.allow("model", *keys, "around", "avoid", "clearance")
        self._ranges = _ranges(node, keys, quantities)
        self.models = names.matching(node, "model", backend.model_names)
        self._homes: dict[str, list[float]] = {}
        for name in self.models:
            backend.will_set("pose", name)
        avoided = []
        if "avoid" in node.attrib or "clearance" in node.attrib:
            avoided = names.matching(node, "avoid", backend.model_names)
            self._clearance = Range(node, "clearance", quantities.episodes.spec.options)
        self._footprints = {name: backend.footprint(name) for name in avoided}
        if self._around is not None:
            node.words("distance")
        # A backend is asked about names only before it is opened.
        for name in (*self.models, *avoided, *filter(None, [self._around])):
            self._bodies.start_pose(name, lambda model: self._pose(model, Start()))

    def __call__(self, start: Start, random: np.random.Generator, options: Options) -> None:
        for index, name in enumerate(self.models):
            # Those that come later in this entry will keep clear of this one.
            others = [other for other in self._footprints if other not in self.models[index:]]
            clearance = self._clearance.draw(random, options) if others else 0.0
            for _ in range(_MOST_TRIES):
                pose = self._draw(name, start, random, options)
                if all(self._gap(pose, other, start) >= clearance for other in others):
                    break
            else:
                raise self.node.error(
                    f'in {_MOST_TRIES:,} draws, "{name}" never came {clearance:g} m clear of '
                    f"{', '.join(others)}. Widen its ranges, or lower the clearance."
                )
            start.poses[name] = pose

    def avoids(self, model: str) -> bool:
        return model in self._footprints

    def may_move_onto(self, model: str) -> bool:
        moves = bool(self._ranges.keys() & {"x", "y", "yaw", "distance"})
        return moves and not self.avoids(model) and self._around != model

    def _draw(
        self, name: str, start: Start, random: np.random.Generator, options: Options
    ) -> list[float]:
        drawn = {key: each.draw(random, options) for key, each in self._ranges.items()}
        if self._around is not None:
            bearing = drawn["bearing"] if "bearing" in drawn else random.uniform(-math.pi, math.pi)
            centre, _ = self._bodies.start_pose(self._around, lambda own: self._pose(own, start))
            drawn["x"] = centre[0] + drawn["distance"] * math.cos(bearing)
            drawn["y"] = centre[1] + drawn["distance"] * math.sin(bearing)
        before = zip(_POSE, self._pose(name, start), strict=True)
        return [float(drawn.get(key, value)) for key, value in before]

    def _pose(self, model: str, start: Start) -> list[float]:
        if model not in self._homes:
            self._homes[model] = list(self._backend.home(model))
        return start.poses.get(model, self._homes[model])

    def _gap(self, pose: Sequence[float], other: str, start: Start) -> float:
        """From the pose's origin to the other model's nearest rectangle."""
        x, y, *_, yaw = self._pose(other, start)
        # In the complex plane, a product turns a vector.
        place = complex(pose[0] - x, pose[1] - y) * np.exp(-1j * yaw)
        if not len(shapes := self._footprints[other]):
            return abs(place)
        own = (place - shapes[:, 0] - 1j * shapes[:, 1]) * np.exp(-1j * shapes[:, 2])
        beyond = np.maximum(np.abs([own.real, own.imag]) - shapes[:, 3:].T, 0)
        return float(np.hypot(*beyond).min())


class JointReset:
    def __init__(self, node: Node, quantities: Quantities) -> None:
        self.node = node
        node.allow("joint", "position", "offset", "velocity")
        if "position" in node.attrib and "offset" in node.attrib:
            raise node.error("give a position or an offset; not both.")
        joint = quantities.episodes.backend.joint
        self._joints = [
            (name, joint(name), quantities.default_of(name))
            for name in quantities.joints(node, "joint")
        ]
        self._ranges = {}
        if "position" in node.attrib:
            defaults = quantities.episodes.spec.options
            self._ranges["position"] = Range(node, "position", defaults, self._check_limits)
        self._ranges |= _ranges(node, ("offset", "velocity"), quantities)

    def __call__(self, start: Start, random: np.random.Generator, options: Options) -> None:
        ranges = [(key, *each.bounds(options)) for key, each in self._ranges.items()]
        for name, joint, default in self._joints:
            for key, low, high in ranges:
                values = [low + (high - low) * random.random() for _ in range(joint.axes)]
                if key == "offset":
                    values[0] = min(max(default + values[0], joint.low), joint.high)
                (start.joint_velocities if key == "velocity" else start.joint_positions)[name] = (
                    values
                )

    def _check_limits(self, low: float, high: float) -> None:
        for name, joint, _ in self._joints:
            joint.check_position(name, low)
            joint.check_position(name, high)


class VariableReset:
    def __init__(self, node: Node, quantities: Quantities) -> None:
        self.node, backend = node, quantities.episodes.backend
        node.allow("variable", "value")
        node.words("value")
        (self.name,) = node.names("variable", 1)
        self.is_time = self.name in backend.time_names
        self.variable = Variable()
        if not self.is_time:
            self.variable = variables.find(node, backend, self.name, "start")
        self._draw = variables.Draw(
            node, self.name, self.variable, quantities.episodes.spec.options
        )
        self._set_points = list(quantities.set_points.values())
        self._check_series(quantities.episodes.spec.options)

    def __call__(self, start: Start, random: np.random.Generator, options: Options) -> None:
        self._check_series(options)
        if self.is_time:
            (start.time_s,) = self._draw(random, options)
        else:
            start.variables[self.name] = self._draw(random, options)

    def _check_series(self, options: Options) -> None:
        for point in self._set_points if self.is_time else ():
            point.check_starts(*self._draw.range.bounds(options))
