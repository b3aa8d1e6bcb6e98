"""What varies a simulation so that a policy copes with the real thing: its physics, and pushes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bridge_client.tasks import names
from bridge_client.tasks.backend import Start
from bridge_client.tasks.episodes import NEVER, Episodes
from bridge_client.tasks.nodes import Node
from bridge_client.tasks.ranges import Options, Range, Steps
from bridge_client.tasks.spec import Spec

_KEYS = {"mass": ("scale", "add"), "friction": ("value",), "gains": ("scale",)}


def draw(
    spec: Spec, link_names: Sequence[str], random: np.random.Generator, options: Options
) -> Start:
    """The masses and frictions, for a simulator that can set them only as it loads."""
    start = Start()
    for node in spec.entries("randomize"):
        if "gains" not in node.attrib:
            Randomize(node, spec.options, link_names)(start, random, {**spec.options, **options})
    return start


def bind(episodes: Episodes, pd_joints: Sequence[str]) -> list["Randomize"]:
    backend, terms = episodes.backend, []
    for node in episodes.spec.entries("randomize"):
        with node.blamed():
            known = pd_joints if "gains" in node.attrib else backend.link_names
            terms.append(term := Randomize(node, episodes.spec.options, known))
            for index, name in enumerate(term.names):
                if term.kind != "gains":
                    backend.will_set(term.kind, name)
                elif driven := [joint for joint in pd_joints if names.same(joint, name)]:
                    term.names[index] = driven[0]
                else:
                    raise node.error(f'"{name}" has no gains, since no pd action drives it.')
    return terms


class Randomize:
    def __init__(
        self, node: Node, defaults: Options, known: Sequence[str] | Callable[[], Sequence[str]]
    ) -> None:
        self.kind: Any = node.kind(_KEYS)
        node.allow(self.kind, *_KEYS[self.kind])
        self.names = names.matching(node, self.kind, known)

        def positive(key: str) -> Callable[[float, float], None]:
            def check(low: float, high: float) -> None:
                if key != "add" and low <= 0:
                    raise node.error(f"{key}: expected numbers above 0, got {low:g}.")

            return check

        keys = [key for key in _KEYS[self.kind] if key in node.attrib] or _KEYS[self.kind]
        self._ranges = {key: Range(node, key, defaults, positive(key)) for key in keys}

    def __call__(self, start: Start, random: np.random.Generator, options: Options) -> None:
        def each(key: str, default: float) -> list[float]:
            if key not in self._ranges:
                return [default] * len(self.names)
            return self._ranges[key].draw(random, options, len(self.names)).tolist()

        if self.kind == "mass":
            drawn = zip(each("scale", 1.0), each("add", 0.0), strict=True)
            for name, (scale, add) in zip(self.names, drawn, strict=True):
                scaled, added = start.masses.get(name, (1.0, 0.0))
                start.masses[name] = scaled * scale, added * scale + add
        elif self.kind == "friction":
            start.frictions |= dict.fromkeys(
                self.names, self._ranges["value"].draw(random, options)
            )
        else:
            for scales in (start.kp_scales, start.kd_scales):
                scales.update(zip(self.names, each("scale", 1.0), strict=True))


class Push:
    def __init__(self, node: Node, episodes: Episodes) -> None:
        node.allow("body", "every", "x", "y", "z")
        defaults, self._episodes = episodes.spec.options, episodes
        self._every = Steps(node, "every", defaults, 1, 10**18)
        axes = [axis for axis in "xyz" if axis in node.attrib] or ["x"]
        self._ranges = {"xyz".index(axis): Range(node, axis, defaults) for axis in axes}
        with node.blamed():
            self._write = episodes.backend.push(node.names("body", 1)[0])
        self._due = np.full(episodes.count, NEVER)

    def begin(self, copy: int) -> None:
        episodes = self._episodes
        wait = self._every.draw(episodes.noise[copy], episodes.options[copy])
        self._due[copy] = episodes.steps[copy] + wait

    def apply(self, acting: np.ndarray) -> None:
        episodes = self._episodes
        due = acting[(episodes.steps >= self._due)[acting]]
        if len(due):
            changes = np.zeros((len(due), 3))
            for change, copy in zip(changes, due.tolist(), strict=True):
                for axis, each in self._ranges.items():
                    change[axis] = each.draw(episodes.noise[copy], episodes.options[copy])
                self.begin(copy)
            self._write(due, changes)
