"""Reads SDF as leniently as Gazebo does, and remembers each element's line for errors."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

from bridge_client.adapters.gazebo.errors import TaskError
from bridge_client.errors import suggest
from bridge_client.tasks import nodes

# Gazebo accepts "--" in a comment and blank lines before the declaration. Strict XML does not.
_SKIPPED = re.compile(r"(<!\[CDATA\[.*?\]\]>)|<!--.*?-->|<\?.*?\?>", re.DOTALL)


class Node(nodes.Node):
    """An element of an SDF file."""

    def error(self, message: object) -> TaskError:
        return TaskError(f"{self.where}: <{self.tag}>: {message}")

    def option_example(self, name: str) -> str:
        return f'<option name="{name}">0 1</option>'

    def children(self, allowed: Collection[str]) -> list["Node"]:
        found = [child for child in self if isinstance(child, Node)]
        for node in found:
            if node.tag not in allowed:
                raise node.error(
                    f"not allowed in <{self.tag}>.{suggest(node.tag, allowed)} "
                    f"Expected one of: {', '.join(allowed) or 'nothing'}."
                )
        return found


def read(path: Path) -> Node:
    try:
        return parse(nodes.decode(path.read_bytes()), str(path))
    except OSError as error:
        raise TaskError(f"{path}: {error.strerror}.") from None


def parse(text: str, source: str) -> Node:
    """Returns the root. Prefixes stay part of a tag, since SDF files rarely declare them."""
    text = _SKIPPED.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    builder = ElementTree.TreeBuilder(element_factory=Node)
    parser = expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        node: Any = builder.start(tag, attributes)
        node.where = f"{source}:{parser.CurrentLineNumber}"

    parser.StartElementHandler = start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        raise TaskError(f"{source}:{error.lineno}: not valid XML: {reason}.") from None
    root: Any = builder.close()
    return root


def write(root: ElementTree.Element, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def set_text(parent: ElementTree.Element, tag: str, value: object) -> None:
    child = parent.find(tag)
    if child is None:
        child = ElementTree.SubElement(parent, tag)
    child.text = str(value)
