"""Gives a copy's links their masses and frictions, which Gazebo takes only while it loads."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from bridge_client.adapters.gazebo.world_file import needs, urdf
from bridge_client.adapters.gazebo.world_file.grid import Site
from bridge_client.adapters.gazebo.world_file.scene import Scene
from bridge_client.adapters.robot_files import xml_tree
from bridge_client.tasks.terms.bodies import from_angles

_MOMENTS = ("ixx", "ixy", "ixz", "iyy", "iyz", "izz")
_UPPER = np.triu_indices(3)


class _Mass(NamedTuple):
    mass: float
    centre: np.ndarray
    inertia: np.ndarray  # about the centre, along the link's axes


def set_frictions(scene: Scene, site: Site, frictions: Mapping[str, float]) -> None:
    wanted = {site.rename(link): value for link, value in frictions.items()}
    for part in scene.parts("collision"):
        if (value := wanted.get(needs.own_link(part))) is not None:
            set_friction(part.node, value)


def set_friction(collision: Element, value: float) -> None:
    for tag in ("surface", "friction", "ode"):
        collision = xml_tree.find_or_add(collision, tag)
    xml_tree.set_text(collision, "mu", value)
    xml_tree.set_text(collision, "mu2", value)


def set_masses(scene: Scene, site: Site, masses: Mapping[str, tuple[float, float]]) -> None:
    """Each link's mass becomes `scale` x its own + `add`, and its inertia keeps in step."""
    merged = scene.merged_links()
    own_inertials = {
        part.name: part.node.numbers(urdf.OWN_INERTIAL)
        for part in [*scene.parts("link"), *scene.parts("frame")]
        if urdf.OWN_INERTIAL in part.node.attrib
    }
    for written, (scale, add) in masses.items():
        name = site.rename(written)
        holder, poses = merged.get(name, (name, []))
        link = needs.find(scene, "link", holder).node
        inertial = xml_tree.find_or_add(link, "inertial")
        if inertial.get("auto") in ("true", "1"):
            raise link.error(f'Gazebo computes the mass of "{written}". Write it out, to draw it.')
        if name in own_inertials:
            # Gazebo has added up the links on fixed joints, and only this one's share changes.
            mass, *rest = own_inertials[name]
            own = _placed(mass, rest[6:], [*poses, rest[:6]])
        else:
            mass = _read(inertial).mass
        wanted = scale * mass + add
        if wanted == mass:
            continue
        if min(mass, wanted) <= 0:
            raise link.error(f'the mass of "{written}" cannot go from {mass:g} to {wanted:g} kg.')
        if name in own_inertials:
            share = wanted / mass - 1
            more = _Mass(share * mass, own.centre, share * own.inertia)
            _write(inertial, _sum(_read(inertial), more))
        else:
            _scale(inertial, wanted / mass)


def _scale(inertial: Element, factor: float) -> None:
    xml_tree.set_text(inertial, "mass", factor * _number(inertial, "mass", 1))
    moments = _moments(inertial)
    for tag, value in zip(_MOMENTS, moments, strict=True):
        xml_tree.set_text(xml_tree.find_or_add(inertial, "inertia"), tag, factor * value)


def _number(parent: Element, path: str, default: float) -> float:
    node: Any = parent.find(path)
    return default if node is None else node.number(None)


def _moments(inertial: Element) -> list[float]:
    return [_number(inertial, f"inertia/{tag}", float(tag[1] == tag[2])) for tag in _MOMENTS]


def _read(inertial: Element) -> _Mass:
    pose = [float(word) for word in inertial.findtext("pose", "").split()]
    return _placed(_number(inertial, "mass", 1), _moments(inertial), [(pose + [0.0] * 6)[:6]])


def _write(inertial: Element, whole: _Mass) -> None:
    xml_tree.set_text(inertial, "mass", whole.mass)
    xml_tree.set_text(inertial, "pose", "{} {} {} 0 0 0".format(*whole.centre))
    for tag, value in zip(_MOMENTS, whole.inertia[_UPPER], strict=True):
        xml_tree.set_text(xml_tree.find_or_add(inertial, "inertia"), tag, value)


def _placed(mass: float, moments: list[float], poses: list[list[float]]) -> _Mass:
    """`poses` lead from the link's frame to that of the moments."""
    centre, turn = np.zeros(3), np.eye(3)
    for pose in poses:
        centre, turn = centre + turn @ pose[:3], turn @ from_angles(*pose[3:])
    inertia = np.zeros((3, 3))
    inertia[_UPPER] = inertia.T[_UPPER] = moments
    return _Mass(mass, centre, turn @ inertia @ turn.T)


def _sum(first: _Mass, second: _Mass) -> _Mass:
    mass = first.mass + second.mass
    centre = (first.mass * first.centre + second.mass * second.centre) / mass
    inertia = first.inertia + second.inertia
    for part in (first, second):
        lever = part.centre - centre
        inertia += part.mass * (lever @ lever * np.eye(3) - np.outer(lever, lever))
    return _Mass(mass, centre, inertia)
