"""Repeats a world's models on a grid, so that one Gazebo plays many episodes at once."""

import copy
import math
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement

from bridge_client.adapters.gazebo.world_file import sdf
from bridge_client.adapters.gazebo.world_file.scene import Scene, name_of, resolve


@dataclass(frozen=True)
class Site:
    """Where one copy stands, and what its models are called in Gazebo."""

    origin: tuple[float, float, float]
    names: dict[str, str]  # the name in the user's file -> the name of this copy's model


def repeat(scene: Scene, count: int, spacing: float, shared: list[str]) -> list[Site]:
    """Adds the copies to the scene. The first site is the world as it was written."""
    sites = [Site((0.0, 0.0, 0.0), {})]
    if count == 1:
        return sites
    models = {name_of(model): model for model in scene.models()}
    if "" in models:
        raise scene.world.error("to be copied, each <include> of a URL or of URDF needs a <name>.")
    kept = {resolve(name, models, "model") for name in shared}
    # A plane is endless, so a second floor would only double every contact.
    plane = ".//collision/geometry/plane"
    kept |= {name for name, model in models.items() if scene.body(model).findall(plane)}
    originals = [model for name, model in models.items() if name not in kept]
    originals += [node for node in scene.world if node.tag in ("frame", "joint")]
    columns = math.ceil(math.sqrt(count))
    for index in range(1, count):
        origin = (spacing * (index % columns), spacing * (index // columns), 0.0)
        names = {name_of(node): f"{name_of(node)}_copy{index}" for node in originals}
        frame = SubElement(scene.world, "frame", name=f"bridge_site{index}")
        sdf.set_text(frame, "pose", "{} {} {} 0 0 0".format(*origin))
        for original in originals:
            scene.world.append(_clone(original, scene.body(original), names, name_of(frame)))
        sites.append(Site(origin, names))
    return sites


def _clone(original: Element, body: Element, names: dict[str, str], frame: str) -> Element:
    def renamed(scoped: str) -> str:
        head, separator, rest = scoped.strip().partition("::")
        return names.get(head, head) + separator + rest

    clone = copy.deepcopy(original)
    if clone.tag == "include":
        sdf.set_text(clone, "name", renamed(name_of(original)))
    else:
        clone.set("name", renamed(name_of(original)))
    if clone.tag == "joint":
        for end in ("parent", "child"):
            sdf.set_text(clone, end, renamed(clone.findtext(end, "")))
        return clone
    if "attached_to" in clone.attrib:
        clone.set("attached_to", renamed(clone.attrib["attached_to"]))
    pose = clone.find("pose")
    if pose is None:
        inherited = body.find("pose")
        pose = Element("pose") if inherited is None else copy.deepcopy(inherited)
        pose.text = pose.text or "0 0 0 0 0 0"
        clone.append(pose)
    parent = pose.get("relative_to") or original.get("attached_to") or "world"
    pose.set("relative_to", frame if renamed(parent) == parent else renamed(parent))
    return clone
