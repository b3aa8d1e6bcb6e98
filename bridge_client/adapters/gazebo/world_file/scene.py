"""A world file and the model files that it includes, held in memory so that they can be edited."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree

from bridge_client.adapters.gazebo.world_file import model_files, robot_world, urdf
from bridge_client.adapters.robot_files import packages, xml_tree
from bridge_client.errors import TaskError, listed, suggest
from bridge_client.tasks.nodes import Node

TASK_TAG = "bridge:task"
_NAMES_SHOWN = 60
_SCOPES = ("model", "include", "link", "joint", "collision", "visual", "sensor")


@dataclass(frozen=True)
class Part:
    """An element of a model, such as a sensor or a plugin."""

    scope: str  # the scoped name of its parent
    parent: Element
    node: xml_tree.Node

    @property
    def name(self) -> str:
        return f"{self.scope}::{self.node.get('name')}"


def resource_paths(world_file: Path) -> list[Path]:
    """Where `model://NAME` is looked for: Gazebo's own settings, then around the world file."""
    folder = world_file.resolve().parent
    settings = (os.environ.get(name, "") for name in ("GZ_SIM_RESOURCE_PATH", "SDF_PATH"))
    given = [Path(entry).resolve() for value in settings for entry in value.split(":") if entry]
    near = [folder, folder / "models", folder.parent / "models"]
    if (folder / "model.config").exists():  # A model alone, which names its own folder.
        near.append(folder.parent)
    return list(dict.fromkeys([*given, *near]))


def name_of(element: Element) -> str:
    """The name of a model, an include, a frame or a joint."""
    return (element.get("name") or element.findtext("name") or "").strip()


def resolve(
    name: str, known: Collection[str], kind: str, aliases: Mapping[str, str] | None = None
) -> str:
    """Finds the scoped name that `name` stands for: itself, or the only one that ends so."""
    if name in known:
        return name
    matches = [scoped for scoped in known if scoped.endswith(f"::{name}")]
    if aliases and not matches:
        matches = [aliases[alias] for alias in aliases if f"::{alias}".endswith(f"::{name}")]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise TaskError(f'"{name}" could be {" or ".join(matches)}. Write the full name.')
    names = listed(list(known), _NAMES_SHOWN) or "none"
    spellings = [*known, *(scoped.rpartition("::")[2] for scoped in known)]
    raise TaskError(f'no {kind} "{name}".{suggest(name, spellings)} The world has: {names}.')


class Scene:
    def __init__(
        self,
        path: Path,
        folder: Path,
        variables: Mapping[str, str] = os.environ,
        settings: Node | None = None,
        part: str = "",
    ) -> None:
        """Reads the world at `path`, or makes one for a robot. Edited files go to `folder`/`part`.

        `variables` is the environment in which Gazebo's tools run, and `settings` is the task's
        section `gazebo`.
        """
        self.path = path = model_files.model_file(path)
        self._folder = folder / part
        self._files = model_files.ModelFiles(folder / "converted", variables)
        self.is_robot = robot_world.is_robot(xml_tree.read(path))
        if not self.is_robot:
            self._root = self._files.read(path)
        elif settings is None:
            raise TaskError(f"{path} is a robot, and has no task. Give it one with --task FILE.")
        else:
            self._root = robot_world.around(path, settings)
        worlds: list[Any] = self._root.findall("world")
        if self._root.tag != "sdf" or len(worlds) != 1:
            raise TaskError(f"{path}: expected <sdf> with one <world>, found {len(worlds)}.")
        self.world: xml_tree.Node = worlds[0]
        self._included: dict[Element, tuple[Path, xml_tree.Node]] = {}
        own = path.resolve()
        self._open_includes(self._root, [own.parent / "its world" if self.is_robot else own])

    def task(self) -> xml_tree.Node:
        tasks: list[Any] = [node for node in self.world if node.tag == TASK_TAG]
        if len(tasks) != 1:
            raise self.world.error(
                f"expected one <{TASK_TAG}> directly inside it, found {len(tasks)}. "
                "Write one as docs/gazebo-tutorial.md shows, or give --task FILE."
            )
        return tasks[0]

    def models(self) -> list[Element]:
        """The world's own <model> and <include> elements."""
        models = (node for node in self.world if self.body(node).tag in ("model", "include"))
        return list(models)

    def body(self, node: Element) -> Element:
        """The model, light or actor that an <include> stands for; anything else is its own."""
        if node not in self._included:
            return node
        bodies = (n for n in self._included[node][1] if n.tag in ("model", "light", "actor"))
        return next(bodies, node)

    def parts(self, tag: str) -> list[Part]:
        """Every such element in the models, through includes."""
        found = (part for model in self.models() for part in self.walk(model, name_of(model)))
        return [part for part in found if part.node.tag == tag]

    def plugins(self) -> list[Part]:
        """Those of the world, and those of its models."""
        own: list[Any] = self.world.findall("plugin")
        return [*(Part("", self.world, node) for node in own), *self.parts("plugin")]

    def opaque(self) -> list[xml_tree.Node]:
        """Actors, which follow the clock, and models from a URL, which may hold anything."""
        nodes: list[Any] = [*self.world, *(part.node for part in self.parts("include"))]
        return [node for node in nodes if self.body(node).tag in ("actor", "include")]

    def merged_links(self) -> dict[str, tuple[str, list[list[float]]]]:
        """For each link of a URDF that is now a frame: its link, and the poses from there on."""
        frames = {part.name: part for part in self.parts("frame")}
        merged = {}
        for name in (name for name, part in frames.items() if urdf.OWN_LINK in part.node.attrib):
            holder, poses = name, []
            while holder in frames:
                part = frames[holder]
                pose: Any = part.node.find("pose")
                poses.append([0.0] * 6 if pose is None else pose.numbers(None))
                holder = f"{part.scope}::{part.node.get('attached_to')}"
            merged[name] = holder, poses[::-1]
        return merged

    def clone(self, original: Element) -> Element:
        """A deep copy, with files of its own for what it includes."""
        clone = xml_tree.Node(original.tag, original.attrib)
        clone.text, clone.where = original.text, getattr(original, "where", "")
        clone.extend([self.clone(child) for child in original])
        if original in self._included:
            staged, root = self._included[original]
            self._stage(clone, staged.name, self.clone(root))
        return clone

    def write(self) -> Path:
        """Writes the edited files. Includes stay includes, so Gazebo still converts old SDF."""
        world_file = self._folder / "world.sdf"
        for path, root in [*self._included.values(), (world_file, self._root)]:
            path.parent.mkdir(parents=True, exist_ok=True)
            ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
        return world_file

    def walk(self, element: Element, scope: str) -> Iterator[Part]:
        """Everything in a model, down to its plugins."""
        for parent in dict.fromkeys([element, self.body(element)]):
            for child in parent:
                if not isinstance(child, xml_tree.Node):
                    continue
                yield Part(scope, parent, child)
                if child.tag == "include" and child.get("merge") in ("true", "1"):
                    yield from self.walk(child, scope)
                elif child.tag in _SCOPES:
                    yield from self.walk(child, f"{scope}::{name_of(child)}")

    def _stage(self, include: Element, file_name: str, root: Any) -> None:
        staged = self._folder / str(len(self._included)) / file_name
        xml_tree.set_text(include, "uri", staged)
        self._included[include] = staged, root

    def _open_includes(self, root: xml_tree.Node, chain: list[Path]) -> None:
        _anchor_paths(root, chain[-1])
        holders = [node for node in root.iter() if node.tag in ("world", "model")]
        includes: list[Any] = [node for holder in holders for node in holder.findall("include")]
        for include in includes:
            source = self._locate(include)
            if source is None:
                continue
            if source in chain:
                raise include.error(f"{source} includes itself.")
            included = self._files.read(source, include)
            self._stage(include, source.with_suffix(".sdf").name, included)
            self._open_includes(included, [*chain, source])
            body = self.body(include)
            if not name_of(include) and name_of(body):
                xml_tree.set_text(include, "name", name_of(body))

    def _locate(self, include: xml_tree.Node) -> Path | None:
        uri = (include.findtext("uri") or "").strip()
        if uri.startswith(("http://", "https://")):
            return None
        relative = uri.rpartition("://")[2]
        folders = resource_paths(self.path)
        for folder in folders:
            if relative and (folder / relative).exists():
                return model_files.model_file((folder / relative).resolve())
        raise include.error(
            f'cannot find "{uri}" in {", ".join(map(str, folders))}. '
            "Add its folder to GZ_SIM_RESOURCE_PATH."
        )


def _anchor_paths(root: Element, file: Path) -> None:
    """Makes relative paths absolute, since Gazebo will read the file from another folder."""
    folder = file.parent
    for node in root.iter():
        text = (node.text or "").strip()
        if text.startswith("package://"):
            with contextlib.suppress(TaskError):  # Gazebo may yet find it, as it does model://
                text = str(packages.locate(text, file))
        elif node.tag == "uri":
            text = text.removeprefix("file://")
        elif "." not in text or node.tag == "python":
            continue
        if text and os.path.exists(folder / text):
            node.text = str(folder / text)
