"""Joints that follow another. DART ignores <mimic>, so the bridge drives them."""

from dataclasses import dataclass
from typing import Any

from bridge_client.adapters.gazebo.world_file.scene import Scene


@dataclass(frozen=True)
class Mimic:
    """The joint's position is `multiplier` times that of `leader`, plus `offset`."""

    leader: str
    multiplier: float
    offset: float


def take(scene: Scene) -> dict[str, Mimic]:
    """Removes each <mimic> that the physics engine would ignore, and returns it by its joint."""
    engines = scene.world.findall("plugin/engine/filename")
    if any("featherstone" in (engine.text or "") for engine in engines):
        return {}
    joints = {part.name: part for part in scene.parts("joint")}
    found, nodes = {}, {}
    for name, part in joints.items():
        for axis in part.node.findall("axis[mimic]"):
            node: Any = axis.find("mimic")
            axis.remove(node)
            leader = f"{part.scope}::{node.word('joint')}"
            if leader not in joints or joints[leader].node.get("type") == "fixed":
                raise node.error(f'"{name}" mimics "{leader}", which is no moving joint.')
            given = {child.tag: child.number(None) for child in node}
            factor = given.get("multiplier", 1.0)
            offset = given.get("offset", 0.0) - factor * given.get("reference", 0.0)
            found[name], nodes[name] = Mimic(leader, factor, offset), node
    for name, mimic in found.items():
        for _ in found:
            if mimic.leader == name:
                raise nodes[name].error(f'"{name}" mimics itself, directly or through others.')
            mimic = found.get(mimic.leader, mimic)
    return found
