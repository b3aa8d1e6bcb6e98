"""Where one copy's bodies are, and how they move."""

import itertools
import math
from typing import Any

from bridge_client.adapters.gazebo.simulation.entities import Body, Entities
from bridge_client.errors import TaskError


def pose(entities: Entities, body: Body) -> Any:
    """In Gazebo's frame, and not the copy's."""
    found = body.locator.world_pose(entities.simulator.ecm)
    return found if body.offset is None else found * body.offset


def position(entities: Entities, body: Body) -> tuple[float, ...]:
    found, (x, y, z) = pose(entities, body), entities.origin
    return found.x() - x, found.y() - y, found.z() - z


def rotation(entities: Entities, body: Body) -> tuple[float, ...]:
    found = pose(entities, body)  # The bindings give a view into it, so it must live on.
    turn = found.rot()
    return turn.w(), turn.x(), turn.y(), turn.z()


def linear_velocity(entities: Entities, body: Body) -> tuple[float, ...]:
    link, ecm = body.link, entities.simulator.ecm
    if not entities.has_moved(link, ecm):
        return 0.0, 0.0, 0.0
    lever = pose(entities, body).pos() - link.world_pose(ecm).pos()
    return xyz(link.world_linear_velocity(ecm) + link.world_angular_velocity(ecm).cross(lever))


def angular_velocity(entities: Entities, body: Body) -> tuple[float, ...]:
    link, ecm = body.link, entities.simulator.ecm
    return xyz(link.world_angular_velocity(ecm)) if entities.has_moved(link, ecm) else (0.0,) * 3


def xyz(vector: Any) -> tuple[float, ...]:
    return vector.x(), vector.y(), vector.z()


def footprint(entities: Entities, model: str) -> list[list[float]]:
    """A rectangle over each of its collision shapes, as the task layer's Backend describes."""
    gz, ecm = entities.simulator.gz, entities.simulator.ecm
    to_model = entities.models[model].locator.world_pose(ecm).inverse()
    rectangles = []
    for (name, collision), half_sizes in entities.outline.half_sizes.items():
        if name.partition("::")[0] != model:
            continue
        link = entities.links[name]
        if half_sizes is not None:
            frame = to_model * gz.sim.Link(link.collision_by_name(ecm, collision)).world_pose(ecm)
            spans = [(-half, half) for half in half_sizes]
        elif (box := link.compute_axis_aligned_box(ecm)) is not None:
            frame = to_model * link.world_pose(ecm)
            spans = list(zip(xyz(box.min()), xyz(box.max()), strict=True))
        else:
            raise TaskError(f'Gazebo cannot tell the size of "{name}::{collision}".')
        yaw = frame.yaw()
        turned = gz.math.Pose3d(0, 0, 0, 0, 0, -yaw) * frame
        corners = [turned * gz.math.Pose3d(*spot, 0, 0, 0) for spot in itertools.product(*spans)]
        xs, ys = [corner.x() for corner in corners], [corner.y() for corner in corners]
        x, y = (min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2
        cos, sin = math.cos(yaw), math.sin(yaw)
        rectangles.append([cos * x - sin * y, sin * x + cos * y, yaw, max(xs) - x, max(ys) - y])
    return rectangles
