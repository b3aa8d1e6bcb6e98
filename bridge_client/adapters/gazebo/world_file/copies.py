"""Repeats a world on a grid, so that one Gazebo plays many episodes at once."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from bridge_client.adapters.gazebo.world_file import plugins
from bridge_client.adapters.gazebo.world_file.grid import Point, Site
from bridge_client.adapters.gazebo.world_file.scene import Part, Scene, name_of
from bridge_client.adapters.robot_files import xml_tree

_COPIED = ("model", "include", "light", "frame", "joint")

_FRAME_ATTRIBUTES = ("relative_to", "attached_to", "expressed_in")


def obstacle(scene: Scene, shared: Collection[str]) -> str:
    """Why copies of this world cannot stand in one Gazebo, or ""."""
    for node in scene.world.findall("population"):
        return f'the population "{name_of(node)}" cannot be copied'
    if any(not name_of(model) for model in scene.models()):
        return "an <include> of a URL has no <name>"
    for part in planes(scene):
        if part.name.partition("::")[0] not in shared and not _is_level(scene, part):
            return f'the plane "{part.name}" is not level, and would cut through the other copies'
    return ""


def shape_reaches(scene: Scene) -> dict[str, float]:
    """How far from its origin each link's simple shapes may extend, planes aside."""
    reaches: dict[str, float] = {}
    for part in [*scene.parts("collision"), *scene.parts("visual")]:
        if part.node.find("geometry/plane") is not None:
            continue
        sizes: list[Any] = [n for tag in ("size", "length") for n in part.node.iter(tag)]
        radii: list[Any] = [n for tag in ("radius", "radii") for n in part.node.iter(tag)]
        reach = math.hypot(*_pose(part.node)[:3])
        reach += sum(math.hypot(*_numbers(node)) / 2 for node in sizes)
        reach += sum(max(_numbers(node), default=0) for node in radii)
        reaches[part.scope] = max(reach, reaches.get(part.scope, 0.0))
    return reaches


def half_sizes(scene: Scene) -> dict[tuple[str, str], list[float] | None]:
    """A box around each collision, by its link and its name. None where only Gazebo can tell."""
    found: dict[tuple[str, str], list[float] | None] = {}
    for part in scene.parts("collision"):
        for shape in part.node.findall("geometry/*")[:1]:
            (radius,) = _numbers(shape.find("radius")) or [0.5 if shape.tag == "capsule" else 1.0]
            (length,) = _numbers(shape.find("length")) or [1.0]
            sizes = {
                "box": [size / 2 for size in _numbers(shape.find("size")) or [1.0] * 3],
                "capsule": [radius, radius, radius + length / 2],
                "cone": [radius, radius, length / 2],
                "cylinder": [radius, radius, length / 2],
                "ellipsoid": _numbers(shape.find("radii")) or [1.0] * 3,
                "sphere": [radius] * 3,
            }
            if shape.tag not in ("plane", "empty"):
                found[part.scope, name_of(part.node)] = sizes.get(shape.tag)
    return found


def light_reach(scene: Scene, centre: Point) -> float:
    """How far from `centre` a lamp shines, at most."""
    lamps = [*(scene.body(node) for node in scene.world), *(p.node for p in scene.parts("light"))]
    reaches = (
        math.hypot(*centre)
        + math.hypot(*_pose(lamp)[:2])
        + max(_numbers(lamp.find("attenuation/range")), default=10)
        for lamp in lamps
        if lamp.tag == "light" and lamp.get("type") != "directional"
    )
    return max(reaches, default=0.0)


def repeat(scene: Scene, origins: Sequence[Point], shared: Collection[str]) -> list[Site]:
    """Adds the copies to the scene. The first site is the world as it was written."""
    sites = [Site(0, (0.0, 0.0, 0.0), {})]
    if len(origins) == 1:
        return sites
    things = [node for node in scene.world if node.tag in _COPIED]
    things = [node for node in things if scene.body(node).get("type") != "directional"]
    # A pose that is given relative to a model needs that model in the same copy.
    kept = set(shared) - {
        frame.partition("::")[0] for thing in things for _, _, frame in _frames(thing)
    }
    originals = [node for node in things if name_of(node) not in kept]
    settings = [
        (part.node, entry)
        for part in plugins.active(scene)
        if part.parent is scene.world
        for entry in part.node
    ]
    for index, origin in enumerate(origins[1:], start=1):
        names = {name_of(node): f"{name_of(node)}_copy{index}" for node in originals}
        frame = SubElement(scene.world, "frame", name=f"bridge_site{index}")
        xml_tree.set_text(frame, "pose", "{} {} {} 0 0 0".format(*origin))
        for original in originals:
            scene.world.append(_clone(scene, original, names, name_of(frame)))
        # A plugin of the world gets each setting that names a model once more for each copy.
        for plugin, entry in settings:
            if _rename_settings(clone := scene.clone(entry), names):
                plugin.append(clone)
        sites.append(Site(index, origin, names))
    return sites


def planes(scene: Scene) -> list[Part]:
    parts = scene.parts("collision")
    return [part for part in parts if part.node.find("geometry/plane") is not None]


def _is_level(scene: Scene, plane: Part) -> bool:
    holders = [plane.node, plane.parent]
    for model in scene.models():
        if name_of(model) == plane.name.partition("::")[0]:
            holders += [model, scene.body(model)]
    tilts = [angle for holder in holders for angle in _pose(holder)[3:5]]
    return not any([*tilts, *_numbers(plane.node.find("geometry/plane/normal"))[:2]])


def _numbers(node: Any) -> list[float]:
    if node is None or not (node.text or "").strip():
        return []
    return node.numbers(None)


def _pose(node: Element) -> list[float]:
    return _numbers(node.find("pose"))


def _frames(thing: Element) -> Iterator[tuple[Element, str, str]]:
    """Each attribute by which it names a frame of the world, and that frame."""
    inner = thing.iter() if thing.tag == "joint" else [thing, *thing.findall("pose")]
    for node in inner:
        for attribute in _FRAME_ATTRIBUTES:
            if frame := node.get(attribute, "").strip():
                yield node, attribute, frame


def _renamed(scoped: str, names: dict[str, str]) -> str:
    head, separator, rest = scoped.strip().partition("::")
    return names.get(head, head) + separator + rest


def _rename_settings(settings: Element, names: dict[str, str]) -> bool:
    """Points the names of models in a plugin at a copy's own. Returns whether there were any."""
    changed = False
    for node in settings.iter():
        text = (node.text or "").strip()
        # A link or a joint often has its model's name.
        is_part = any(word in node.tag.lower() for word in ("link", "joint", "type"))
        if ("::" in text or not is_part) and _renamed(text, names) != text:
            node.text, changed = _renamed(text, names), True
    return changed


def _clone(scene: Scene, original: Element, names: dict[str, str], site: str) -> Element:
    clone = scene.clone(original)
    name = names[name_of(original)]
    if clone.tag == "include":
        xml_tree.set_text(clone, "name", name)
    else:
        clone.set("name", name)
    for part in list(scene.walk(clone, name)):
        if part.node.tag == "plugin":
            _rename_settings(part.node, names)
        elif part.node.tag == "collision" and part.node.find("geometry/plane") is not None:
            # The first copy's plane is endless, so a second would only double every contact.
            part.parent.remove(part.node)
    if clone.tag == "joint":
        for end in ("parent", "child"):
            xml_tree.set_text(clone, end, _renamed(clone.findtext(end, ""), names))
    else:
        pose = clone.find("pose")
        if pose is None:
            inherited = scene.body(clone).find("pose")
            pose = Element("pose") if inherited is None else scene.clone(inherited)
            pose.text = pose.text or "0 0 0 0 0 0"
            clone.append(pose)
        pose.set("relative_to", pose.get("relative_to") or clone.get("attached_to") or "world")
    for node, attribute, frame in _frames(clone):
        node.set(attribute, site if frame == "world" else _renamed(frame, names))
    return clone
