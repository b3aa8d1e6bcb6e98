"""Reads a world or a model as SDF, whether it is written in SDF, URDF or xacro."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from bridge_client.adapters.gazebo.world_file import urdf
from bridge_client.adapters.robot_files import macros, xml_tree
from bridge_client.errors import TaskError

_NEWEST_SDF = (1, 12)
_COMMENT = re.compile(rb"<!--.*?-->", re.DOTALL)
_LISTED_FILE = re.compile(rb"<sdf\b([^>]*)>([^<]+)</sdf\s*>")


class ModelFiles:
    """Converts each file once for all the processes that share `folder`."""

    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        self._folder, self._variables = folder, variables

    def read(self, path: Path, include: xml_tree.Node | None = None) -> xml_tree.Node:
        """`include` may hold <bridge:base> and <bridge:arg>, which this takes out of it."""
        base, arguments = (None, {}) if include is None else _take_choices(include)
        root = xml_tree.read(path)
        is_xacro = macros.is_xacro(path, root)
        if arguments and include is not None and not is_xacro:
            raise include.error(f"<bridge:arg> is for xacro, and {path} has no macros.")
        if is_xacro or root.tag == "robot":
            key = hashlib.sha256(repr((path.resolve(), base, arguments)).encode()).hexdigest()
            converted = self._folder / f"{key}.sdf"
            if not converted.exists():
                root = macros.read(path, arguments)
                self._folder.mkdir(parents=True, exist_ok=True)
                if root.tag == "robot":
                    staged = converted.with_suffix(".urdf")
                    data = urdf.convert(root, path, base, staged, self._variables)
                else:
                    data = tostring(root, "utf-8")
                converted.write_bytes(data)
            root = xml_tree.parse(converted.read_bytes(), str(path), lines=False)
        if base is not None and (model := root.find("model")) is not None:
            _set_base(model, base)
        return root


def model_file(path: Path) -> Path:
    """The file that Gazebo takes from a model's folder."""
    if not path.is_dir():
        return path
    configs = [path / name for name in ("model.config", "manifest.xml") if (path / name).exists()]
    if not configs:
        return path / "model.sdf"
    # Not as XML: authors' names and descriptions break its rules, and Gazebo lets them.
    files = _LISTED_FILE.findall(_COMMENT.sub(b"", configs[0].read_bytes()))
    if not files:
        raise TaskError(f'{configs[0]}: expected an entry like <sdf version="1.9">model.sdf</sdf>.')

    def rank(entry: tuple[bytes, bytes]) -> tuple[int, ...]:
        version = tuple(map(int, re.findall(rb"\d+", entry[0])))
        return version if version[:2] <= _NEWEST_SDF else ()

    return path / os.fsdecode(max(files, key=rank)[1].strip())


def _take_choices(include: xml_tree.Node) -> tuple[str | None, dict[str, str]]:
    base, arguments = None, {}
    choices: list[Any] = [node for node in include if node.tag.startswith("bridge:")]
    for node in choices:
        include.remove(node)
        if node.tag == "bridge:arg":
            node.allow("name", text=True)
            arguments[node.word("name")] = (node.text or "").strip()
        elif node.tag != "bridge:base":
            raise node.error("in an <include>, expected <bridge:base> or <bridge:arg>.")
        elif (base := node.word(None)) not in ("fixed", "free"):
            raise node.error(f'expected fixed or free, got "{base}".')
    return base, arguments


def _set_base(model: Element, base: str) -> None:
    joints = model.findall("joint")
    mounts = [joint for joint in joints if joint.findtext("parent", "").strip() == "world"]
    if base == "free":
        for joint in mounts:
            # Poses may be given relative to it, so it stays as a frame.
            child = joint.findtext("child", "").strip()
            joint.tag, joint.attrib = "frame", {"name": joint.attrib["name"], "attached_to": child}
            joint[:] = joint.findall("pose")
    elif not mounts:
        carried = {joint.findtext("child", "").strip() for joint in joints}
        roots = (link.attrib["name"] for link in model.findall("link"))
        mount = SubElement(model, "joint", name="bridge_base", type="fixed")
        xml_tree.set_text(mount, "parent", "world")
        xml_tree.set_text(mount, "child", next((n for n in roots if n not in carried), "__model__"))
