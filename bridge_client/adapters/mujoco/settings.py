"""The `mujoco` section of a task."""

import math
from dataclasses import dataclass
from pathlib import Path

from bridge_client.tasks.spec import Spec

_YES, _NO = ("true", "True"), ("false", "False")


@dataclass(frozen=True)
class Settings:
    step_s: float
    tick_s: float | None = None
    #: "fixed" or "free". With None, the file decides.
    base: str | None = None
    floor: bool = True
    #: An MJCF file that surrounds a URDF's robot, in place of the floor.
    scene: Path | None = None
    xacro_arguments: tuple[tuple[str, str], ...] = ()

    def ticks(self, longest_s: float) -> int:
        """How many make a step. Unless the task sets the tick, none is longer than `longest_s`."""
        return math.ceil(self.step_s / (self.tick_s or longest_s) - 1e-6)


def read(spec: Spec) -> Settings:
    section, step_s = spec.section("mujoco"), spec.step_s
    section.allow("tick", "base", "floor", "scene")
    arguments: dict[str, str] = {}
    for child in section.children(("args",)):
        arguments |= child.attrib
    tick_s = section.positive("tick") if "tick" in section.attrib else None
    if tick_s is not None and not math.isclose(
        step_s, round(step_s / tick_s) * tick_s, rel_tol=1e-4
    ):
        fitting = step_s / math.ceil(step_s / tick_s)
        raise section.error(
            f"tick: a step of {step_s:g} s is no whole number of ticks of {tick_s:g} s. "
            f"Try {fitting:g}."
        )
    base = section.choice("base", ("fixed", "free"), "") if "base" in section.attrib else None
    scene = section.get("scene")
    return Settings(
        step_s,
        None if tick_s is None else step_s / round(step_s / tick_s),
        base,
        section.choice("floor", (*_YES, *_NO), "true") in _YES,
        None if scene is None else spec.folder / scene,
        tuple(arguments.items()),
    )
