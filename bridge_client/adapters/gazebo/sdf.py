"""Reads SDF as leniently as Gazebo does, and remembers each element's line for errors."""

import codecs
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

from bridge_client.adapters.gazebo.errors import TaskError
from bridge_client.errors import suggest

# Gazebo accepts "--" in a comment and blank lines before the declaration. Strict XML does not.
_SKIPPED = re.compile(r"(<!\[CDATA\[.*?\]\]>)|<!--.*?-->|<\?.*?\?>", re.DOTALL)


class Node(ElementTree.Element):
    """An element that reads its own attributes, and says where it stands when one is wrong."""

    where = ""

    def error(self, message: object) -> TaskError:
        return TaskError(f"{self.where}: <{self.tag}>: {message}")

    def children(self, allowed: Collection[str]) -> list["Node"]:
        nodes = [child for child in self if isinstance(child, Node)]
        for node in nodes:
            if node.tag not in allowed:
                raise node.error(
                    f"not allowed in <{self.tag}>.{suggest(node.tag, allowed)} "
                    f"Expected one of: {', '.join(allowed) or 'nothing'}."
                )
        return nodes

    def allow(self, *attributes: str, text: bool = False) -> None:
        """Refuses whatever would be ignored, so that a typing error cannot pass unseen."""
        for name in self.attrib:
            if name not in attributes and not name.startswith("xmlns"):
                raise self.error(
                    f'unexpected attribute "{name}".{suggest(name, attributes)} '
                    f"Here it takes: {', '.join(attributes) or 'none'}."
                )
        stray = "".join([self.text or "", *(child.tail or "" for child in self)]).strip()
        if stray and not text:
            raise self.error(f'unexpected text "{stray[:40]}".')

    def kind(self, kinds: Collection[str]) -> str:
        """The one attribute that says what this element is about."""
        found = [name for name in self.attrib if name in kinds]
        if len(found) != 1:
            hints = (
                "" if found else next(filter(None, (suggest(a, kinds) for a in self.attrib)), "")
            )
            raise self.error(
                f"expected exactly one of {', '.join(kinds)}; "
                f"got {', '.join(self.attrib) or 'no attribute'}.{hints}"
            )
        return found[0]

    def words(self, attribute: str | None, count: int | None = None) -> list[str]:
        """The words of an attribute, or of the text if `attribute` is None."""
        raw = self.text if attribute is None else self.get(attribute)
        if raw is None and attribute is not None:
            raise self.error(f'needs the attribute "{attribute}".')
        words = (raw or "").split()
        if not words or (count is not None and len(words) != count):
            wanted = "a value" if count in (None, 1) else f"{count} values separated by spaces"
            raise self.error(f'{_label(attribute)}expected {wanted}, got "{" ".join(words)}".')
        return words

    def word(self, attribute: str | None) -> str:
        return self.words(attribute, 1)[0]

    def optional(self, attribute: str) -> str | None:
        return self.word(attribute) if attribute in self.attrib else None

    def choice(self, attribute: str, choices: Collection[str], default: str) -> str:
        value = self.optional(attribute) or default
        if value not in choices:
            raise self.error(f'{attribute}: expected one of {", ".join(choices)}; got "{value}".')
        return value

    def numbers(self, attribute: str | None, count: int | None = None) -> list[float]:
        return self.to_numbers(attribute, self.words(attribute, count))

    def to_numbers(self, attribute: str | None, words: Sequence[Any]) -> list[float]:
        try:
            # Python would also take True, and 1_0.
            numbers = [float(str(word).replace("_", " ")) for word in words]
        except ValueError:
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)):
            raise self.error(
                f"{_label(attribute)}expected finite numbers such as -0.5, separated by spaces; "
                f'got "{" ".join(map(str, words))}".'
            )
        return numbers

    def number(self, attribute: str | None, default: float | None = None) -> float:
        if default is not None and attribute not in self.attrib:
            return default
        return self.numbers(attribute, 1)[0]

    def positive(self, attribute: str | None, default: float | None = None) -> float:
        value = self.number(attribute, default)
        if value <= 0:
            raise self.error(f"{_label(attribute)}expected a number above 0, got {value:g}.")
        return value

    def whole(self) -> int:
        value = self.positive(None)
        if not value.is_integer():
            raise self.error(f"expected a whole number, got {value:g}.")
        return int(value)


def _label(attribute: str | None) -> str:
    return f"{attribute}: " if attribute else ""


def read(path: Path) -> Node:
    try:
        return parse(_decode(path.read_bytes()), str(path))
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


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")
