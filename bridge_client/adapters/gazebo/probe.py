"""Plays a short script in a world, and finds where two plays of it differ."""

import math
from dataclasses import dataclass

import numpy as np

from bridge_client.adapters.gazebo.prepared_world import PreparedWorld
from bridge_client.adapters.gazebo.running_world import RunningWorld
from bridge_client.adapters.gazebo.simulation.forces import Wrench
from bridge_client.adapters.gazebo.simulation.motors import Command
from bridge_client.adapters.gazebo.world_copy import WorldCopy, noise_generator
from bridge_client.tasks.backend import Start

_SHORT_STEPS = 10
# An unknown plugin may act at any time, so it gets a whole episode, within these bounds.
_MOST_TICKS, _MOST_FRAMES = 20_000, 100
# Above what the order of contacts does to rounding, and the GPU's floats do far from the origin.
_TOLERANCES = {"pose": 1e-4, "contact": 0, "imu": 1e-2, "lidar": 1e-2, "depth": 1e-2, "camera": 8}
_EDGE_SHARE = 0.02  # of a picture's pixels or a lidar's rays, which may fall on an edge


@dataclass(frozen=True)
class Script:
    """A start and some commands, as the task gave them once. Replaying it calls no user's code."""

    start: Start
    #: For each step, and then from the first again.
    commands: list[tuple[dict[str, Command], dict[int, Wrench]]]


#: For each step, each thing's kind and numbers, by what a message would call it.
Trace = list[dict[str, tuple[str, np.ndarray]]]


def record(prepared: PreparedWorld, script: Script) -> Trace:
    """The script in a world that has just been loaded."""
    return play(_load(prepared, script), script)[0]


def compare(prepared: PreparedWorld, script: Script, reference: Trace | None) -> str:
    """How the world's copies and resets stray from the `reference`, or "".

    With one copy, its first episode serves as the reference.
    """
    running = _load(prepared, script)
    # Copies that all do the same could hide that one follows another.
    first = play(running, script, others_lag=True)[-1]
    if reference is not None and (found := _difference(reference, first)):
        return f"in a copy, {found}"
    _begin(running, script)
    running.simulate(running.copies)
    for trace in play(running, script):
        if found := _difference(reference or first, trace):
            return f"after a reset, {found}"
    return ""


def _load(prepared: PreparedWorld, script: Script) -> RunningWorld:
    return RunningWorld(prepared, lambda running: _begin(running, script))


def _begin(running: RunningWorld, script: Script) -> None:
    for copy in running.copies:
        copy.noise = noise_generator(0)
        copy.begin(script.start)


def play(running: RunningWorld, script: Script, *, others_lag: bool = False) -> list[Trace]:
    """Plays the script's commands from the present state on. Returns each copy's trace."""
    copies = running.copies
    traces: list[Trace] = [[_snapshot(copy)] for copy in copies]
    for step in range(_length(running.prepared)):
        for copy in copies:
            lag = others_lag and copy is not copies[-1]
            copy.resetting = False
            commands, wrenches = script.commands[(step - lag) % len(script.commands)]
            copy.motors.commands.update(commands)
            copy.forces.wrenches.update(wrenches)
        running.simulate(copies)
        for trace, copy in zip(traces, copies, strict=True):
            trace.append(_snapshot(copy))
    return traces


def _length(prepared: PreparedWorld) -> int:
    horizon = prepared.spec.horizon
    if not prepared.outline.unknown:
        return min(horizon, _SHORT_STEPS)
    renders = any(spec.rendered for spec in prepared.sensors.values())
    most = min(_MOST_TICKS // prepared.ticks, _MOST_FRAMES if renders else horizon)
    return min(horizon, max(_SHORT_STEPS, most))


def _snapshot(copy: WorldCopy) -> dict[str, tuple[str, np.ndarray]]:
    entities, simulator = copy.entities, copy.entities.simulator
    found = {}
    for name, link in entities.links.items():
        if entities.models[name.partition("::")[0]].shared:
            continue
        pose = link.world_pose(simulator.ecm)
        turn = pose.rot()
        place = np.array([pose.x(), pose.y(), pose.z()]) - entities.origin
        # A quaternion and its negative are one rotation, and have the same outer product.
        quaternion = [turn.w(), turn.x(), turn.y(), turn.z()]
        found[f'the link "{name}"'] = "pose", np.append(place, np.outer(quaternion, quaternion))
    for name, joint in entities.joints.items():
        found[f'the joint "{name}"'] = "pose", np.array(joint.handle.position(simulator.ecm))
    for name, feed in copy.feeds.items():
        found[f'the sensor "{name}"'] = feed.spec.kind, feed.exact(simulator.gz.math)
    return found


def _difference(reference: Trace, trace: Trace) -> str:
    for step, (expected, seen) in enumerate(zip(reference, trace, strict=True)):
        for name, (kind, values) in seen.items():
            if gap := _gap(kind, expected[name][1], values):
                return f"{name} differs by {gap:.2g} at step {step} from a freshly loaded world's"
    return ""


def _gap(kind: str, expected: np.ndarray, seen: np.ndarray) -> float:
    if expected.shape != seen.shape:
        return math.inf
    gaps = np.abs(seen.astype(float) - expected)
    if kind == "imu":  # its angles wrap around
        gaps[:3] = np.abs((gaps[:3] + math.pi) % math.tau - math.pi)
    wrong = ~(gaps <= _TOLERANCES[kind])
    allowed = _EDGE_SHARE * gaps.size if kind in ("camera", "depth", "lidar") else 0
    return float(gaps.max()) if wrong.sum() > allowed else 0.0
