"""Reads XML as leniently as Gazebo does, and remembers each element's line for errors."""

import codecs
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

from bridge_client.errors import TaskError
from bridge_client.tasks import nodes

# Unlike strict XML, Gazebo accepts "--" in a comment, a bare & and a late declaration.
_LENIENT = re.compile(rb"(<!\[CDATA\[.*?\]\]>)|<!--.*?-->|(&)(?!#?\w+;)", re.DOTALL)
_LATE_DECLARATION = re.compile(rb"\A(\xef\xbb\xbf|)(\s+)(<\?xml\s.*?\?>)", re.DOTALL)
_ENCODING_HINT = " Save it as UTF-8, with plain quotes and spaces, and declare no other encoding."


class Node(nodes.Node):
    """An element of an XML file."""

    def error(self, message: object) -> TaskError:
        return TaskError(f"{self.where}: <{self.tag}>: {message}")


def read(path: Path) -> Node:
    try:
        return parse(path.read_bytes(), str(path))
    except OSError as error:
        raise TaskError(f"{path}: {error.strerror}.") from None


def parse(data: bytes, source: str, *, lines: bool = True) -> Node:
    """Returns the root. Prefixes stay part of a tag, since SDF files rarely declare them.

    `lines` is false where `data` was generated from `source`, and so has other lines.
    """
    if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = _LENIENT.sub(_strict, data)
    data = _LATE_DECLARATION.sub(rb"\1\3\2", data)
    builder = ElementTree.TreeBuilder(element_factory=Node)
    parser = expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        node: Any = builder.start(tag, attributes)
        node.where = f"{source}:{parser.CurrentLineNumber}" if lines else source

    parser.StartElementHandler = start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(data, True)  # In the encoding that the file declares, or else UTF-8.
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        wrong_byte = not data[parser.ErrorByteIndex :][:1].isascii()
        hint = _ENCODING_HINT if wrong_byte or "encoding" in reason else ""
        raise TaskError(f"{source}:{error.lineno}: not valid XML: {reason}.{hint}") from None
    except (LookupError, ValueError) as error:  # An encoding that expat lacks.
        raise TaskError(f"{source}:1: {error}.{_ENCODING_HINT}") from None
    root: Any = builder.close()
    return root


def _strict(match: re.Match[bytes]) -> bytes:
    return b"&amp;" if match[2] else match[1] or b"\n" * match[0].count(b"\n")


def find_or_add(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    child = next((node for node in parent if node.tag == tag), None)
    return ElementTree.SubElement(parent, tag, attributes) if child is None else child


def set_text(parent: ElementTree.Element, tag: str, value: object) -> None:
    find_or_add(parent, tag).text = str(value)
