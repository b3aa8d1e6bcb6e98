"""A world file and the model files that it includes, held in memory so that they can be edited."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree

from bridge_client.adapters.gazebo.world_file import sdf
from bridge_client.errors import TaskError, listed, suggest

TASK_TAG = "bridge:task"
_NAMES_SHOWN = 60


@dataclass(frozen=True)
class Part:
    """An element of a model, such as a sensor or a plugin."""

    scope: str  # the scoped name of its parent
    parent: Element
    node: sdf.Node

    @property
    def name(self) -> str:
        return f"{self.scope}::{self.node.get('name')}"


def resource_paths(world_file: Path) -> list[Path]:
    """Where `model://NAME` is looked for: Gazebo's own settings, then around the world file."""
    folder = world_file.resolve().parent
    settings = (os.environ.get(name, "") for name in ("GZ_SIM_RESOURCE_PATH", "SDF_PATH"))
    given = [Path(entry).resolve() for value in settings for entry in value.split(":") if entry]
    return list(dict.fromkeys([*given, folder, folder / "models", folder.parent / "models"]))


def name_of(element: Element) -> str:
    """The name of a model, an include, a frame or a joint."""
    return (element.get("name") or element.findtext("name") or "").strip()


def resolve(name: str, known: Collection[str], kind: str) -> str:
    """Finds the scoped name that `name` stands for: itself, or the only one that ends so."""
    if name in known:
        return name
    matches = [scoped for scoped in known if scoped.endswith(f"::{name}")]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise TaskError(f'"{name}" could be {" or ".join(matches)}. Write the full name.')
    names = listed(list(known), _NAMES_SHOWN) or "none"
    spellings = [*known, *(scoped.rpartition("::")[2] for scoped in known)]
    raise TaskError(f'no {kind} "{name}".{suggest(name, spellings)} The world has: {names}.')


class Scene:
    def __init__(self, path: Path, folder: Path) -> None:
        """Reads the world at `path`. The edited files will go to `folder`."""
        self.path = path
        self._folder = folder
        self._root = sdf.read(path)
        worlds: list[Any] = self._root.findall("world")
        if self._root.tag != "sdf" or len(worlds) != 1:
            raise TaskError(f"{path}: expected <sdf> with one <world>, found {len(worlds)}.")
        self.world: sdf.Node = worlds[0]
        self._included: dict[Element, tuple[Path, sdf.Node]] = {}
        self._open_includes(self._root, [path.resolve()])

    def task(self) -> sdf.Node:
        tasks: list[Any] = [node for node in self.world if node.tag == TASK_TAG]
        if len(tasks) != 1:
            raise self.world.error(
                f"expected one <{TASK_TAG}> directly inside it, found {len(tasks)}. "
                "docs/gazebo-tutorial.md shows how to write one."
            )
        return tasks[0]

    def models(self) -> list[Element]:
        """The world's own <model> and <include> elements."""
        scenery = [node for node in self._included if self.body(node) is node]  # lights and actors
        models = [node for node in self.world if node.tag in ("model", "include")]
        return [model for model in models if model not in scenery]

    def body(self, model: Element) -> Element:
        """The <model> that an <include> stands for; anything else is its own body."""
        if model not in self._included:
            return model
        body = self._included[model][1].find("model")
        return model if body is None else body

    def parts(self, tag: str) -> list[Part]:
        """Every such element in the models, through includes."""
        found = (part for model in self.models() for part in self._walk(model, name_of(model)))
        return [part for part in found if part.node.tag == tag]

    def write(self) -> Path:
        """Writes the edited files. Includes stay includes, so Gazebo still converts old SDF."""
        world_file = self._folder / "world.sdf"
        for path, root in [*self._included.values(), (world_file, self._root)]:
            path.parent.mkdir(parents=True, exist_ok=True)
            ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
        return world_file

    def _walk(self, element: Element, scope: str) -> Iterator[Part]:
        for parent in dict.fromkeys([element, self.body(element)]):
            for child in parent:
                if not isinstance(child, sdf.Node):
                    continue
                yield Part(scope, parent, child)
                if child.tag == "include" and child.get("merge") in ("true", "1"):
                    yield from self._walk(child, scope)
                elif child.tag in ("model", "include", "link", "joint", "collision"):
                    yield from self._walk(child, f"{scope}::{name_of(child)}")

    def _open_includes(self, root: sdf.Node, chain: list[Path]) -> None:
        _anchor_paths(root, chain[-1].parent)
        holders = [node for node in root.iter() if node.tag in ("world", "model")]
        includes: list[Any] = [node for holder in holders for node in holder.findall("include")]
        for include in includes:
            source = self._locate(include)
            if source is None:
                continue
            if source in chain:
                raise include.error(f"{source} includes itself.")
            included = sdf.read(source)
            if included.tag != "sdf":  # URDF, which only Gazebo can convert
                sdf.set_text(include, "uri", source)
                continue
            staged = self._folder / str(len(self._included)) / source.name
            sdf.set_text(include, "uri", staged)
            self._included[include] = staged, included
            self._open_includes(included, [*chain, source])
            body = self.body(include)
            if not name_of(include) and name_of(body):
                sdf.set_text(include, "name", name_of(body))

    def _locate(self, include: sdf.Node) -> Path | None:
        uri = (include.findtext("uri") or "").strip()
        if uri.startswith(("http://", "https://")):
            return None
        relative = uri.rpartition("://")[2]
        folders = resource_paths(self.path)
        for folder in folders:
            if relative and (folder / relative).exists():
                return _model_file((folder / relative).resolve())
        raise include.error(
            f'cannot find "{uri}" in {", ".join(map(str, folders))}. '
            "Add its folder to GZ_SIM_RESOURCE_PATH."
        )


def _model_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    config = path / "model.config"
    files = sdf.read(config).findall("sdf") if config.exists() else []
    if not files:
        return path / "model.sdf"
    newest = max(files, key=lambda node: [p.zfill(3) for p in node.get("version", "").split(".")])
    return path / (newest.text or "").strip()


def _anchor_paths(root: Element, folder: Path) -> None:
    """Makes relative paths absolute, since Gazebo will read the file from another folder."""
    for node in root.iter():
        text = (node.text or "").strip()
        if node.tag == "uri":
            text = text.removeprefix("file://")
        elif "." not in text or node.tag == "python":
            continue
        if text and os.path.exists(folder / text):
            node.text = str(folder / text)
