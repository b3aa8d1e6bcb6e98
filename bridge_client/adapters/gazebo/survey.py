"""Loads a world once, to learn what its task drives, how large it is, and what plugins hold."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from bridge_client.adapters.gazebo import probe
from bridge_client.adapters.gazebo.loading import Loaded
from bridge_client.adapters.gazebo.prepared_world import PreparedWorld
from bridge_client.adapters.gazebo.simulation.joints import Joint
from bridge_client.adapters.gazebo.simulation.simulator import Simulator
from bridge_client.adapters.gazebo.task_class.task import Task
from bridge_client.adapters.gazebo.world_copy import WorldCopy
from bridge_client.adapters.gazebo.world_file.grid import Extent
from bridge_client.adapters.gazebo.world_file.needs import Needs

_ACTIONS = 16
_TEST_SPEED = 0.0123
_ANY_EFFORT = 1e9


@dataclass(frozen=True)
class Survey:
    needs: Needs
    script: probe.Script
    driven: dict[str, str]  # the mode of each joint that the task commands
    claimed: set[str]  # those, the mimic joints, and the ones that the Task says it may command
    held: set[str]  # the joints that ignore a command of motion, because of a plugin's force
    extent: Extent
    has_free_bodies: bool
    in_pieces: list[str]  # the models that no single command can put back
    notes: list[str]


def survey(prepared: PreparedWorld, tasks: list[Task]) -> Survey | Needs:
    """Gives only the task's needs, if the survey must step a world that lacks them."""
    loaded = Loaded(prepared, tasks)
    (copy,), needs = loaded.backend.copies, loaded.backend.needs
    is_python = bool(tasks) and tasks[0].overrides("act")
    if needs != prepared.plan.needs and (is_python or prepared.outline.has_plugins):
        return needs
    extent = _extent(copy, prepared)
    script = _record_script(loaded, is_python)
    driven = {name: mode for name, (mode, _, _) in copy.motors.commands.items()}
    names = tasks[0].joints if tasks else ()
    with prepared.spec.node.blamed():
        declared = {
            copy.entities.find(name, "moving joint")
            for name in ([names] if isinstance(names, str) else names)
        }
    held = set()
    if prepared.outline.has_plugins:
        simulator = copy.entities.simulator
        probe.play(loaded.backend.running, script)  # A plugin may wait for a time, or for motion.
        for name, joint in copy.entities.joints.items():
            if joint.axes == 1 and driven.get(name) != "force" and not _obeys(joint, simulator):
                held.add(name)
    models = copy.entities.models
    free = any(model.free for model in models.values())
    in_pieces = [name for name, m in models.items() if not m.static and len(m.roots) > m.free]
    claimed = {*driven, *copy.motors.followers, *declared}
    notes = loaded.env.dead_ranges()
    return Survey(needs, script, driven, claimed, held, extent, free, in_pieces, notes)


def _record_script(loaded: Loaded, is_python: bool) -> probe.Script:
    env, (copy,) = loaded.env, loaded.backend.copies
    script = probe.Script(copy.start, [])
    if is_python:  # Its act() may build on what its other methods have seen.
        env.step()
    for action in itertools.islice(loaded.random_actions(), _ACTIONS):
        env.act([0], [action])
        script.commands.append((dict(copy.motors.commands), dict(copy.forces.wrenches)))
        if is_python and env.step().ends:
            break
    return script


def _extent(copy: WorldCopy, prepared: PreparedWorld) -> Extent:
    entities, ecm = copy.entities, copy.entities.simulator.ecm
    spots, reaches = [], []
    for name, link in entities.links.items():
        model = name.partition("::")[0]
        if model in prepared.shared:
            continue
        reach = prepared.outline.shape_reaches.get(name, 0.0)
        if name in prepared.outline.meshed:
            box = link.compute_axis_aligned_box(ecm)
            corners = () if box is None else (box.min().length(), box.max().length())
            reach = max([reach, *filter(math.isfinite, corners)])
        pose = link.world_pose(ecm)
        spots.append([pose.x(), pose.y(), pose.z()])
        reaches.append(reach)
    points = np.array(spots or [[0.0] * 3])
    centre = (points.min(0) + points.max(0)) / 2
    radius = np.max(np.linalg.norm(points - centre, axis=1) + (reaches or 0))
    return Extent(tuple(centre.tolist()), float(radius))


def _obeys(joint: Joint, simulator: Simulator) -> bool:
    """With no limit to its effort, a joint has its commanded speed after one tick."""
    handle, gz_math = joint.handle, simulator.gz.math
    size = min(_TEST_SPEED, joint.top_speed)
    for speed in (size, -size):  # One way may be blocked.

        def command(ticks_left: int, speed: float = speed) -> None:
            handle.set_effort_limits(simulator.ecm, [gz_math.Vector2d(-_ANY_EFFORT, _ANY_EFFORT)])
            handle.set_velocity(simulator.ecm, [speed])

        simulator.advance(2, command)
        if any(abs(got - speed) <= size / 100 for got in handle.velocity(simulator.ecm)):
            return True
    return False
